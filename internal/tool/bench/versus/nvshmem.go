package versus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench"
)

// mpsTimeout bounds the start and the stop of an MPS daemon.
const mpsTimeout = 20 * time.Second

// maxMPSPEs is how many clients an MPS server takes on one GPU.
const maxMPSPEs = 48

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
	c.env, err = w.startMPS(ctx)
	return c, err
}

func nvcc(flags ...string) compiler {
	return compiler{"nvcc", "install the CUDA toolkit", append([]string{"-O3", "-std=c++17", "-arch=native"}, flags...)}
}

// nvshmemCommand builds the program of that name on NVSHMEM, and returns the command that runs it.
func (w *workspace) nvshmemCommand(ctx context.Context, name string) ([]string, error) {
	home, err := findNVSHMEM(ctx)
	if err != nil {
		return nil, err
	}
	lib := filepath.Join(home, "lib")
	program, err := w.build(ctx, name, name+".cu",
		nvcc("-rdc=true", "-I"+filepath.Join(home, "include"), "-L"+lib, "-lnvshmem_device", "-l:libnvshmem_host.so.3"))
	if err != nil {
		return nil, err
	}
	return []string{"env", "LD_LIBRARY_PATH=" + strings.TrimSuffix(lib+":"+os.Getenv("LD_LIBRARY_PATH"), ":"),
		"NVSHMEM_REMOTE_TRANSPORT=none", "NVSHMEM_DISABLE_NCCL=1", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo",
		setting("NVSHMEM_SYMMETRIC_SIZE", "2G"), program}, nil
}

// RunNVSHMEM builds one program of host calls against libwarprail and against NVSHMEM, and times the two by
// turns. Under MPS each PE gets an equal share of the SMs, as NVSHMEM requires. command is as for RunOpenSHMEM.
func RunNVSHMEM(ctx context.Context, command string, o bench.Options, turns int, emit func(bench.Row) error) (err error) {
	pes := cmp.Or(o.PEs, 2)
	if pes < 2 || pes > maxMPSPEs {
		return fmt.Errorf("%w: --pes is %d; use 2 to %d", errs.ErrOutOfRange, pes, maxMPSPEs)
	}
	pair, err := bench.NewProgramPair(bench.NVSHMEMProgram, o, turns)
	if err != nil {
		return err
	}
	w, err := newWorkspace(command)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.close()) }()
	ours, theirs, err := w.buildHostPrograms(ctx)
	if err != nil {
		return err
	}
	mps, err := w.startMPS(ctx)
	if err != nil {
		return err
	}
	launch := slices.Concat([]string{"timeout", "120", "env", "BASELINE_FOLDER=" + w.folder}, mps, []string{
		setting("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", strconv.Itoa(100/pes)),
		command, "run", "-n", strconv.Itoa(pes), "--transport", sharedMemory.transport, "--"})
	pair.Transport, pair.Path, pair.PEs = sharedMemory.transport, sharedMemory.path, pes
	pair.Ours, pair.Theirs = slices.Concat(launch, []string{ours}), slices.Concat(launch, theirs)
	return pair.Run(ctx, emit)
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

// findNVSHMEM returns NVSHMEM_HOME, or else the folder of NVIDIA's Python package.
func findNVSHMEM(ctx context.Context) (string, error) {
	home := os.Getenv("NVSHMEM_HOME")
	if home == "" {
		// Without Python or the package there is no output, and so no header below.
		out, _ := exec.CommandContext(ctx, "python3", "-c", "import nvidia.nvshmem as n; print(n.__path__[0])").Output()
		home = strings.TrimSpace(string(out))
	}
	if _, err := os.Stat(filepath.Join(home, "include", "nvshmem.h")); home == "" || err != nil {
		return "", fmt.Errorf("the comparison is %w: NVSHMEM is not installed: set NVSHMEM_HOME, or install the Python package nvidia-nvshmem-cu13", errs.ErrNotSupported)
	}
	return home, nil
}

// startMPS starts an MPS daemon that lasts until the workspace is closed, unless the environment
// names one. Without MPS, the kernels of two processes on one GPU take turns. It returns the
// variables that lead a process to the daemon.
func (w *workspace) startMPS(ctx context.Context) (env []string, err error) {
	if os.Getenv("CUDA_MPS_PIPE_DIRECTORY") != "" {
		return nil, nil
	}
	tool, err := find("nvidia-cuda-mps-control", "it comes with the NVIDIA driver")
	if err != nil {
		return nil, err
	}
	env = []string{"CUDA_MPS_PIPE_DIRECTORY=" + w.folder, "CUDA_MPS_LOG_DIRECTORY=" + w.folder}
	control := func(input string, args ...string) error {
		// A signal must not cut this short, or the daemon would be left running.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), mpsTimeout)
		defer cancel()
		cmd := exec.CommandContext(ctx, tool, args...)
		cmd.Env, cmd.Stdin = append(os.Environ(), env...), strings.NewReader(input)
		cmd.Stderr = os.Stderr // not a pipe, which the daemon would keep open
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("nvidia-cuda-mps-control: %w", err)
		}
		return nil
	}
	if err := control("", "-d"); err != nil {
		return nil, err
	}
	w.stopMPS = func() error { return control("quit\n") }
	return env, nil
}
