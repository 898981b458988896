package versus

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// mpsTimeout bounds the start and the stop of an MPS daemon.
const mpsTimeout = 20 * time.Second

// nvshmem compares a kernel's calls on a mapped peer with NVSHMEM's.
func (w *workspace) nvshmem(ctx context.Context, r Request) (c comparison, err error) {
	if r.PEs != 2 {
		return c, fmt.Errorf("%w: NVSHMEM is compared on 2 PEs", errs.ErrOutOfRange)
	}
	home, err := findNVSHMEM(ctx)
	if err != nil {
		return c, err
	}
	lib := filepath.Join(home, "lib")
	program, err := w.build(ctx, "nvshmem", "nvshmem.cu", compiler{"nvcc", "install the CUDA toolkit", []string{
		"-O3", "-std=c++17", "-arch=native", "-rdc=true", "-I" + filepath.Join(home, "include"),
		"-L" + lib, "-lnvshmem_device", "-l:libnvshmem_host.so.3"}})
	if err != nil {
		return c, err
	}
	c.baseline = []string{"env", "LD_LIBRARY_PATH=" + strings.TrimSuffix(lib+":"+os.Getenv("LD_LIBRARY_PATH"), ":"),
		"NVSHMEM_REMOTE_TRANSPORT=none", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo", setting("NVSHMEM_SYMMETRIC_SIZE", "2G"), program}
	c.flags = []string{"--initiator=kernel", "--memory=device"}
	if r.Bench != "barrier" {
		c.flags = append(c.flags, "--grids=1x512,16x512,fullx512")
	}
	c.env, err = w.startMPS(ctx)
	return c, err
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
