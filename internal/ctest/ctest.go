// Package ctest builds the C library and programs that use it, and runs those as jobs. The packages
// beneath it are the library's tests.
package ctest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Root is the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..")
}

// LibraryFolder holds libwarprail.so and the command once a test has called Build.
func LibraryFolder() string { return filepath.Join(Root(), "build", "ctest") }

var built = sync.OnceValue(func() error {
	const script = `mkdir -p "$0" && exec 9>"$0/lock" && flock 9 && scripts/build-library "$0" && go build -buildvcs=false -o "$0/" ./cmd/warprail`
	build := exec.Command("bash", "-c", script, LibraryFolder())
	build.Dir = Root()
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the library: %w\n%s", err, out)
	}
	return nil
})

// Build builds the library and the command, once for each test binary.
func Build(t testing.TB) {
	t.Helper()
	if err := built(); err != nil {
		t.Fatal(err)
	}
}

// Compile makes a program with that compiler from sources and flags, against the checkout's headers
// and library. Warnings are errors.
func Compile(t testing.TB, compiler string, args ...string) (program string) {
	t.Helper()
	Build(t)
	program = filepath.Join(t.TempDir(), "program")
	args = append([]string{"-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", program,
		"-I" + filepath.Join(Root(), "c", "include"), "-I" + filepath.Join(Root(), "cuda", "include")}, args...)
	args = append(args, "-L"+LibraryFolder(), "-Wl,-rpath,"+LibraryFolder(), "-lwarprail", "-lm")
	if out, err := exec.Command(compiler, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", compiler, err, out)
	}
	return program
}

// Result is how a job ended.
type Result struct {
	Status         int
	Stdout, Stderr string
}

// Run starts a program as that many host PEs under warprail run, with further NAME=VALUE settings.
func Run(t testing.TB, pes int, settings []string, command ...string) Result {
	t.Helper()
	return Exec(t, settings, append([]string{filepath.Join(LibraryFolder(), "warprail"), "run", "-n", strconv.Itoa(pes), "--"}, command...)...)
}

// Exec runs any command with the settings of Run. The test fails if it takes over two minutes.
func Exec(t testing.TB, settings []string, command ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(append(os.Environ(), "WARPRAIL_GPU=none", "WARPRAIL_TIMEOUT=1m"), settings...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, 10*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); ctx.Err() != nil || err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatalf("%q: %v\n%s%s", command, errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Succeeded fails the test unless the job ended with status 0 and nothing on standard error.
func (r Result) Succeeded(t testing.TB) {
	t.Helper()
	if r.Status != 0 || r.Stderr != "" {
		t.Fatalf("status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
}
