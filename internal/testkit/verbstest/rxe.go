package verbstest

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// NeedGuest keeps a test to the Soft-RoCE guest of scripts/rxe-vm, whose links it may cut.
func NeedGuest(t testing.TB) {
	t.Helper()
	if os.Getenv("RXE_VM") == "" {
		testenv.Need(t, "verbs", fmt.Errorf("%w outside the guest of scripts/test-rdma", errs.ErrNotSupported))
	}
}

// ReceiverNotReady returns how often a Soft-RoCE device has turned a packet away for lack of a receive.
func ReceiverNotReady(t testing.TB, device string) int {
	t.Helper()
	counters := "/sys/class/infiniband/" + device + "/ports/1/hw_counters/"
	if err := os.WriteFile(counters+"lifespan", []byte("0"), 0); err != nil { // or the kernel caches them for 10 ms
		t.Fatal(err)
	}
	text, err := os.ReadFile(counters + "send_rnr_err")
	if err != nil {
		t.Fatal(err)
	}
	count, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return count
}
