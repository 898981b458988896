package device

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// offers is the host's side of a series of kernels in one context, each of which can be withdrawn. There is one at
// a time. kernels/work.cu in package cudrv has the protocol.
type offers struct {
	memory *Memory
	stream KernelStream
	policy idle.Policy

	state   uint64 // the address of its words in device memory
	replyAt uint64 // and of reply
	reply   *atomic.Uint64
	ticket  uint64 // the latest
	open    bool   // that kernel has been neither waited for nor withdrawn

	// Launches have a goroutine of their own, since the driver may block one until a kernel of the program ends.
	launches chan Work // nil until the first
	parked   atomic.Bool
	ticker   *time.Timer
	err      atomic.Pointer[error] // why the latest kernel will never reply
}

// queryPeriod is how often the driver is asked about a kernel that has yet to reply.
const queryPeriod = 10 * time.Millisecond

func newOffers(m *Memory, stream KernelStream, policy idle.Policy) (*offers, error) {
	pinned, err := m.Map(4096)
	if err != nil {
		return nil, err
	}
	state, err := m.Alloc(cudrv.OfferStateSize)
	if err != nil {
		return nil, err
	}
	o := &offers{memory: m, stream: stream, policy: policy, state: state, replyAt: pinned.Address, reply: (*atomic.Uint64)(unsafe.Pointer(&pinned.Bytes[0]))}
	o.ticket = rand.Uint64N(1<<60) * cudrv.TicketStep // so that whatever the state holds is no ticket
	o.reply.Store(o.ticket + cudrv.Declined)
	return o, nil
}

// setUp is an op that must be done before any kernel of several blocks is offered.
func (o *offers) setUp() op {
	return op{kind: opStore, to: o.state + cudrv.BlockCountsAt, n: 8, withinGPU: true}
}

func (o *offers) replied() bool { return o.reply.Load() > o.ticket }

func (o *offers) done() bool { return o.reply.Load() == o.ticket+cudrv.Done }

func (o *offers) failure() error {
	if err := o.err.Load(); err != nil {
		return *err
	}
	return nil
}

// ready reports whether offer may be called. o may be nil.
func (o *offers) ready() bool { return o != nil && !o.open && o.replied() }

// offer launches a kernel, and reports whether it has done its work within patience. If not, the caller must
// withdraw it.
func (o *offers) offer(ctx context.Context, w *Work, patience time.Duration) bool {
	if o.launches == nil {
		o.launches, o.ticker = make(chan Work, 1), time.NewTimer(queryPeriod)
		o.parked.Store(true)
		o.memory.working.Go(o.launch)
	}
	o.ticket += cudrv.TicketStep
	w.State, w.Reply, w.Ticket = o.state, o.replyAt, o.ticket
	parked := o.parked.Load()
	o.launches <- *w
	if parked {
		runtime.Gosched() // launches on this thread, sooner than another would wake
	}
	start := idle.Now()
	_ = waiter{policy: o.policy}.until(ctx, func() bool { return o.replied() || idle.Now()-start >= patience }, o.failure)
	o.open = !o.done()
	return !o.open
}

// launch launches the kernels, until the memory is closed or one will never reply.
func (o *offers) launch() {
	for w := new(Work); o.next(w); {
		if err := o.stream.Offer(w); err != nil {
			o.err.Store(new(err))
			return
		}
	}
}

// next waits for the work that follows w, and puts it there. It returns false if none will come. Meanwhile it looks
// out for a failure of the GPU, so that nobody who waits for w's kernel has to enter the driver.
func (o *offers) next(w *Work) bool {
	for start := idle.Now(); len(o.launches) == 0 && idle.Now()-start < o.policy.Spin; {
		idle.Relax()
	}
	o.parked.Store(len(o.launches) == 0)
	defer o.parked.Store(false)
	for {
		var ticks <-chan time.Time
		if o.reply.Load() <= w.Ticket {
			o.ticker.Reset(queryPeriod)
			ticks = o.ticker.C
		}
		select {
		case *w = <-o.launches:
			return true
		case <-o.memory.life.Done():
			return false
		case <-ticks:
		}
		if _, err := o.stream.Query(); err != nil {
			o.err.Store(new(err))
			return false
		}
	}
}
