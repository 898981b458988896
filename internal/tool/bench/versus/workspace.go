package versus

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

//go:embed programs/cases.h programs/mpi.cc programs/openshmem.cc programs/nvshmem.cu programs/nvshmem_host.cu
var sources embed.FS

// workspace is a temporary folder in which one comparison builds its programs.
type workspace struct {
	folder  string
	prefix  string       // the installed tree that holds the warprail command, if it is in one
	stopMPS func() error // nil unless this comparison started an MPS daemon
}

func newWorkspace(command string) (*workspace, error) {
	folder, err := os.MkdirTemp("", "warprail-versus.")
	if err != nil {
		return nil, err
	}
	w := &workspace{folder: folder, prefix: filepath.Dir(filepath.Dir(command))}
	if err := os.CopyFS(folder, sources); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

func (w *workspace) close() (err error) {
	if w.stopMPS != nil {
		err = w.stopMPS()
	}
	return errors.Join(err, os.RemoveAll(w.folder))
}

// compiler is how a program is built.
type compiler struct {
	name, remedy string   // remedy says how to install it
	flags        []string // which follow the source
}

// build returns the path of a program, which it compiles from a file of programs/. It takes one of that
// name from the installed tree's libexec/warprail if there is one: a GPU host may have Open MPI's
// library and not its headers, so the GPU bundle brings those programs ready-made.
func (w *workspace) build(ctx context.Context, name, source string, c compiler) (string, error) {
	if ready, err := exec.LookPath(filepath.Join(w.prefix, "libexec", "warprail", name)); err == nil {
		return ready, nil
	}
	tool, err := find(c.name, c.remedy)
	if err != nil {
		return "", err
	}
	program := filepath.Join(w.folder, name)
	cmd := exec.CommandContext(ctx, tool, append([]string{"-o", program, filepath.Join(w.folder, "programs", source)}, c.flags...)...)
	cmd.WaitDelay = time.Second // after a signal, the compiler's own children may hold its output open
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compile %s with %s: %w\n%s", source, c.name, err, out)
	}
	return program, nil
}

// libraryFlags returns the flags with which a compiler finds warprail's C library, in the installed tree.
func (w *workspace) libraryFlags() ([]string, error) {
	include, lib := filepath.Join(w.prefix, "include"), filepath.Join(w.prefix, "lib")
	if _, err := os.Stat(filepath.Join(lib, "libwarprail.so")); err != nil {
		return nil, fmt.Errorf("the comparison is %w: it needs the C library; after make install PREFIX=DIR, run it with DIR/bin/warprail", errs.ErrNotSupported)
	}
	return []string{"-I" + include, "-L" + lib, "-Xlinker", "-rpath=" + lib, "-lwarprail"}, nil
}

// find looks for a tool in PATH, and then in the CUDA toolkit.
func find(tool, remedy string) (string, error) {
	for _, name := range []string{tool, filepath.Join(cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda"), "bin", tool)} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the comparison is %w: %s is not on PATH: %s", errs.ErrNotSupported, tool, remedy)
}
