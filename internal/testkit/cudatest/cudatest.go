// Package cudatest gives tests the CUDA toolkit, and a mock driver for machines without a GPU.
package cudatest

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/cxx"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// program returns the first of the files or commands that can be run.
func program(t testing.TB, feature string, candidates ...string) string {
	t.Helper()
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	testenv.Need(t, feature, fmt.Errorf("%w: none of %q can be run", errs.ErrNotSupported, candidates))
	return ""
}

// CXX returns the path of g++, or skips the test.
func CXX(t testing.TB) string {
	t.Helper()
	return program(t, "g++", "g++")
}

// NVCC returns the path of nvcc, under CUDA_HOME or on PATH, or skips the test.
func NVCC(t testing.TB) string {
	t.Helper()
	if home := os.Getenv("CUDA_HOME"); home != "" {
		return program(t, "nvcc", filepath.Join(home, "bin", "nvcc"), "nvcc")
	}
	return program(t, "nvcc", "nvcc")
}

// IncludeDir returns the folder of the cuda.h that belongs to NVCC.
func IncludeDir(t testing.TB) string {
	t.Helper()
	nvcc, err := filepath.EvalSymlinks(NVCC(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range []string{"include", "targets/*/include"} {
		if found, _ := filepath.Glob(filepath.Join(nvcc, "../..", folder, "cuda.h")); len(found) > 0 {
			return filepath.Dir(found[0])
		}
	}
	testenv.Need(t, "nvcc", fmt.Errorf("%w: the toolkit of %s has no cuda.h", errs.ErrNotSupported, nvcc))
	return ""
}

//go:embed testdata/mock.cc
var mockSource string

// MockDriver builds a library for WARPRAIL_LIBCUDA that checks how it is called, keeps "device" memory
// on the host and finishes all work at once. testdata/mock.cc lists its settings. It runs no device
// code, and a pass over it says nothing about a GPU.
func MockDriver(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "libcuda-mock.so")
	testenv.Need(t, "g++", cxx.BuildLibrary(t.Context(), path, mockSource, "-pthread", "-ldl"))
	return path
}

// Rerun runs the tests that match pattern in a new process, with env added to its environment. A
// process loads only one driver, so each kind needs its own.
func Rerun(t *testing.T, pattern string, env ...string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=2m", "-test.run="+pattern)
	cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("tests %s with %q did not pass (%v):\n%s", pattern, env, err, out)
	}
}
