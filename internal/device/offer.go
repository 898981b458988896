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
	run     run

	// Launches have a goroutine of their own, since the driver may block one until a kernel of the program ends.
	launches chan Work // nil until the first
	parked   atomic.Bool
	ticker   *time.Timer
	err      atomic.Pointer[error] // why the latest kernel will never reply
}

// run is a series of short pieces of work in quick succession, which one lingering kernel takes from a mailbox.
type run struct {
	allowed   bool         // only in the program's context: a private kernel is the last resort, and must need the least room
	kind      cudrv.Kernel // of the latest piece
	mailbox   *Work
	mailboxAt uint64
	lingering bool          // the latest kernel, if it has done its work, will reply to the next ticket
	left      int           // how many more pieces it may take
	lastDone  time.Duration // when the latest piece was done
	lastCount uint64        // allOffers at that piece
}

// runGap is the longest pause within a run. A kernel lingers for a little longer.
var runGap = 8 * time.Microsecond

// runLength bounds how long one kernel delays the program's cudaFree or cudaDeviceSynchronize.
const runLength = 64

// allOffers counts the offers of all queues. They share a stream, so another queue's offer ends a run.
var allOffers atomic.Uint64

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
	const mailboxOffset = 128 // a cache line that the kernel does not write
	o.run = run{mailbox: (*Work)(unsafe.Pointer(&pinned.Bytes[mailboxOffset])), mailboxAt: pinned.Address + mailboxOffset}
	return o, nil
}

// setUp is an op that must be done before any kernel of several blocks is offered.
func (o *offers) setUp() op {
	return op{kind: opStore, to: o.state + cudrv.BlockCountsAt, n: 8, withinGPU: true}
}

func (o *offers) replied() bool { return o.reply.Load() > o.ticket }

// done also holds once a lingering kernel has declined the next ticket.
func (o *offers) done() bool { return o.reply.Load() >= o.ticket+cudrv.Done }

func (o *offers) failure() error {
	if err := o.err.Load(); err != nil {
		return *err
	}
	return nil
}

// ready reports whether offer may be called. o may be nil.
func (o *offers) ready() bool { return o != nil && !o.open && o.replied() }

// offer gives a kernel the work, and reports whether it has done it within patience. If not, the caller must
// withdraw it.
func (o *offers) offer(ctx context.Context, w *Work, patience time.Duration) bool {
	r, start, count := &o.run, idle.Now(), allOffers.Add(1)
	inRun := r.allowed && w.IsShort() && w.Kernel == r.kind && start-r.lastDone < runGap && count == r.lastCount+1
	if r.lingering && inRun {
		r.left--
		o.address(w, r.left > 0)
		w.Post(r.mailbox)
	} else {
		o.dismiss()
		r.left = runLength
		o.address(w, inRun)
		o.handToLauncher(w)
	}
	_ = waiter{policy: o.policy}.until(ctx, func() bool { return o.poll() || idle.Now()-start >= patience }, o.failure)
	o.open = !o.done()
	r.kind, r.lastDone, r.lastCount = w.Kernel, idle.Now(), count
	if o.open {
		r.lastCount-- // which ends the run
	}
	return !o.open
}

// poll reports whether the work on offer is done. That offer must not have been withdrawn. So if it has been
// declined, a lingering kernel has ended without it, and poll launches another with the mailbox's work.
func (o *offers) poll() bool {
	if o.replied() && !o.done() {
		w := *o.run.mailbox
		o.address(&w, false)
		o.handToLauncher(&w)
	}
	return o.done()
}

// dismiss ends the lingering of the latest kernel, and passes over the ticket that this kernel then declines.
func (o *offers) dismiss() {
	if o.run.lingering {
		o.ticket += cudrv.TicketStep
		atomic.StoreUint64(&o.run.mailbox.Ticket, o.ticket+1)
	}
}

// address gives the work a new ticket, and the words of its protocol.
func (o *offers) address(w *Work, linger bool) {
	o.ticket += cudrv.TicketStep
	w.State, w.Reply, w.Ticket, w.Mailbox = o.state, o.replyAt, o.ticket, 0
	o.run.lingering = linger
	if linger {
		w.Mailbox = o.run.mailboxAt
	}
}

func (o *offers) handToLauncher(w *Work) {
	if o.launches == nil {
		o.launches, o.ticker = make(chan Work, 1), time.NewTimer(queryPeriod)
		o.parked.Store(true)
		o.memory.working.Go(o.launch)
	}
	parked := o.parked.Load()
	o.launches <- *w
	if parked {
		runtime.Gosched() // launches on this thread, sooner than another would wake
	}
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
	for mayLinger := w.Mailbox != 0; ; {
		var ticks <-chan time.Time
		if mayLinger || o.reply.Load() <= w.Ticket {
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
		ended, err := o.stream.Query()
		if err != nil {
			o.err.Store(new(err))
			return false
		}
		mayLinger = mayLinger && !ended
	}
}
