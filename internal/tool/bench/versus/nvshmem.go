package versus

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench"
)

// nvshmem compares a kernel's calls on a mapped peer with NVSHMEM's.
func (w *workspace) nvshmem(ctx context.Context, r Request) (c comparison, err error) {
	if r.PEs != 2 {
		return c, fmt.Errorf("%w: NVSHMEM is compared on 2 PEs", errs.ErrOutOfRange)
	}
	c.baseline, err = w.nvshmemCommand(ctx, "nvshmem")
	if err != nil {
		return c, err
	}
	c.flags = []string{"--initiator=kernel", "--memory=device"}
	if r.Bench != "barrier" {
		c.flags = append(c.flags, "--grids=1x512,16x512,fullx512")
	}
	c.env, err = w.startMPS()
	return c, err
}

// nvshmemCompiler builds on the NVSHMEM in that folder.
func nvshmemCompiler(home string) compiler {
	return nvcc("-rdc=true", "-I"+filepath.Join(home, "include"), "-L"+filepath.Join(home, "lib"), "-lnvshmem_device", "-l:libnvshmem_host.so.3")
}

// nvshmemSettings run the NVSHMEM in that folder by itself, on mapped PEs.
func nvshmemSettings(home string) []string {
	return []string{libraryPath(home), "NVSHMEM_REMOTE_TRANSPORT=none", "NVSHMEM_DISABLE_NCCL=1",
		"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo", setting("NVSHMEM_SYMMETRIC_SIZE", "2G")}
}

// libraryPath returns the variable with which a program finds the shared libraries in home/lib.
func libraryPath(home string) string {
	return "LD_LIBRARY_PATH=" + strings.TrimSuffix(filepath.Join(home, "lib")+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
}

// nvshmemCommand builds the program of that name on NVSHMEM, and returns the command that runs it.
func (w *workspace) nvshmemCommand(ctx context.Context, name string) ([]string, error) {
	home, err := findNVIDIALibrary(ctx, "NVSHMEM")
	if err != nil {
		return nil, err
	}
	program, err := w.build(ctx, name, name+".cu", nvshmemCompiler(home))
	if err != nil {
		return nil, err
	}
	return slices.Concat([]string{"env"}, nvshmemSettings(home), []string{program}), nil
}

// RunNVSHMEM builds one program of host calls against libwarprail and against NVSHMEM, and times the two by
// turns. Under MPS each PE gets an equal share of the SMs, as NVSHMEM requires. command is as for RunOpenSHMEM.
func RunNVSHMEM(ctx context.Context, command string, o bench.Options, turns int, emit func(bench.Row) error) error {
	pes := cmp.Or(o.PEs, 2)
	if pes < 2 || pes > maxMPSPEs {
		return fmt.Errorf("%w: --pes is %d; use 2 to %d", errs.ErrOutOfRange, pes, maxMPSPEs)
	}
	return runPair(ctx, command, bench.NVSHMEMProgram, o, turns, emit, func(w *workspace, pair *bench.ProgramPair) error {
		ours, theirs, err := w.buildHostPrograms(ctx)
		if err != nil {
			return err
		}
		mps, err := w.startMPS()
		if err != nil {
			return err
		}
		launch := slices.Concat([]string{"timeout", "120", "env", "BASELINE_FOLDER=" + w.folder}, mps, []string{
			equalShare(pes), command, "run", "-n", strconv.Itoa(pes), "--transport", sharedMemory.transport, "--"})
		pair.Transport, pair.Path, pair.PEs = sharedMemory.transport, sharedMemory.path, pes
		pair.Ours, pair.Theirs = slices.Concat(launch, []string{ours}), slices.Concat(launch, theirs)
		return nil
	})
}

// buildHostPrograms builds nvshmem_host.cu on both libraries at once.
func (w *workspace) buildHostPrograms(ctx context.Context) (ours string, theirs []string, err error) {
	library, err := w.libraryFlags()
	if err != nil {
		return "", nil, err
	}
	builds, ctx := errgroup.WithContext(ctx)
	builds.Go(func() (err error) {
		ours, err = w.build(ctx, "nvshmem_host-warprail", "nvshmem_host.cu", nvcc(library...))
		return err
	})
	builds.Go(func() (err error) {
		theirs, err = w.nvshmemCommand(ctx, "nvshmem_host")
		return err
	})
	err = builds.Wait()
	return ours, theirs, err
}

// findNVIDIALibrary returns the folder in NAME_HOME, or else that of NVIDIA's Python package.
func findNVIDIALibrary(ctx context.Context, name string) (string, error) {
	lower := strings.ToLower(name)
	home := os.Getenv(name + "_HOME")
	if home == "" {
		// Without Python or the package there is no output, and so no header below.
		out, _ := exec.CommandContext(ctx, "python3", "-c", "import nvidia."+lower+" as n; print(n.__path__[0])").Output()
		home = strings.TrimSpace(string(out))
	}
	if _, err := os.Stat(filepath.Join(home, "include", lower+".h")); home == "" || err != nil {
		return "", fmt.Errorf("the comparison is %w: %s is not installed: set %[2]s_HOME, or install the Python package nvidia-%s-cu13", errs.ErrNotSupported, name, lower)
	}
	return home, nil
}
