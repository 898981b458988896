package versus

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// mpsTimeout bounds the start and the stop of an MPS daemon.
const mpsTimeout = 20 * time.Second

// maxMPSPEs is how many clients an MPS server takes on one GPU.
const maxMPSPEs = 48

// mpsDaemon is a daemon of CUDA's Multi-Process Service. Without one, the kernels of two processes on one
// GPU take turns.
type mpsDaemon struct {
	tool string
	env  []string // the variables that lead a process to the daemon
}

func findMPS() (string, error) {
	return find("nvidia-cuda-mps-control", "it comes with the NVIDIA driver")
}

// control runs the daemon's tool. A signal must not cut that short, or the daemon would be left running.
func (d *mpsDaemon) control(input string, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), mpsTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, d.tool, args...)
	cmd.Env, cmd.Stdin = append(os.Environ(), d.env...), strings.NewReader(input)
	cmd.Stderr = os.Stderr // not a pipe, which the daemon would keep open
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("nvidia-cuda-mps-control: %w", err)
	}
	return nil
}

func userHasMPS() bool { return os.Getenv("CUDA_MPS_PIPE_DIRECTORY") != "" }

// startMPS starts a daemon, unless the workspace has one or the environment names one. It returns the
// variables that lead a process to the daemon.
func (w *workspace) startMPS() (env []string, err error) {
	if userHasMPS() {
		return nil, nil
	}
	if w.mps != nil {
		return w.mps.env, nil
	}
	tool, err := findMPS()
	if err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp(w.folder, "mps") // an earlier daemon may still hold its own
	if err != nil {
		return nil, err
	}
	d := &mpsDaemon{tool, []string{"CUDA_MPS_PIPE_DIRECTORY=" + folder, "CUDA_MPS_LOG_DIRECTORY=" + folder}}
	if err := d.control("", "-d"); err != nil {
		return nil, err
	}
	w.mps = d
	return d.env, nil
}

// stopMPS stops the daemon that startMPS started, if any.
func (w *workspace) stopMPS() error {
	d := w.mps
	if d == nil {
		return nil
	}
	w.mps = nil
	return d.control("quit\n")
}

// equalShare returns the variable that divides a GPU's SMs among that many processes.
func equalShare(processes int) string {
	return setting("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", strconv.Itoa(100/processes))
}
