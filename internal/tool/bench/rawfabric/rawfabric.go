// Package rawfabric holds the benchmarks' network baselines: loops in C that call libfabric with
// none of warprail between them and the provider.
//
// A [Side] is the fastest way known to do a job, and stands beside a PE's puts and signals.
// A [Loop] makes exactly the calls that pkg/rdma makes, and so shows what Go and cgo cost.
package rawfabric

import (
	"context"
	"time"

	"github.com/warprail/warprail/internal/transport/fabric"
)

// Side is one of the two parties to a baseline that runs on an endpoint of its own. Both call the
// same method with the same arguments, each on its own goroutine or process. Each method connects,
// warms the connection up, verifies the data, and gives both sides the initiator's timing.
type Side struct {
	Config fabric.Config
	// Initiator is set on exactly one side, the one that writes.
	Initiator bool
	// Exchange gives the other side these bytes and returns the other side's. It is called several
	// times in a run, never while the clock runs.
	Exchange func(ctx context.Context, mine []byte) (theirs []byte, err error)
}

// Timing is the outcome of one of Side's methods.
type Timing struct {
	Elapsed time.Duration
	Method  string // what was timed, for a report
}

// Loop is a timed exchange between two endpoints, which Run makes from C with the calls and flags
// that Post and Poll would use. Payload i leaves from offset i*Size of a region, and arrives at
// RecvOffset+i*Size. The caller fills and checks the regions.
type Loop struct {
	// Bounce has each payload answered by one of the peer's. Otherwise the leader streams them.
	Bounce bool
	// Sends uses Send and Recv. Otherwise a bounce uses WriteImm, and a stream delivered writes.
	Sends bool
	Leads bool // on exactly one side
	// YieldAfter is how many empty polls in a row it takes to offer the core to another thread,
	// which may be the peer's.
	YieldAfter int

	Size, Count, RecvOffset int
	Window                  int // sends or writes in flight
}

// Receives is how many receives a stream keeps posted, so that the sender seldom finds none.
func (l Loop) Receives() int { return 2 * l.Window }
