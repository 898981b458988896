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
	"github.com/warprail/warprail/internal/tool/bench"
)

//go:embed programs/cases.h programs/mpi.cc programs/openshmem.cc programs/nvshmem.cu programs/nvshmem_host.cu
//go:embed programs/sweep/*.h programs/sweep/*.cuh programs/sweep/*.cc programs/sweep/*.cu programs/sweep/*.py
var sources embed.FS

// workspace is a temporary folder in which one comparison builds its programs.
type workspace struct {
	folder  string
	command string     // the warprail command
	prefix  string     // the installed tree that holds the command, if it is in one
	mps     *mpsDaemon // nil unless this comparison has started one
}

// inWorkspace gives use a workspace, and then removes it. command is the path of the warprail command.
func inWorkspace(command string, use func(*workspace) error) (err error) {
	folder, err := os.MkdirTemp("", "warprail-versus.")
	if err != nil {
		return err
	}
	w := &workspace{folder: folder, command: command, prefix: filepath.Dir(filepath.Dir(command))}
	defer func() { err = errors.Join(err, w.stopMPS(), os.RemoveAll(folder)) }()
	if err := os.CopyFS(folder, sources); err != nil {
		return err
	}
	return use(w)
}

// runPair times a program on warprail and on another library, by turns. prepare builds both, and fills in the pair.
func runPair(ctx context.Context, command string, program bench.Program, o bench.Options, turns int, emit func(bench.Row) error,
	prepare func(*workspace, *bench.ProgramPair) error) error {
	pair, err := bench.NewProgramPair(program, o, turns)
	if err != nil {
		return err
	}
	return inWorkspace(command, func(w *workspace) error {
		if err := prepare(w, pair); err != nil {
			return err
		}
		return pair.Run(ctx, emit)
	})
}

var mpiCompiler = compiler{"mpic++", installOpenMPI, []string{"-O3", "-DOMPI_SKIP_MPICXX"}}

func gxx(flags ...string) compiler {
	return compiler{"g++", "install a C++ compiler (Debian: g++)", flags}
}

func nvcc(flags ...string) compiler {
	return compiler{"nvcc", "install the CUDA toolkit", append([]string{"-O3", "-std=c++17", "-arch=native"}, flags...)}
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
