package proxy

import (
	"context"
	"errors"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// eagerPuts is how many puts in a row are sent at once. Later ones are packed.
const eagerPuts = 2

// Put is a host caller's put, whose rank and ranges have been checked.
type Put struct {
	Rank int
	To   uint64 // a heap offset, with ring.DeviceBit for the device heap

	Data         []byte // the source, unless InHeap
	InHeap       bool
	From, Length uint64
	Blocking     bool // return only when a source in the heaps may change

	Signal      bool
	Add         bool
	Word, Value uint64
}

// Put queues a put. It waits while there is no room, and a source outside the heaps is copied.
func (e *Engine) Put(c *Put) error {
	t := put{to: c.To, length: c.Length, from: c.From, inHeap: c.InHeap}
	if !c.InHeap {
		t.data, t.length = c.Data, uint64(len(c.Data))
		offset := uint64(uintptr(unsafe.Pointer(unsafe.SliceData(c.Data))) - uintptr(unsafe.Pointer(&e.cfg.HostHeap.Bytes[0])))
		t.from, t.inHeap = offset, offset < e.heapSize[0]
	}
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	p := e.peer(c.Rank)
	if p.gone != nil {
		return p.gone
	}
	if e.kernels.dropping { // this put might pass what was dropped
		return e.report()
	}
	s := signal{word: c.Word, value: c.Value, add: c.Add, after: e.plan(&t)}
	var r *release
	if t.inHeap && c.Blocking {
		r = e.newRelease()
	}
	queued := !c.Signal
	admit := func() bool {
		if p.gone != nil && (t.length > 0 || t.flush || !queued || p.lostPuts) {
			return false
		}
		if !e.admitPut(p, &t, r) {
			return false
		}
		queued = queued || e.admitSignal(p, s)
		return queued && (r == nil || r.pending == 0)
	}
	if !admit() {
		if err := e.finishPut(p, admit); err != nil {
			return err
		}
	}
	if r != nil {
		e.releases = append(e.releases, r)
	}
	if e.burst++; e.burst <= eagerPuts {
		e.flush()
	} else if !t.packed || p.lanes[channelFor(c.To)].backlog() > 1 {
		e.step()
	}
	return nil
}

func (e *Engine) newRelease() *release {
	if last := len(e.releases) - 1; last >= 0 {
		r := e.releases[last]
		e.releases = e.releases[:last]
		return r
	}
	return new(release)
}

// finishPut is the waiting part of Put. Only its own peer's loss ends it, so that the others can
// still be reached.
func (e *Engine) finishPut(p *peer, admit func() bool) error {
	err := e.await(context.Background(), func() (bool, error) {
		if admit() {
			return true, nil
		}
		return false, p.gone
	})
	if err != nil {
		return e.waitError(err, "put", p)
	}
	return nil
}

// catchUp admits what kernels have written to the ring so far.
func (e *Engine) catchUp(ctx context.Context) error {
	r := e.kernels.ring
	if r == nil {
		return nil
	}
	end := r.End()
	return e.await(ctx, func() (bool, error) {
		if int64(r.Tail()-end) >= 0 {
			return true, nil
		}
		return e.hopeless()
	})
}

// hopeless ends a wait for this PE's own operations. A refused call leaves the others to finish.
func (e *Engine) hopeless() (bool, error) {
	if err := e.failures.sticky; err != nil && (errors.Is(err, errs.ErrPeerLost) || errors.Is(err, errs.ErrTimeout)) {
		return e.interrupted()
	}
	return false, nil
}

// Fence orders, for each peer, earlier puts and signals ahead of later ones.
func (e *Engine) Fence() error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	err := e.catchUp(context.Background())
	if e.fences++; err == nil && e.kernels.dropping {
		err = e.report()
	}
	if err != nil {
		return e.waitError(err, "fence", e.laggard())
	}
	return nil
}

// Quiet waits until every earlier operation has been applied, and reports the sticky error.
func (e *Engine) Quiet(ctx context.Context) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	if err := e.quiet(ctx); err != nil {
		return e.waitError(err, "quiet", e.laggard())
	}
	return nil
}

func (e *Engine) quiet(ctx context.Context) error {
	e.burst = 0
	if err := e.catchUp(ctx); err != nil {
		return err
	}
	q := &e.quiets
	q.wanted = true
	generation := q.open
	e.settle()
	err := e.await(ctx, func() (bool, error) {
		if q.done > generation {
			return true, nil
		}
		return e.hopeless()
	})
	if err == nil {
		e.noticeFault()
		_, err = e.interrupted()
	}
	return err
}
