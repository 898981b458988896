// Package reorder is an in-process transport for tests. It does everything that package transport
// allows and that TCP never does: operations and their completions overtake each other, a write
// lands in shuffled fragments, sources are read late, and completions come before the data.
//
// It starts no goroutines. Traffic to an endpoint advances inside that endpoint's Poll.
package reorder

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// LargeWrite is the length from which Options.LargeWriteDelay applies.
const LargeWrite = 4 << 10

// Options say how badly a Network behaves. With none, it is prompt and keeps order.
type Options struct {
	Seed            uint64        // fixes the random choices, though not the timing
	MaxDelay        time.Duration // each operation, and then its completion, waits up to this long
	LargeWriteDelay time.Duration // added to every write of LargeWrite bytes or more
	MaxTransfer     uint64        // the longest write or read; zero means no limit
	MaxSend         uint64        // the longest send; zero means no limit
	RefuseRate      float64       // the chance that Post stops short at any one operation
	GPU             GPU           // makes the endpoints NICs with GPUDirect; nil for none
}

// Network joins the endpoints opened on it. It is safe for concurrent use.
type Network struct {
	id      uint64
	opt     Options
	info    transport.Info
	shuffle bool
	epoch   time.Time

	mu        sync.Mutex // guards what follows, and every endpoint
	rng       *rand.Rand
	endpoints []*endpoint
	opened    int
	sequence  uint64
	free      []*flight
}

// New returns a network with no endpoints.
func New(opt Options) *Network {
	return &Network{
		id:  rand.Uint64(),
		opt: opt,
		info: transport.Info{
			Transport:   "reorder",
			Provider:    "reorder",
			Device:      "memory",
			MaxTransfer: cmp.Or(opt.MaxTransfer, math.MaxInt64),
			MaxSend:     cmp.Or(opt.MaxSend, math.MaxInt64),
			RecvDepth:   recvDepth,
			Software:    opt.GPU == nil,
		},
		shuffle: opt.MaxDelay > 0 || opt.LargeWriteDelay > 0,
		epoch:   time.Now(),
		rng:     rand.New(rand.NewPCG(opt.Seed, 0)),
	}
}

// Open adds an endpoint. Hold, Resume and Fail number endpoints from zero in order of opening.
func (n *Network) Open() transport.Endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opened++
	return n.endpoint(n.opened - 1)
}

// Hold keeps all operations to endpoint i waiting, those under way included, until Resume.
func (n *Network) Hold(i int) { n.setHeld(i, true) }

// Resume lets through what Hold kept waiting.
func (n *Network) Resume(i int) { n.setHeld(i, false) }

// Fail ends all present and future operations to endpoint i with an error that matches
// errs.ErrPeerLost. Those already reported as complete are lost silently.
func (n *Network) Fail(i int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endpoint(i).cutOff(fmt.Errorf("%w: the link to endpoint %d failed", errs.ErrPeerLost, i))
}

func (n *Network) setHeld(i int, held bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e := n.endpoint(i)
	e.held = held
	e.updateBusy()
}

// endpoint makes endpoints on demand, so that a test may set one up before it is opened.
func (n *Network) endpoint(i int) *endpoint {
	for len(n.endpoints) <= i {
		e := &endpoint{net: n, index: len(n.endpoints), links: map[*endpoint]*link{}, exposed: map[uint64]*memory{}}
		e.regions.Deregister = e.deregister
		n.endpoints = append(n.endpoints, e)
	}
	return n.endpoints[i]
}

// now stands still on a prompt network, which leaves events in order of scheduling.
func (n *Network) now() time.Duration {
	if !n.shuffle {
		return 0
	}
	return time.Since(n.epoch)
}

// schedule queues f for after the given wait plus a random share of jitter.
func (n *Network) schedule(q *queue, f *flight, wait, jitter time.Duration) {
	if jitter > 0 {
		wait += time.Duration(n.rng.Int64N(int64(jitter)))
	}
	n.sequence++
	q.push(event{due: n.now() + wait, sequence: n.sequence, flight: f})
}

// take removes the oldest flight from a list, or any one if the network shuffles.
func (n *Network) take(list *[]*flight) *flight {
	s, i := *list, 0
	if n.shuffle {
		i = n.rng.IntN(len(s))
	}
	f := s[i]
	*list = append(s[:i], s[i+1:]...)
	return f
}
