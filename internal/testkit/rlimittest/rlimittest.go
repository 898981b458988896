// Package rlimittest runs tests under low resource limits. A limit holds for a whole process, so
// such a test runs again in a child process.
package rlimittest

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const childEnv = "RLIMITTEST_CHILD"

// Child returns the argument of Start, and true, in a process that Start has started.
func Child() (argument string, isChild bool) { return os.LookupEnv(childEnv) }

// Start runs the calling test again in a child process, with env added to its environment. Wait fails
// the test unless the child passes, and returns the child's output.
func Start(t *testing.T, argument string, env ...string) (wait func() string) {
	t.Helper()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run="+pattern, "-test.v", "-test.timeout=5m")
	var output strings.Builder
	cmd.Env, cmd.Stdout, cmd.Stderr = append(append(os.Environ(), env...), childEnv+"="+argument), &output, &output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	wait = sync.OnceValue(func() string {
		if err := cmd.Wait(); err != nil || !strings.Contains(output.String(), "--- PASS: "+t.Name()) {
			t.Errorf("the child %q did not pass (%v):\n%s", argument, err, &output)
		}
		return output.String()
	})
	t.Cleanup(func() { wait() })
	return wait
}

// Isolated returns true in a child process. Elsewhere it runs the test in one, and returns false.
func Isolated(t *testing.T) bool {
	t.Helper()
	_, isChild := Child()
	if !isChild {
		Start(t, "")()
	}
	return isChild
}

// Set sets the soft limit on a resource, such as unix.RLIMIT_NOFILE, until the test ends.
func Set(t *testing.T, resource int, value uint64) {
	t.Helper()
	var before unix.Rlimit
	if err := unix.Getrlimit(resource, &before); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: value, Max: before.Max}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(resource, &before) })
}

// UseUpDescriptors takes every free descriptor, until release is called or the test ends.
func UseUpDescriptors(t *testing.T) (release func()) {
	t.Helper()
	var taken []int
	release = sync.OnceFunc(func() {
		for _, fd := range taken {
			_ = unix.Close(fd)
		}
	})
	t.Cleanup(release)
	for {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if errors.Is(err, unix.EMFILE) {
			return release
		} else if err != nil {
			t.Fatal(err)
		}
		taken = append(taken, fd)
	}
}

// WantText fails the test unless err's text has each of the parts.
func WantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
