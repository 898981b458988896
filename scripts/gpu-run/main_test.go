package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// traceEnv names a file to which each test of a fake suite adds a line when it runs.
const traceEnv = "GPU_RUN_TEST_TRACE"

func gpuHidden() bool { return os.Getenv("CUDA_VISIBLE_DEVICES") == "" }

func trace(t *testing.T) {
	file, err := os.OpenFile(os.Getenv(traceEnv), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	must(t, err)
	_, err = fmt.Fprintf(file, "%s hidden=%v\n", t.Name(), gpuHidden())
	must(t, err)
	must(t, file.Close())
}

func slow(t *testing.T) {
	trace(t)
	time.Sleep(slowTest + 20*time.Millisecond)
}

// onGPU makes a test that needs the GPU.
func onGPU(body func(*testing.T)) func(*testing.T) {
	return func(t *testing.T) {
		if gpuHidden() {
			t.Skip("needs gpu: it is hidden")
		}
		trace(t)
		body(t)
	}
}

// fakeSuites are the tests that this binary has when it is started under one of these names.
var fakeSuites = map[string][]testing.InternalTest{
	"mixed.test": {
		{Name: "TestQuick", F: trace},
		{Name: "TestSlow", F: slow},
		{Name: "TestSlowToo", F: onGPU(func(*testing.T) {})},
		{Name: "TestBoth", F: func(t *testing.T) {
			t.Run("stand-in (a|b)/[x]", slow)
			t.Run("gpu", onGPU(func(*testing.T) {}))
		}},
	},
	"broken.test": {
		{Name: "TestParallel", F: func(t *testing.T) { t.Parallel(); trace(t) }},
		{Name: "TestHangs", F: onGPU(func(*testing.T) { time.Sleep(time.Hour) })},
		{Name: "TestPanics", F: onGPU(func(*testing.T) { panic("planted") })},
		{Name: "TestExits", F: onGPU(func(*testing.T) { os.Exit(0) })},
		{Name: "TestLast", F: trace},
	},
	"flaky.test": {{Name: "TestFailsHidden", F: func(t *testing.T) {
		if gpuHidden() {
			t.Fatal("planted")
		}
	}}},
	"kernel.test": {{Name: "TestAlone", F: onGPU(func(*testing.T) {})}},
	"linked.test": {{Name: "TestLink", F: func(t *testing.T) {
		if link := os.Getenv("WARPRAIL_TEST_LINK"); link != "pcie" {
			t.Fatalf("the link is %q", link)
		}
	}}},
	"empty.test": nil,
}

func TestMain(m *testing.M) {
	if tests, ok := fakeSuites[filepath.Base(os.Args[0])]; ok {
		testing.Main(regexp.MatchString, tests, nil, nil)
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(text), 0o777))
}

// newBundle makes an unpacked bundle with these fake suites.
func newBundle(t *testing.T, suites ...string) string {
	bundle := filepath.Join(t.TempDir(), "build", "bundle")
	write(t, filepath.Join(bundle, "programs.sum"), "1")
	write(t, filepath.Join(bundle, "bin", "unpacked.sum"), "1")
	self, err := os.Executable()
	must(t, err)
	for _, s := range suites {
		path := filepath.Join(bundle, "tests", s+".test")
		must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		must(t, os.Symlink(self, path))
	}
	t.Setenv(traceEnv, filepath.Join(bundle, "trace"))
	t.Setenv("CUDA_VISIBLE_DEVICES", "0")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	return bundle
}

// expect runs the bundle, and checks its status and that its output matches each pattern.
func expect(ctx context.Context, t *testing.T, bundle, args string, status int, patterns ...string) {
	t.Helper()
	var out strings.Builder
	if got := run(ctx, bundle, append(strings.Fields(args), "--logs", filepath.Join(bundle, "logs")), &out, &out); got != status {
		t.Errorf("%s: status %d, want %d:\n%s", args, got, status, &out)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out.String()) {
			t.Errorf("%s: nothing matches %q in:\n%s", args, pattern, &out)
		}
	}
}

func read(t *testing.T, bundle, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(bundle, name))
	must(t, err)
	return string(text)
}

func TestSlowTestsThatNeedNoGPURunOnce(t *testing.T) {
	bundle := newBundle(t, "pkg/mixed")
	expect(t.Context(), t, bundle, "tests", 0, `pass +\d+s  tests pkg/mixed, without the GPU \(3 passed, 2 skipped\)`,
		`pass +\d+s  tests pkg/mixed \(3 passed, 0 skipped\)`, "0 of 2 failed")
	const want = `TestQuick hidden=true
TestSlow hidden=true
TestBoth/stand-in_(a|b)/[x] hidden=true
TestQuick hidden=false
TestSlowToo hidden=false
TestBoth/gpu hidden=false
`
	if got := read(t, bundle, "trace"); got != want {
		t.Errorf("these ran:\n%swant:\n%s", got, want)
	}
	if log := read(t, bundle, "logs/tests.log"); strings.Count(log, "--- PASS: TestQuick") != 2 {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestKernelSuiteWaitsUntilTheGPUIsFree(t *testing.T) {
	bundle := newBundle(t, "test/kernel", "pkg/mixed")
	expect(t.Context(), t, bundle, "tests --match .", 0, "0 of 2 failed")
	if got := read(t, bundle, "trace"); !strings.HasSuffix(got, "TestBoth/gpu hidden=false\nTestAlone hidden=false\n") {
		t.Errorf("these ran:\n%s", got)
	}
}

func TestMatchedTestsRunOnlyWithTheGPU(t *testing.T) {
	bundle := newBundle(t, "pkg/mixed", "pkg/broken")
	expect(t.Context(), t, bundle, "tests --only mixed$ --match ^TestSlow$", 0, "0 of 1 failed")
	if got := read(t, bundle, "trace"); got != "TestSlow hidden=false\n" {
		t.Errorf("these ran:\n%s", got)
	}
}

func TestAHangOrACrashHidesNoLaterTest(t *testing.T) {
	bundle := newBundle(t, "pkg/broken", "pkg/flaky")
	expect(t.Context(), t, bundle, "tests --timeout 2", 1,
		`FAIL +\d+s  tests pkg/broken \(timed out, exit status 2, 2 passed, 0 skipped, failed: TestExits TestHangs TestPanics\)`,
		`FAIL +\d+s  tests pkg/broken, its failures alone .* 0 passed`,
		`warn +\d+s  tests pkg/flaky, without the GPU .*failed: TestFailsHidden`, `pass +\d+s  tests pkg/flaky \(1 passed`, "2 of 5 failed")
	if got := read(t, bundle, "trace"); !strings.Contains(got, "TestLast hidden=false\nTestParallel hidden=false\n") {
		t.Errorf("these ran:\n%s", got)
	}
}

func TestExcerptShowsOnlyFailures(t *testing.T) {
	const output = `=== RUN   TestGood
    a_test.go:1: chatter
--- PASS: TestGood (0.00s)
=== RUN   TestBad
=== RUN   TestBad/good
    a_test.go:2: chatter
=== RUN   TestBad/bad
    a_test.go:3: the cause
--- FAIL: TestBad (0.00s)
    --- PASS: TestBad/good (0.00s)
    --- FAIL: TestBad/bad (0.00s)
panic: later
`
	const want = "    a_test.go:3: the cause\n--- FAIL: TestBad (0.00s)\n    --- FAIL: TestBad/bad (0.00s)\npanic: later"
	tests, complete := parseTests(output)
	if got := excerpt(output, tests); got != want || complete {
		t.Errorf("got %q, complete: %v", got, complete)
	}
}

func TestLinkReachesTheTests(t *testing.T) {
	expect(t.Context(), t, newBundle(t, "pkg/linked"), "tests --link PCIe --match .", 0, "0 of 1 failed")
}

func TestABinaryWithoutTestsFails(t *testing.T) {
	expect(t.Context(), t, newBundle(t, "pkg/empty"), "tests", 1, `FAIL +\d+s  tests pkg/empty \(0 passed`)
}

func TestCSuitesNeedTheCheckout(t *testing.T) {
	bundle := newBundle(t, "test/c/flaky")
	expect(t.Context(), t, bundle, "tests", 0, `skip +0s  tests test/c/flaky \(needs --checkout\)`)
	checkout := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(checkout, "test", "c", "flaky"), 0o777))
	expect(t.Context(), t, bundle, "tests --checkout "+checkout, 0, `pass +\d+s  tests test/c/flaky \(1 passed`, "0 of 1 failed")
}

func TestBenchmarkLines(t *testing.T) {
	bundle := newBundle(t)
	write(t, filepath.Join(bundle, "bin", "warprail"), "#!/bin/sh\necho ran \"$@\"\n")
	write(t, filepath.Join(bundle, "benchmarks"), "# a comment\n\nwarprail bench put --sizes 8\r\nexit 3")
	expect(t.Context(), t, bundle, "bench", 1, "ran bench put --sizes 8\n", `pass +\d+s  bench put --sizes 8\n`,
		`FAIL +\d+s  bench exit 3 \(exit status 3\)\n1 of 2 failed`)
	if summary := read(t, bundle, "logs/summary.txt"); strings.Count(summary, "\n") != 3 {
		t.Errorf("the summary is:\n%s", summary)
	}
}

func TestASignalStillGivesTheTable(t *testing.T) {
	bundle := newBundle(t)
	write(t, filepath.Join(bundle, "benchmarks"), "touch started; sleep 1000\ntrue\n")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for ctx.Err() == nil && !exists(filepath.Join(bundle, "started")) {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	expect(ctx, t, bundle, "bench", 130, `sleep 1000 \(signal: terminated\)`, `bench true \(not run\)`, "2 of 2 failed")
}

func TestUnpackReplacesOnlyAStaleTree(t *testing.T) {
	if _, err := exec.LookPath("xz"); err != nil {
		t.Skip(err)
	}
	bundle, programs := newBundle(t, "pkg/mixed"), t.TempDir()
	write(t, filepath.Join(programs, "bin", "warprail"), "new")
	must(t, exec.Command("tar", "-cJf", filepath.Join(bundle, "programs.tar.xz"), "-C", programs, "bin").Run())
	for _, sum := range []string{"1", "2"} {
		write(t, filepath.Join(bundle, "programs.sum"), sum)
		expect(t.Context(), t, bundle, "unpack", 0)
		if stale := sum == "2"; exists(filepath.Join(bundle, "bin", "warprail")) != stale || exists(filepath.Join(bundle, "tests")) == stale {
			t.Errorf("the wrong files are there after unpacking archive %s over archive 1", sum)
		}
	}
}

func TestBadRequests(t *testing.T) {
	bundle := newBundle(t, "pkg/mixed")
	for args, want := range map[string]string{
		"test": `invalid argument "test"`, "--timeout 0": "positive", "--jobs=0": "positive", "--only (": "--only", "--link wifi": "nvlink or pcie",
		"--checkout " + bundle: "not a checkout", "tests --only nothing": "nothing was selected",
	} {
		expect(t.Context(), t, bundle, args, 2, want)
	}
	expect(t.Context(), t, t.TempDir(), "tests", 2, "make gpu-bundle")
}
