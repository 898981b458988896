// Package exampletest runs the examples for their tests: on host PEs, on a GPU, and with CPU threads
// running their kernels.
package exampletest

import (
	"context"
	_ "embed"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/supervisor"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

//go:embed testdata/lanes.h
var lanes string

// Main runs the tests. Under the launcher, the test binary is the example.
func Main(m *testing.M, example func()) {
	if os.Getenv("WARPRAIL_RANK") != "" {
		example()
		return
	}
	m.Run()
}

// NoGPU makes the test's PEs host PEs, with small heaps and a short timeout.
func NoGPU(t *testing.T) { set(t, "none") }

// NeedGPU does the same for PEs on the first GPU, or skips the test.
func NeedGPU(t *testing.T) {
	_, err := gpu.Devices()
	testenv.Need(t, "gpu", err)
	set(t, "0")
}

func set(t *testing.T, device string) {
	t.Setenv("WARPRAIL_GPU", device)
	t.Setenv("WARPRAIL_TIMEOUT", "20s")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
}

func eachTransport(t *testing.T, test func(*testing.T, shmem.Config)) {
	t.Run("ipc", func(t *testing.T) { test(t, shmem.Config{Transport: testenv.Transport("ipc")}) })
	t.Run("tcp", func(t *testing.T) {
		_, err := fabric.Version()
		testenv.Need(t, "fabric", err)
		test(t, shmem.Config{Transport: "fabric:tcp"})
	})
}

// OnHost runs a test with host PEs, mapped and over TCP.
func OnHost(t *testing.T, test func(*testing.T, shmem.Config)) {
	NoGPU(t)
	eachTransport(t, test)
}

// OnGPU does the same with PEs that share a GPU.
func OnGPU(t *testing.T, test func(*testing.T, shmem.Config)) {
	NeedGPU(t)
	eachTransport(t, test)
}

// Player runs a kernel to its end, on blocks of one thread.
type Player func(pe *shmem.PE, kernel string, blocks int, args ...any) error

// OnThreads does the same in a new process over the mock driver, with source built for the CPU. It
// checks the kernels' logic, and says nothing about warps or a GPU's memory order.
func OnThreads(t *testing.T, source string, test func(*testing.T, shmem.Config, Player)) {
	const inside = "EXAMPLETEST_MOCK"
	if os.Getenv(inside) == "" {
		cudatest.Rerun(t, "^"+t.Name()+"$", inside+"=1", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t))
		return
	}
	module, err := hostkernel.Compile(lanes + source)
	if err != nil {
		t.Fatal(err)
	}
	play := func(pe *shmem.PE, kernel string, blocks int, args ...any) error {
		dev, err := pe.GPU()
		raw := make([][]byte, len(args))
		for i := 0; i < len(args) && err == nil; i++ {
			raw[i], err = bytesOf(dev, args[i])
		}
		if err != nil {
			return err
		}
		return module.Run(kernel, blocks, raw...)
	}
	set(t, "0")
	eachTransport(t, func(t *testing.T, cfg shmem.Config) { test(t, cfg, play) })
}

func bytesOf(dev *gpu.Device, arg any) ([]byte, error) {
	if a, ok := arg.(gpu.Arg); ok {
		return a.KernelArg(dev)
	}
	value := reflect.New(reflect.TypeOf(arg))
	value.Elem().Set(reflect.ValueOf(arg))
	return unsafe.Slice((*byte)(value.UnsafePointer()), value.Elem().Type().Size()), nil
}

// Outputs returns what the example prints in one process, and as n under the launcher.
func Outputs(t *testing.T, run func(context.Context, []string, io.Writer) error, n int, args ...string) map[string]string {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var together, launched strings.Builder
	if err := run(t.Context(), args, &together); err != nil {
		t.Fatal(err)
	}
	job := supervisor.Job{Size: n, Command: append([]string{self}, args...), Stdout: &launched, Stderr: os.Stderr}
	if err := supervisor.Run(t.Context(), job); err != nil {
		t.Fatal(err)
	}
	return map[string]string{"one process": together.String(), "launched": launched.String()}
}
