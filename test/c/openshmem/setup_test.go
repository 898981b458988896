package openshmem

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

func TestBadCalls(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/errors.c")
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		t.Run("handled over "+transport, func(t *testing.T) {
			passes(t, 2, []string{over(t, transport)}, program, "handled")
		})
	}
	for call, cause := range map[string]string{"shmem_long_put": "symmetric", "shmem_ctx_putmem": "destroyed"} {
		t.Run(call, func(t *testing.T) {
			result := ctest.Run(t, 2, nil, program, call)
			var said []string
			for line := range strings.Lines(result.Stderr) {
				if strings.Contains(line, "shmem_") {
					said = append(said, line)
				}
			}
			if result.Status == 0 || len(said) != 1 || !containsAll(said[0], "PE 1", call, cause) {
				t.Errorf("status %d; want a failure with one message from PE 1 about %q:\n%s", result.Status, cause, result.Stderr)
			}
		})
	}
	t.Run("before shmem_init", func(t *testing.T) {
		result := ctest.Exec(t, nil, program, "early")
		if result.Status <= 0 || !containsAll(result.Stderr, "shmem_long_p", "init") {
			t.Errorf("status %d:\n%s", result.Status, result.Stderr)
		}
	})
	t.Run("a bad heap size", func(t *testing.T) {
		result := ctest.Exec(t, []string{"SHMEM_SYMMETRIC_SIZE=lots"}, program, "nothing")
		if result.Status <= 0 || !containsAll(result.Stderr, "shmem_init", "SHMEM_SYMMETRIC_SIZE", "lots") {
			t.Errorf("status %d:\n%s", result.Status, result.Stderr)
		}
	})
}

func containsAll(text string, parts ...string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}

// Two processes meet without a launcher, and PE 0 alone prints what SHMEM_INFO asks for.
func TestInitOverAllGather(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/gather.c")
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	outcomes := make(chan error)
	for rank, fd := range pair {
		go func() {
			socket := os.NewFile(uintptr(fd), "socket")
			defer func() { _ = socket.Close() }()
			cmd := exec.CommandContext(ctx, program, strconv.Itoa(rank))
			cmd.Stdin, cmd.Env = socket, append(os.Environ(), "WARPRAIL_GPU=none", "WARPRAIL_INTERFACE=lo", "SHMEM_INFO=1")
			out, err := cmd.CombinedOutput()
			if err != nil || containsAll(string(out), "warprail ", "OpenSHMEM 1.5", "SHMEM_SYMMETRIC_SIZE") != (rank == 0) {
				err = fmt.Errorf("PE %d: %v\n%s", rank, cmd.ProcessState, out)
			}
			outcomes <- err
		}()
	}
	for range pair {
		if err := <-outcomes; err != nil {
			t.Error(err)
		}
	}
}
