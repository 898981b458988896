package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// grace is how long a command has after its limit, and again after SIGTERM. In the first a test
// binary, which has the limit as its own timeout, prints its stacks.
const grace = 5 * time.Second

// runner runs the steps of one request.
type runner struct {
	bundle, checkout string
	limit            time.Duration  // for each command
	only             *regexp.Regexp // of the commands' names
	match            string         // of the tests' names
	jobs             int
	link             string // that the test binaries feign between PEs, or empty
	report           *report
}

// command is one process to run.
type command struct {
	step, name string
	args       []string
	dir        string        // empty for the bundle
	env        []string      // beyond the runner's
	limit      time.Duration // zero for the runner's
}

// title is what the table and --only call the command.
func (c command) title() string { return c.step + " " + c.name }

// outcome is how a command ended.
type outcome struct {
	output   string
	took     time.Duration
	err      error // nil for exit status 0
	timedOut bool
}

// failure says what went wrong, and is empty if nothing did.
func (o outcome) failure() string {
	switch {
	case o.err == nil:
		return ""
	case o.timedOut:
		return "timed out"
	}
	return o.err.Error()
}

// execute runs a command to its end or its limit, and appends its output to the step's log.
func (r *runner) execute(ctx context.Context, c command) (o outcome) {
	if ctx.Err() != nil {
		return outcome{err: errors.New("not run")}
	}
	r.report.print("== " + c.title())
	limit, start := cmp.Or(c.limit, r.limit), time.Now()
	ctx, cancel := context.WithTimeout(ctx, limit+grace)
	defer cancel()
	o.output, o.err = r.capture(ctx, c)
	o.took = time.Since(start)
	o.timedOut = o.err != nil && o.took >= limit
	r.report.log(c, o.output)
	return o
}

// capture runs a command in a process group of its own, and returns its output. That goes to a
// file, since a pipe would keep the runner waiting for a child that outlives the command.
func (r *runner) capture(ctx context.Context, c command) (string, error) {
	file, err := os.CreateTemp("", "warprail-output.")
	if err != nil {
		return "", err
	}
	// env looks the program up in the PATH that is set here, which exec.Command would not.
	cmd := exec.CommandContext(ctx, "env", c.args...)
	cuda := filepath.Join(cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda"), "bin")
	cmd.Dir = cmp.Or(c.dir, r.bundle)
	cmd.Env = append(cmd.Environ(), "PATH="+strings.Join([]string{filepath.Join(r.bundle, "bin"), os.Getenv("PATH"), cuda}, ":"))
	cmd.Env = append(cmd.Env, c.env...)
	cmd.Stdout, cmd.Stderr = file, file
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = grace
	failure := cmd.Run()
	if cmd.Process != nil {
		// A child that is left could keep a kernel spinning on the GPU. Usually there is none to signal.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	output, err := os.ReadFile(file.Name())
	if err := errors.Join(err, file.Close(), os.Remove(file.Name())); err != nil {
		return string(output), fmt.Errorf("read the output: %w", err)
	}
	return string(output), failure
}

// runPlain runs a command that is not a test binary, if --only selects it.
func (r *runner) runPlain(ctx context.Context, step, name string, args ...string) {
	c := command{step: step, name: name, args: args}
	if !r.only.MatchString(c.title()) {
		return
	}
	o := r.execute(ctx, c)
	const shown = 60
	lines := strings.Split(strings.TrimSuffix(o.output, "\n"), "\n")
	r.report.print(strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
	entry := row{result: passed, title: c.title(), took: o.took, note: o.failure()}
	if o.err != nil {
		entry.result = failed
	}
	r.report.add(entry)
}
