package verbstest

import (
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/sys/dl"
)

// Controls is the stand-in's own structure of that name, through which a test steers and watches it.
type Controls struct {
	UnresolvedLID     atomic.Uint32 // the device whose address cannot be resolved, as when ARP gets no answer
	FailedResolutions atomic.Uint32
	Doorbells         atomic.Uint32 // calls that have posted to an RC send queue
	RelaxedRegions    atomic.Uint32 // registrations with relaxed ordering
}

// Control returns the controls of the stand-in in this process.
func Control(t testing.TB) *Controls {
	t.Helper()
	library, err := dl.Open(Library(t))
	if err != nil {
		t.Fatal(err)
	}
	symbol, err := library.Symbol("standin_controls")
	if err != nil {
		t.Fatal(err)
	}
	controls := (*Controls)(symbol)
	t.Cleanup(func() { controls.UnresolvedLID.Store(0) })
	return controls
}
