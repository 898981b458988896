// Package fabric implements transport.Endpoint on libfabric, which it loads at first use.
// Every provider takes the same code path, steered by the mode bits that it reports.
package fabric

import (
	"context"
	"net/netip"
	"time"
)

// LibraryEnv names the environment variable that gives the path of libfabric.so.1.
const LibraryEnv = "WARPRAIL_LIBFABRIC"

// Providers lists the names that Open accepts.
func Providers() []string { return []string{"tcp", "shm", "verbs", "efa", "efa-direct"} }

// Config says what to open.
type Config struct {
	// Provider is one of Providers.
	Provider string
	// Address is the local IP that tcp binds, loopback if zero. Other providers prefer the NIC that has it.
	Address netip.Addr
	// Device is the NIC to open, by the name that Devices gives it; empty takes the first. For tcp it
	// is an interface, which is bound at Address if it has that, and otherwise at an address of its own.
	Device string
}

// Side is one of the two parties to a baseline: a loop in C on a bare endpoint of its own. Both
// call the same method with the same arguments, each on its own goroutine or process. Each
// method warms up first, verifies the data, and gives both sides the initiator's timing.
type Side struct {
	Config Config
	// Initiator is set on exactly one side, the one that writes.
	Initiator bool
	// Exchange gives the other side these bytes and returns the other side's. It is called several
	// times in a run, never while the clock runs.
	Exchange func(ctx context.Context, mine []byte) (theirs []byte, err error)
}

// Timing is the outcome of a baseline.
type Timing struct {
	Size, Count int
	Elapsed     time.Duration
	Method      string // what was timed, for a report
}

// Rate is operations a second.
func (t Timing) Rate() float64 { return float64(t.Count) / t.Elapsed.Seconds() }

// Bandwidth is bytes a second.
func (t Timing) Bandwidth() float64 { return t.Rate() * float64(t.Size) }

// Each is the mean time of one operation or round trip.
func (t Timing) Each() time.Duration { return t.Elapsed / time.Duration(t.Count) }

// Loop is a timed exchange between two endpoints, which Run makes from C with the calls and flags
// that Post and Poll would use. Payload i leaves from offset i*Size of a region, and arrives at
// Inbox+i*Size. The caller fills and checks the regions.
type Loop struct {
	// Bounce has each payload answered by one of the peer's. Otherwise the leader streams them.
	Bounce bool
	// Sends uses Send and Recv. Otherwise a bounce uses WriteImm, and a stream delivered writes.
	Sends bool
	Leads bool // on exactly one side
	// Patience is how many empty polls in a row it takes to offer the core to another thread,
	// which may be the peer's.
	Patience int

	Size, Count, Inbox int
	Window             int // sends or writes in flight
}

// Receives is how many receives a stream keeps posted, so that the sender seldom finds none.
func (l Loop) Receives() int { return 2 * l.Window }
