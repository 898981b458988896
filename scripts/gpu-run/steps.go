package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var defaultSteps = []string{"tests", "example", "memcheck", "bench"}

func (r *runner) runSteps(ctx context.Context, steps []string) {
	for _, step := range steps {
		switch step {
		case "tests":
			r.runSuites(ctx)
		case "example":
			r.runPlain(ctx, step, "ring", "examples/ring")
		case "memcheck":
			r.runMemcheck(ctx)
		case "bench":
			r.runBenchmarks(ctx)
		}
	}
}

// runMemcheck runs kernels under compute-sanitizer. That runs one kernel of a process at a time, so
// tests that need two at once are left out, and PEs whose kernels wait for each other are processes.
func (r *runner) runMemcheck(ctx context.Context) {
	const step = "memcheck"
	// Some tests make the driver refuse a call on purpose, which is no memory error.
	sanitizer := strings.Fields("compute-sanitizer --tool memcheck --error-exitcode 9 --report-api-errors no")
	for _, t := range []struct {
		suite  suite
		filter filter
		flags  []string
	}{
		{"pkg/gpu", filter{run: r.match, skip: []string{"MockDriver", "BesideWaiting"}}, nil},
		{"test/kernel", filter{run: cmp.Or(r.match, "^TestKernel/gpu")}, []string{"-one-kernel"}},
	} {
		if c := r.suiteCommand(step, t.suite); r.only.MatchString(c.title()) {
			c.args = slices.Concat(sanitizer, c.args, t.flags)
			r.report.add(r.runTests(ctx, c, t.filter).row)
		}
	}
	twoProcesses := slices.Concat(strings.Fields("warprail run -n 2 --"), sanitizer)
	for _, p := range []struct {
		name    string
		wrapper []string
		line    string
	}{
		{"ring", sanitizer, "examples/ring -n 1"},
		{"ipc", sanitizer, "warprail bench ipc --test put-bandwidth,get-bandwidth,put-quiet --grids 3x96 --sizes 1000001 --count 2 --repeats 1"},
		{"rate", sanitizer, "warprail bench rate --transport fabric:tcp --initiator kernel --count 300000 --repeats 1"},
		{"paged", sanitizer, "warprail bench paged --transport ipc --initiator kernel --memory device --grids 3x96 --count 5 --repeats 1"},
		{"moe", twoProcesses, "warprail bench moe --transport ipc --test whole --tokens 9 --hidden 512 --experts 8 --top-k 3 --count 2 --repeats 1"},
		{"jacobi", twoProcesses, "tests/examples/jacobi.test -rows 9 -cols 2100 -iterations 7 -tolerance 0"},
	} {
		r.runPlain(ctx, step, p.name, slices.Concat(p.wrapper, strings.Fields(p.line))...)
	}
}

// runBenchmarks runs each line of the bundle's file "benchmarks" as a shell command.
func (r *runner) runBenchmarks(ctx context.Context) {
	text, err := os.ReadFile(filepath.Join(r.bundle, "benchmarks"))
	if err != nil {
		r.report.add(row{result: failed, title: "bench", note: err.Error()})
	}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			r.runPlain(ctx, "bench", strings.TrimPrefix(line, "warprail bench "), "bash", "-c", line)
		}
	}
}
