package nvshmem

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/launchertest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// parts is the test program's source files, compiled.
type parts struct {
	main, host, kernels string
	registers           string // what ptxas says of kernels.cu
}

func compileParts(t *testing.T, flags ...string) parts {
	t.Helper()
	nvcc, dir := cudatest.NVCC(t), t.TempDir()
	flags = slices.Concat(flags, includes(), []string{"-c", "-ccbin", cudatest.CXX(t), "-std=c++17", "-arch=" + ctest.Arch(),
		"-Werror", "all-warnings", "-Xcompiler", "-fPIC,-Wall,-Wextra,-Werror"})
	p := parts{main: filepath.Join(dir, "main.o"), host: filepath.Join(dir, "host.o"), kernels: filepath.Join(dir, "kernels.o")}
	var group errgroup.Group
	compile := func(name, object string, log *string, more ...string) {
		group.Go(func() error {
			out, err := exec.Command(nvcc, slices.Concat(flags, more, []string{"-o", object, source(name)})...).CombinedOutput()
			*log = string(out)
			if err != nil {
				return fmt.Errorf("%s: %w\n%s", name, err, out)
			}
			return nil
		})
	}
	compile("main.cu", p.main, new(string), unlessRun()...)
	compile("host.c", p.host, new(string))
	compile("kernels.cu", p.kernels, &p.registers, "-Xptxas", "-v", "-include", "shmem.h")
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return p
}

// unlessRun gives nvcc's flags for kernels that this host cannot run, and so need no optimising.
func unlessRun() []string {
	if _, err := cudrv.Describe(0); err != nil {
		return []string{"--Ofast-compile=max"}
	}
	return nil
}

func TestProgram(t *testing.T) {
	t.Parallel()
	p := compileParts(t)
	program := ctest.CompileCUDA(t, p.main, p.host, p.kernels)

	t.Run("common calls leave room for 1024 threads", func(t *testing.T) {
		kernels := regexp.MustCompile(`(?s)entry function '(crowd_\w+)'.*?Used (\d+) registers`).FindAllStringSubmatch(p.registers, -1)
		if len(kernels) == 0 {
			t.Fatalf("no count of registers:\n%s", p.registers)
		}
		for _, kernel := range kernels {
			if n, _ := strconv.Atoi(kernel[2]); n > 64 {
				t.Errorf("%s uses %d registers", kernel[1], n)
			}
		}
	})
	for sharing, start := range map[string]func(*testing.T) []string{"in turns": withoutMPS, "MPS": withMPS} {
		t.Run(sharing, func(t *testing.T) {
			ctest.NeedGPU(t)
			t.Parallel()
			testJobs(t, program, start(t))
		})
	}
	t.Run("failures", func(t *testing.T) {
		ctest.NeedGPU(t)
		t.Parallel()
		testFailures(t, program)
	})
	t.Run("kernels in a shared library", func(t *testing.T) {
		ctest.NeedGPU(t)
		t.Parallel()
		library := filepath.Join(t.TempDir(), "libkernels.so")
		if err := os.Rename(ctest.CompileCUDA(t, "-shared", p.kernels), library); err != nil {
			t.Fatal(err)
		}
		passes(t, 2, nil, ctest.CompileCUDA(t, p.main, p.host, library))
	})
}

func TestProgramWithRelocatableDeviceCode(t *testing.T) {
	ctest.NeedGPU(t)
	t.Parallel()
	p := compileParts(t, "-rdc=true")
	passes(t, 2, nil, ctest.CompileCUDA(t, "-rdc=true", p.main, p.host, p.kernels))
}

func TestHostCallsOverAMockDriver(t *testing.T) {
	t.Parallel()
	program, driver := ctest.Compile(t, "gcc", source("host_main.c"), source("host.c")), cudatest.MockDriver(t)
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		t.Run(transport, func(t *testing.T) {
			passes(t, 4, []string{"WARPRAIL_LIBCUDA=" + driver, "WARPRAIL_TRANSPORT=" + transport}, program)
		})
	}
}

func onGPU(settings ...string) []string {
	return append([]string{"WARPRAIL_GPU=", "WARPRAIL_TIMEOUT=20s", "WARPRAIL_HEAP_SIZE=32M"}, settings...)
}

func passes(t *testing.T, pes int, settings []string, program string) {
	t.Helper()
	result := ctest.Run(t, pes, onGPU(settings...), program)
	if result.Status != 0 || strings.Count(result.Stdout, " passed\n") != pes {
		t.Errorf("status %d\n%s%s", result.Status, result.Stdout, result.Stderr)
	}
}

// testJobs runs them one at a time, since a GPU has room for only a few dozen processes.
func testJobs(t *testing.T, program string, settings []string) {
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		for _, pes := range []int{2, 4} {
			t.Run(fmt.Sprint(transport, " ", pes), func(t *testing.T) {
				passes(t, pes, slices.Concat(settings, []string{"WARPRAIL_TRANSPORT=" + transport}), program)
			})
		}
	}
	t.Run("mpirun", func(t *testing.T) {
		out, err := launchertest.Run(t, onGPU(settings...), launchertest.Mpirun(t, 2), program)
		if err != nil || strings.Count(out, " passed\n") != 2 {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

func testFailures(t *testing.T, program string) {
	const anyButZero = 0
	for fault, want := range map[string]struct {
		status  int
		message string
	}{
		"early":       {anyButZero, "CUDA: "},
		"late":        {anyButZero, "CUDA: "},
		"no-pe":       {anyButZero, "put to PE 99 of 2"},
		"timeout":     {anyButZero, "kernel: signal wait"},
		"no-op":       {anyButZero, "unknown signal operation or comparison 0"},
		"grid":        {anyButZero, "the GPU runs at most"},
		"host-exit":   {7, ""},
		"kernel-exit": {7, ""},
	} {
		t.Run(fault, func(t *testing.T) {
			settings := withoutMPS(t) // where a trap ends no other job
			if fault == "timeout" {
				settings = append(settings, "WARPRAIL_TIMEOUT=8s")
			}
			result := ctest.Run(t, 2, onGPU(settings...), program, fault)
			if strings.Contains(result.Stdout, "went on") || result.Status == 0 || want.status != anyButZero && result.Status != want.status || !strings.Contains(result.Stderr, want.message) {
				t.Errorf("status %d, want %+v\n%s%s", result.Status, want, result.Stdout, result.Stderr)
			}
		})
	}
}

func withoutMPS(t *testing.T) []string { return []string{"CUDA_MPS_PIPE_DIRECTORY=" + t.TempDir()} }

// withMPS gives the settings for the caller's MPS daemon, or else for one that ends with the test.
func withMPS(t *testing.T) []string {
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
	ctest.Exec(t, settings, "sh", "-c", `"$0" -d >/dev/null 2>&1`, control).Succeeded(t)
	t.Cleanup(func() {
		quit := exec.Command("timeout", "20", control)
		quit.Env, quit.Stdin = append(os.Environ(), settings...), strings.NewReader("quit\n")
		if err := quit.Run(); err != nil {
			t.Errorf("stop MPS: %v", err)
		}
	})
	return settings
}
