package memlock

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestExplain(t *testing.T) {
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 16 << 10, Max: 16 << 10}); err != nil {
		t.Fatal(err)
	}
	err := Explain(unix.ENOMEM, 1<<20+1)
	if !errors.Is(err, unix.ENOMEM) || !strings.Contains(err.Error(), "limit is 16 KiB") || !strings.Contains(err.Error(), "needs 1025 KiB") {
		t.Errorf("got %v, want the cause, the limit and the need", err)
	}
	if err := Explain(unix.EFAULT, 1); err.Error() != unix.EFAULT.Error() {
		t.Errorf("another cause became %v", err)
	}
}
