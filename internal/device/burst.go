package device

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Burst is a list of words for a kernel to store, and the protocol that withdraws it.
type Burst = cudrv.Burst

// replyAt is the offset of the kernel's reply word, in another cache line than the host's offer word.
const replyAt = 128

// Burster has a kernel store bursts of words, and never depends on it: one that does not begin in
// time is withdrawn. It is not safe for concurrent use.
type Burster struct {
	queue        *Queue
	address      uint64 // of offer
	offer, reply *atomic.Uint64
	ticket       uint64 // the latest
	// Launches have a goroutine of their own, since the driver may block one until a kernel ends.
	launches chan Burst
	ended    chan struct{}
	err      atomic.Pointer[error]
}

// NewBurster makes m's one burster, which polls with q's policy and timeout.
// It loads a kernel as PrepareAtomics does.
func (m *Memory) NewBurster(q *Queue) (*Burster, error) {
	if err := m.PrepareAtomics(); err != nil {
		return nil, err
	}
	state, err := m.Map(4096)
	if err != nil {
		return nil, err
	}
	stream, err := m.gpu.BurstStream()
	if err != nil {
		return nil, err
	}
	m.OnFree(stream.Close)
	word := func(at int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&state.Bytes[at])) }
	m.burster = &Burster{
		queue: q, address: state.Address, offer: word(0), reply: word(replyAt),
		launches: make(chan Burst, 1), ended: make(chan struct{}),
	}
	m.burster.reply.Store(cudrv.Declined)
	go m.burster.launch(stream)
	return m.burster, nil
}

func (b *Burster) launch(stream Stream) {
	defer close(b.ended)
	for burst := range b.launches {
		if err := stream.Burst(burst); err != nil {
			b.err.Store(new(err))
		}
	}
}

// close waits until every launch is on the stream, where the wait before the frees covers it.
func (b *Burster) close() {
	close(b.launches)
	<-b.ended
}

// Ready reports whether Store may be called, which it may not until a withdrawn kernel has run.
func (b *Burster) Ready() bool { return b.reply.Load() > b.ticket+cudrv.Begun }

// Err is the driver's refusal of a launch, after which the burster is never ready.
func (b *Burster) Err() error {
	if err := b.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Store offers a burst, whose Offer, Reply and Ticket it sets, and reports whether its words are
// stored and visible. If they are not, as when the kernel does not begin within timeout, none ever is.
// Either way the list is free again, unless there is an error. The kernel keeps no order with work on
// a queue.
func (b *Burster) Store(ctx context.Context, burst Burst, timeout time.Duration) (bool, error) {
	b.ticket += 4
	burst.Offer, burst.Reply, burst.Ticket = b.address, b.address+replyAt, b.ticket
	b.offer.Store(b.ticket)
	b.launches <- burst
	runtime.Gosched() // launches on this thread, sooner than another would wake
	begun := func() bool { return b.reply.Load() > b.ticket }
	backoff := idle.Backoff{Policy: b.queue.policy}
	for start := idle.Now(); !begun() && idle.Now()-start < timeout; idle.Relax() {
		if !backoff.Pause() {
			time.Sleep(idle.Period)
		}
	}
	if !begun() {
		b.offer.Store(0)
		if !begun() {
			return false, nil
		}
	}
	err := b.queue.Await(ctx, b.Ready)
	return b.reply.Load() == b.ticket+cudrv.Stored, err
}
