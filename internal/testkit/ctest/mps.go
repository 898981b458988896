package ctest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// WithoutMPS gives the settings with which a job finds no MPS daemon.
func WithoutMPS(t testing.TB) []string { return []string{"CUDA_MPS_PIPE_DIRECTORY=" + t.TempDir()} }

// WithMPS gives the settings for the caller's MPS daemon, or else for one that ends with the test.
func WithMPS(t testing.TB) []string {
	if os.Getenv("CUDA_MPS_PIPE_DIRECTORY") != "" {
		return nil
	}
	control, err := exec.LookPath("nvidia-cuda-mps-control")
	if err != nil {
		testenv.Need(t, "mps", fmt.Errorf("%w: %w", errs.ErrNotSupported, err))
	}
	dir := t.TempDir()
	settings := []string{"CUDA_MPS_PIPE_DIRECTORY=" + dir, "CUDA_MPS_LOG_DIRECTORY=" + dir}
	// The daemon would keep the test's pipes open.
	Exec(t, settings, "sh", "-c", `"$0" -d >/dev/null 2>&1`, control).Succeeded(t)
	t.Cleanup(func() {
		quit := exec.Command("timeout", "20", control)
		quit.Env, quit.Stdin = append(os.Environ(), settings...), strings.NewReader("quit\n")
		if err := quit.Run(); err != nil {
			t.Errorf("stop MPS: %v", err)
		}
	})
	return settings
}
