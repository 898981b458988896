package habits

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

var interleavings = flag.Uint64("interleavings", 1000, "random interleavings, which the four kinds of job divide among them")

var transports = []string{"ipc", "fabric:tcp"}

// sharings are the ways in which the PEs' processes share the GPU.
var sharings = []struct {
	name     string
	settings func(testing.TB) []string
}{{"in turns", ctest.WithoutMPS}, {"MPS", ctest.WithMPS}}

// TestHabits builds the program once. Its subtests run one after another, since each needs the GPU to itself.
func TestHabits(t *testing.T) {
	torch := make(chan error, 1)
	go func() { torch <- probeTorch() }() // the first import is slow, so it runs beside the compilers
	objects := compileAll(t)
	program := ctest.CompileCUDA(t, objects.without("shim.cc")...)
	shim := ctest.CompileCUDA(t, append(objects.of("shim.cc", "job.cc", "kernels.cu"), "-shared")...)
	ctest.NeedGPU(t)

	t.Run("footprint", func(t *testing.T) { testFootprint(t, program) })
	t.Run("cases", func(t *testing.T) {
		forEachJob(t, func(t *testing.T, settings func(testing.TB) []string) { testCases(t, settings, program) })
	})
	t.Run("interleavings", func(t *testing.T) {
		seed, count := testenv.Seed(t), (*interleavings+3)/4
		forEachJob(t, func(t *testing.T, settings func(testing.TB) []string) {
			first := seed
			seed += count
			expectPassed(t, run(t, settings(t), program, "interleavings", fmt.Sprint(first), fmt.Sprint(count)))
		})
	})
	t.Run("timeouts", func(t *testing.T) { testTimeouts(t, program) })
	t.Run("PyTorch", func(t *testing.T) {
		testenv.Need(t, "torch", <-torch)
		testPyTorch(t, shim)
	})
}

// testPyTorch runs its jobs side by side, since most of their time goes to the start.
func testPyTorch(t *testing.T, shim string) {
	script := filepath.Join(sourceFolder(), "habits.py")
	for _, sharing := range sharings {
		t.Run(sharing.name, func(t *testing.T) {
			t.Parallel()
			settings := sharing.settings(t)
			for _, transport := range transports {
				t.Run(transport, func(t *testing.T) {
					t.Parallel()
					expectPassed(t, run(t, append([]string{"WARPRAIL_TRANSPORT=" + transport}, settings...), "python3", script, shim))
				})
			}
		})
	}
}

func probeTorch() error {
	const script = "import torch; assert torch.version.cuda, 'it is built without CUDA'"
	if out, err := exec.Command("python3", "-c", script).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: python3 has no usable PyTorch: %w: %s", errs.ErrNotSupported, err, out)
	}
	return nil
}

// forEachJob runs a subtest for each sharing and transport. A call of settings may start an MPS daemon.
func forEachJob(t *testing.T, test func(t *testing.T, settings func(testing.TB) []string)) {
	for _, sharing := range sharings {
		for _, transport := range transports {
			t.Run(sharing.name+", "+transport, func(t *testing.T) {
				test(t, func(t testing.TB) []string { return append(sharing.settings(t), "WARPRAIL_TRANSPORT="+transport) })
			})
		}
	}
}

// run starts 2 PEs. A stuck case gets a stall report before the program's watchdog ends the job.
func run(t *testing.T, settings []string, command ...string) ctest.Result {
	t.Helper()
	defaults := []string{"WARPRAIL_GPU=0", "WARPRAIL_REPORT_AFTER=2s", "CUDA_MODULE_LOADING=LAZY", "HABITS_FOLDER=" + t.TempDir()}
	return ctest.Run(t, 2, slices.Concat(defaults, settings), command...)
}

func expectPassed(t *testing.T, r ctest.Result) {
	t.Helper()
	if r.Status != 0 || strings.Count(r.Stdout, " passed\n") != 2 {
		t.Errorf("status %d\n%s", r.Status, r.Stderr)
	}
}

// testCases runs all cases in one job. After a failure a new job takes the rest, so that one run shows several.
func testCases(t *testing.T, settings func(testing.TB) []string, program string) {
	const maxJobs = 3
	first := 0
	for range maxJobs {
		var begun int
		passed := t.Run(fmt.Sprint("from ", first), func(t *testing.T) {
			r := run(t, settings(t), program, "cases", strconv.Itoa(first))
			begun = strings.Count(r.Stdout, "case ")
			expectPassed(t, r)
		})
		if passed || begun == 0 {
			return
		}
		first += begun
	}
}

// testTimeouts expects the timeout to end each job, after a stall report that names the wait.
func testTimeouts(t *testing.T, program string) {
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) {
			for _, c := range []struct {
				name, waiter, wait string
				settings           func(testing.TB) []string
			}{
				{"kernel", "kernel", `signal wait at .* for 77`, ctest.WithoutMPS},
				{"kernel under MPS", "kernel", `signal wait at .* for 77`, ctest.WithMPS},
				{"stream", "stream", `reduc`, ctest.WithoutMPS},
				{"host", "host", `wait for .* == 77`, ctest.WithoutMPS},
			} {
				t.Run(c.name, func(t *testing.T) {
					t.Parallel()
					// The timeout bounds the start too, and a context with few hardware queues is quicker to make.
					settings := append(c.settings(t), "WARPRAIL_TRANSPORT="+transport, "WARPRAIL_TIMEOUT=3s", "WARPRAIL_REPORT_AFTER=1m",
						"CUDA_DEVICE_MAX_CONNECTIONS=8")
					r := run(t, settings, program, "timeout", c.waiter)
					report := regexp.MustCompile(`stall report.*has timed out.*` + c.wait)
					if r.Status != 1 || !report.MatchString(r.Stderr) || strings.Contains(r.Stdout, "went on") {
						t.Errorf("want status 1 and %q, got status %d\n%s%s", report, r.Status, r.Stdout, r.Stderr)
					}
				})
			}
		})
	}
}

// testFootprint counts the library's own part of the device heap as beyond the heap. A second context alone
// takes over 250 MiB, so the limit for ipc shows that there is none.
func testFootprint(t *testing.T, program string) {
	for transport, limit := range map[string]int{"ipc": 100, "fabric:tcp": 320} {
		t.Run(transport, func(t *testing.T) {
			if transport == "ipc" {
				testenv.NeedAllMapped(t)
			}
			r := run(t, append(ctest.WithoutMPS(t), "WARPRAIL_TRANSPORT="+transport, "WARPRAIL_HEAP_SIZE=32M"), program, "footprint")
			expectPassed(t, r)
			var taken int
			if _, err := fmt.Sscanf(r.Stdout, "%d MiB", &taken); err != nil {
				t.Fatalf("no figure in %q: %v", r.Stdout, err)
			}
			t.Logf("a PE takes %d MiB beyond its heap and its primary context", taken)
			if taken < 0 || taken >= limit {
				t.Errorf("want from 0 to under %d MiB, with no other process on the GPU", limit)
			}
		})
	}
}
