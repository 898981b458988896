package main

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/config"
)

// The step "tests" has to spend the GPU's time well. Kernels of different processes take turns on a
// GPU, so only a few binaries may use it at once, and most of the host's cores would be idle.
//
//  1. The C suites, which have little to do without a GPU, get it first. Meanwhile every other
//     binary runs with the GPU hidden, which skips the tests that need one.
//  2. Those binaries then get the GPU, and leave out their slow tests that have already passed.
//     Quick tests run twice, so one that takes a GPU if it finds one still gets it. The suites that
//     cannot share the GPU come last, one at a time.
//  3. A test that has failed on a shared GPU runs once more, alone. It stays a failure, but the
//     table then shows whether the sharing is to blame.

const (
	// slowTest is the time from which a test that passed with the GPU hidden is not run again.
	slowTest = 300 * time.Millisecond
	// coresForSuite is roughly what a binary's PEs, proxies and stand-in kernels keep busy.
	coresForSuite = 5
	// retryLimit bounds the time that one binary's failed tests get alone.
	retryLimit = time.Minute
)

// suite is a test binary, by the folder of its package.
type suite string

// startFirst lists the suites that take longest, so that none of them starts late and ends alone.
var startFirst = []suite{
	"test/c/nvshmem", "test/c/onstream", "test/c/openshmem", "test/c/install", "test/c/gpuhost", "test/conformance", "pkg/moe",
}

// runAlone lists the suites that have the GPU to themselves. The first two launch many short kernels.
// Beside other processes each of those waits for a time slice, which makes the tests over five times
// slower, and fails those that bound a time. The others take timings, or measure the GPU's free memory.
var runAlone = []suite{"test/kernel", "test/shmem", "test/c/habits", "internal/tool/bench", "internal/tool/doctor"}

func (s suite) sharesGPU() bool { return !slices.Contains(runAlone, s) }

func (s suite) inC() bool { return strings.HasPrefix(string(s), "test/c/") }

// compiles reports whether the suite builds programs from the checkout's sources.
func (s suite) compiles() bool { return s.inC() || s == "test/conformance" }

func (s suite) startOrder() int {
	if i := slices.Index(startFirst, s); i >= 0 {
		return i
	}
	return len(startFirst)
}

// findSuites returns the bundle's suites that --only selects and that can run, in the order to start them.
func (r *runner) findSuites() (suites []suite, err error) {
	err = fs.WalkDir(os.DirFS(filepath.Join(r.bundle, "tests")), ".", func(path string, _ fs.DirEntry, err error) error {
		folder, isBinary := strings.CutSuffix(path, ".test")
		c := r.suiteCommand("tests", suite(folder))
		switch {
		case !isBinary || !r.only.MatchString(c.title()):
		case suite(folder).compiles() && c.dir == "":
			r.report.add(row{result: skipped, title: c.title(), note: "needs --checkout"})
		default:
			suites = append(suites, suite(folder))
		}
		return err
	})
	slices.SortStableFunc(suites, func(a, b suite) int { return a.startOrder() - b.startOrder() })
	return suites, err
}

// suiteCommand runs a suite with the GPU: in its package's folder, if the checkout is there.
func (r *runner) suiteCommand(step string, s suite) command {
	c := command{step: step, name: string(s), args: []string{filepath.Join(r.bundle, "tests", string(s)+".test")}}
	if folder := filepath.Join(r.checkout, string(s)); exists(folder) {
		c.dir = folder
	}
	required := "gpu,nvrtc,fabric"
	if s.compiles() {
		required += ",nvcc,g++,torch"
	}
	c.env = []string{"WARPRAIL_TEST_REQUIRE=" + required, "WARPRAIL_TEST_PREFIX=" + filepath.Join(r.bundle, "prefix")}
	if s.inC() && s.sharesGPU() {
		// These start hundreds of processes, and the driver makes one context at a time. With CUDA's default of
		// 8 hardware queues, that takes a sixth of the time.
		c.env = append(c.env, "CUDA_DEVICE_MAX_CONNECTIONS=8")
		c.args = append(c.args, "-test.parallel=4")
	}
	if r.link != "" {
		c.env = append(c.env, config.EnvTestLink+"="+r.link)
	}
	return c
}

func (r *runner) runSuites(ctx context.Context) {
	suites, err := r.findSuites()
	if err != nil {
		r.report.add(row{result: failed, title: "tests", note: err.Error()})
	}
	done := r.startWithoutGPU(ctx, suites)
	failures := make([][]string, len(suites))
	withGPU := func(i int) {
		run := r.runTests(ctx, r.suiteCommand("tests", suites[i]), filter{run: r.match, skip: <-done[i]})
		r.report.add(run.row)
		failures[i] = run.failures
	}

	var sharing errgroup.Group
	sharing.SetLimit(r.jobs)
	for i, s := range suites {
		if s.sharesGPU() {
			sharing.Go(func() error { withGPU(i); return nil })
		}
	}
	_ = sharing.Wait() // failures are rows

	for _, s := range runAlone {
		if i := slices.Index(suites, s); i >= 0 {
			withGPU(i)
		}
	}
	for i, s := range suites {
		if len(failures[i]) > 0 && s.sharesGPU() && r.jobs > 1 && len(suites) > 1 && ctx.Err() == nil {
			r.retryAlone(ctx, s, failures[i])
		}
	}
}

// startWithoutGPU runs the suites with the GPU hidden, in the background. For each it returns a
// channel that gives the patterns of the tests that need not run again.
func (r *runner) startWithoutGPU(ctx context.Context, suites []suite) []chan []string {
	done := make([]chan []string, len(suites))
	var queue []int
	for i, s := range suites {
		done[i] = make(chan []string, 1)
		if s.inC() || r.match != "" {
			close(done[i])
		} else {
			queue = append(queue, i)
		}
	}
	go func() {
		var running errgroup.Group
		running.SetLimit(max(runtime.GOMAXPROCS(0)/coresForSuite, 1))
		for _, i := range queue {
			running.Go(func() error {
				done[i] <- r.runWithoutGPU(ctx, suites[i])
				return nil
			})
		}
	}()
	return done
}

// runWithoutGPU returns the patterns of the suite's slow tests that passed with the GPU hidden.
func (r *runner) runWithoutGPU(ctx context.Context, s suite) []string {
	if ctx.Err() != nil {
		return nil
	}
	c := r.suiteCommand("tests", s)
	c.name += ", without the GPU"
	c.args = append([]string{"nice"}, c.args...)
	c.env = append(c.env, "CUDA_VISIBLE_DEVICES=", "WARPRAIL_TEST_REQUIRE=")
	run := r.runTests(ctx, c, filter{})
	if run.row.result == failed {
		run.row.result = warned
	}
	r.report.add(run.row)
	return exactly(slowPasses(run.tests, slowTest))
}

func (r *runner) retryAlone(ctx context.Context, s suite, tests []string) {
	c := r.suiteCommand("tests", s)
	c.name += ", its failures alone"
	c.limit = min(r.limit, retryLimit)
	ctx, cancel := context.WithTimeout(ctx, c.limit+grace)
	defer cancel()
	r.report.add(r.runTests(ctx, c, filter{run: strings.Join(exactly(tests), "|")}).row)
}
