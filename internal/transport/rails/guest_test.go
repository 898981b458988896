package rails

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/verbs"
)

// TestGuestCutLink cuts the Soft-RoCE guest's bridge, which only node 1's second rail is behind.
// It leaves out fabric:verbs, whose count of retries Soft-RoCE takes to mean for ever.
func TestGuestCutLink(t *testing.T) {
	if os.Getenv("RXE_VM") == "" {
		testenv.Need(t, "verbs", fmt.Errorf("%w outside the guest of scripts/rxe-vm", errs.ErrNotSupported))
	}
	setBridge := func(state string) {
		if out, err := exec.Command("ip", "link", "set", "port1", state).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	devices := []string{"rxe0", "rxe0", "rxe0", "rxe1"}
	r := newRig(t, "split", func(int) transport.Endpoint {
		e, err := verbs.Open(verbs.Config{Device: devices[0]})
		testenv.Need(t, "verbs", err)
		devices = devices[1:]
		return e
	}, 2, 2)
	op, src, dst := r.write(0, 1, 64<<10)
	r.do(0, op)
	if !bytes.Equal(dst, src) {
		t.Fatal("the wrong bytes arrived")
	}
	setBridge("down")
	defer setBridge("up")
	r.timeout *= 3
	r.post(0, op)
	if err := r.next(0).Err; !errors.Is(err, errs.ErrPeerLost) || !strings.Contains(err.Error(), "rail 1 (rxe0), peer 1") {
		t.Errorf("got %v", err)
	}
}
