package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// filter chooses the tests of a binary.
type filter struct {
	run  string   // -test.run
	skip []string // the alternatives of -test.skip
}

// testRun is what became of a binary's tests.
type testRun struct {
	row      row
	tests    map[string]test // by full name, subtests included
	failures []string        // the top-level tests that failed or never ended
}

// runTests runs a test binary. If a test hangs or crashes it, the binary is started again without the
// tests that have had their turn, so that one such test hides no other.
func (r *runner) runTests(ctx context.Context, c command, f filter) testRun {
	run := testRun{row: row{result: passed, title: c.title()}, tests: map[string]test{}}
	var notes, over []string
	for {
		attempt := c
		attempt.args = slices.Concat(c.args, []string{"-test.v", "-test.timeout=" + cmp.Or(c.limit, r.limit).String(), "-test.run=" + f.run,
			// Whole tests come first, because Go heeds only the first pattern that matches a test or its subtests.
			"-test.skip=" + strings.Join(slices.Concat(exactly(over), f.skip), "|")})
		o := r.execute(ctx, attempt)
		run.row.took += o.took
		tests, complete := parseTests(o.output)
		maps.Copy(run.tests, tests)
		if o.err != nil {
			run.row.result = failed
			notes = append(notes, o.failure())
			r.report.print("== " + c.title() + " failed\n" + excerpt(o.output, tests))
		}
		ended := topLevel(tests, pass, skip, fail, running)
		if complete && len(topLevel(tests, running)) == 0 || len(ended) == 0 || ctx.Err() != nil {
			break
		}
		over = append(over, ended...)
	}

	passes, skips := len(topLevel(run.tests, pass)), 0
	for _, t := range run.tests {
		if t.state == skip {
			skips++
		}
	}
	notes = append(slices.Compact(notes), fmt.Sprintf("%d passed, %d skipped", passes, skips))
	run.failures = topLevel(run.tests, fail, running, paused)
	if len(run.failures) > 0 {
		run.row.result = failed
		notes = append(notes, "failed: "+abridge(run.failures))
	}
	if len(run.tests) == 0 && r.match == "" && len(f.skip) == 0 {
		run.row.result = failed // a binary without tests, or a pattern that has gone stale
	}
	run.row.note = strings.Join(notes, ", ")
	return run
}

func abridge(names []string) string {
	const shown = 6
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], " "), len(names)-shown)
	}
	return strings.Join(names, " ")
}

// ownerLine names the test that the output after it belongs to.
var ownerLine = regexp.MustCompile(`^=== [A-Z]+ +(\S*)$`)

// excerpt returns the first lines of a test binary's output, without those of tests that passed or skipped.
func excerpt(output string, tests map[string]test) string {
	const shown = 30
	var lines []string
	owner := "" // no test, whose state reads as running
	for _, line := range strings.Split(strings.TrimSpace(output), "\n") {
		if m := ownerLine.FindStringSubmatch(line); m != nil {
			owner = m[1]
			continue
		}
		about := owner
		if m := resultLine.FindStringSubmatch(line); m != nil {
			about, owner = m[2], ""
		}
		if state := tests[about].state; state != pass && state != skip && len(lines) < shown {
			lines = append(lines, fmt.Sprintf("%.240s", line))
		}
	}
	return strings.Join(lines, "\n")
}

// state is the last that the output of -test.v says of a test.
type state int

const (
	running state = iota
	paused        // a parallel test that waits for its turn
	pass
	skip
	fail
)

type test struct {
	state state
	took  time.Duration
}

var (
	states = map[string]state{"RUN": running, "CONT": running, "PAUSE": paused, "PASS": pass, "SKIP": skip, "FAIL": fail}
	// A test's own output may lack its last newline, so these lines need not start at the margin.
	progressLine = regexp.MustCompile(`^(\S.*?)??=== (RUN|PAUSE|CONT) +(\S+)$`)
	resultLine   = regexp.MustCompile(`--- (PASS|SKIP|FAIL): (\S+) \(([0-9.]+s)\)$`)
)

// parseTests reads the output of -test.v. complete says that the binary came to the end of its tests.
// The output of a child process that a test has logged is indented, and starts no test.
func parseTests(output string) (tests map[string]test, complete bool) {
	tests = map[string]test{}
	for _, line := range strings.Split(output, "\n") {
		if m := progressLine.FindStringSubmatch(line); m != nil {
			tests[m[3]], complete = test{state: states[m[2]]}, false
		} else if m := resultLine.FindStringSubmatch(line); m != nil {
			if _, started := tests[m[2]]; started {
				took, _ := time.ParseDuration(m[3]) // zero will do for a damaged line
				tests[m[2]], complete = test{states[m[1]], took}, false
			}
		} else if line == "PASS" || line == "FAIL" {
			complete = true
		}
	}
	return tests, complete
}

// topLevel returns the sorted names of the tests in one of these states, without subtests.
func topLevel(tests map[string]test, states ...state) (names []string) {
	for name, t := range tests {
		if !strings.Contains(name, "/") && slices.Contains(states, t.state) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// slowPasses returns the outermost tests and subtests that took at least that long, and passed with
// all of their subtests.
func slowPasses(tests map[string]test, least time.Duration) (names []string) {
	incomplete := map[string]bool{}
	for name, t := range tests {
		if t.state != pass {
			for _, outer := range append(parents(name), name) {
				incomplete[outer] = true
			}
		}
	}
	slowPass := func(name string) bool { return !incomplete[name] && tests[name].took >= least }
	for name := range tests {
		if slowPass(name) && !slices.ContainsFunc(parents(name), slowPass) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// parents returns a and a/b for a/b/c.
func parents(name string) (outer []string) {
	for i, c := range name {
		if c == '/' {
			outer = append(outer, name[:i])
		}
	}
	return outer
}

// exactly returns, for each name, the pattern that matches only that test and its subtests.
func exactly(names []string) (patterns []string) {
	for _, name := range names {
		patterns = append(patterns, "^"+strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^")+"$")
	}
	return patterns
}
