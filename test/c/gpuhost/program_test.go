package gpuhost

import (
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

// The mock runs memsets as late as a driver may, and lets the CPU reach neither device memory nor what a
// reset has freed.
func TestProgramOnTheMockDriver(t *testing.T) {
	testCases(t, compileForMock(t, "testdata/main.cc"), mockDriver(t), "MOCK_CUDA_OPAQUE=1")
}

func TestProgramOnAGPU(t *testing.T) {
	program := ctest.CompileCUDA(t, "-x", "cu", "testdata/main.cc", "-ldl")
	ctest.NeedGPU(t)
	testCases(t, program)
}

func testCases(t *testing.T, program string, driver ...string) {
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		run := func(t *testing.T, args string, more ...string) ctest.Result {
			t.Parallel()
			settings := withGPU(slices.Concat(driver, more, []string{"WARPRAIL_TRANSPORT=" + transport})...)
			return ctest.Run(t, 2, settings, append([]string{program}, strings.Fields(args)...)...)
		}
		t.Run(transport, func(t *testing.T) {
			for _, args := range []string{"pointers", "memsets", "reset before-finalize", "reset for-finalize", "reset between", "reset pending-put"} {
				t.Run(args, func(t *testing.T) { run(t, args).Succeeded(t) })
			}
			t.Run("GPU memory in a PE without a GPU", func(t *testing.T) { run(t, "no-gpu", "WARPRAIL_GPU=none").Succeeded(t) })
			t.Run("reset under a managed queue", func(t *testing.T) {
				run(t, "reset before-finalize", "WARPRAIL_QUEUE=managed").Succeeded(t)
			})
			t.Run("use of the heap after a reset", func(t *testing.T) {
				if r := run(t, "reset use"); r.Status != 1 || !strings.Contains(r.Stderr, "cudaDeviceReset") {
					t.Errorf("want status 1 and the cause, got %+v", r)
				}
			})
		})
	}
}
