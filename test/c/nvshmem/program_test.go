package nvshmem

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/launchertest"
)

// parts is the test program's source files, compiled.
type parts struct {
	main, host, kernels string
	registers           string // what ptxas says of kernels.cu
}

func compileParts(t *testing.T, flags ...string) parts {
	t.Helper()
	compileObject, dir := ctest.ObjectCompiler(t), t.TempDir()
	p := parts{main: filepath.Join(dir, "main.o"), host: filepath.Join(dir, "host.o"), kernels: filepath.Join(dir, "kernels.o")}
	var group errgroup.Group
	compile := func(name, object string, log *string, more ...string) {
		group.Go(func() (err error) {
			*log, err = compileObject(source(name), object, slices.Concat(flags, more)...)
			return err
		})
	}
	compile("main.cu", p.main, new(string), ctest.UnlessRun()...)
	compile("host.c", p.host, new(string))
	compile("kernels.cu", p.kernels, &p.registers, "-Xptxas", "-v", "-include", "shmem.h")
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return p
}

// expectRoomFor1024Threads checks the kernels whose names start with crowd_. Any other must have room for 512.
func expectRoomFor1024Threads(t *testing.T, ptxasLog string) {
	if !strings.Contains(ptxasLog, "entry function 'crowd_") {
		t.Fatalf("no count of registers:\n%s", ptxasLog)
	}
	for _, kernel := range regexp.MustCompile(`(?s)entry function '(\w+)'.*?Used (\d+) registers`).FindAllStringSubmatch(ptxasLog, -1) {
		if n, _ := strconv.Atoi(kernel[2]); n > 128 || n > 64 && strings.HasPrefix(kernel[1], "crowd_") {
			t.Errorf("%s uses %d registers", kernel[1], n)
		}
	}
}

// The assembler saves fewer registers in relocatable code.
func TestRelocatableCallsLeaveRoomFor1024Threads(t *testing.T) {
	t.Parallel()
	log, err := ctest.ObjectCompiler(t)(source("kernels.cu"), filepath.Join(t.TempDir(), "kernels.o"), "-rdc=true", "-Xptxas", "-v", "-include", "shmem.h")
	if err != nil {
		t.Fatal(err)
	}
	expectRoomFor1024Threads(t, log)
}

func TestProgram(t *testing.T) {
	t.Parallel()
	p := compileParts(t)
	program := ctest.CompileCUDA(t, p.main, p.host, p.kernels)

	t.Run("common calls leave room for 1024 threads", func(t *testing.T) { expectRoomFor1024Threads(t, p.registers) })
	for sharing, start := range map[string]func(testing.TB) []string{"in turns": ctest.WithoutMPS, "MPS": ctest.WithMPS} {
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
			settings := ctest.WithoutMPS(t) // where a trap ends no other job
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
