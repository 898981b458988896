package proxy

import (
	"cmp"
	"context"
	"encoding/binary"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// eagerPuts is how many operations in a row are sent at once. Later ones are packed.
const eagerPuts = 2

// Transfer is a host caller's put or get, whose rank and ranges have been checked.
type Transfer struct {
	Rank     int
	Remote   uint64 // a heap offset, with ring.DeviceBit for the device heap
	Length   uint64
	Data     []byte // the local end, unless Local is in an area
	Local    Place
	Blocking bool // return only when a put's source may change, or a get's data is there

	// More counts further elements of Length bytes, each Stride bytes past the last at the peer and
	// DataStride in Data.
	More               int
	Stride, DataStride uint64
}

// Signal is the update of a word that follows a put.
type Signal struct {
	Word, Value uint64
	Add         bool
}

func (c *Transfer) onDevice() bool { return onDevice(c.Remote) || c.Local.Area > HostHeap }

// next moves on to the following element, if there is one.
func (c *Transfer) next() bool {
	if c.More == 0 {
		return false
	}
	c.More--
	c.Remote += c.Stride
	c.Data = c.Data[c.DataStride:]
	return true
}

// call begins an operation on a peer. detour says that it involves a GPU, and may not be complete
// when it returns. Unless it fails, the caller must unlock the mutex.
func (e *Engine) call(rank int, detour bool) (p *peer, err error) {
	if err := e.enter(); err != nil {
		return nil, err
	}
	e.drainOutbox()
	if p = e.peer(rank); p.near != nil && p.near.Closed() {
		e.depart(p)
	}
	if detour && p.near != nil && p.gone == nil {
		err = e.announce(p)
	}
	if err = cmp.Or(err, p.gone); err == nil && e.kernels.dropping { // this operation might pass what was dropped
		err = e.report()
	}
	if err != nil {
		e.mu.Unlock()
	}
	return p, err
}

// pursue calls done, and drives progress if that returns false. Only the peer's own loss ends it, so
// that the others can still be reached. r, if not nil, is then given back or abandoned.
func (e *Engine) pursue(ctx context.Context, what string, p *peer, r *release, done func() bool) error {
	err := e.await(ctx, what, p, func() (bool, error) {
		if done() {
			return true, nil
		}
		if r != nil && r.pending > 0 && p.near != nil && !p.failed { // it has closed, and the copies go on
			return false, nil
		}
		return false, p.gone
	})
	if err == nil && r != nil && r.status != ring.OK {
		err = p.gone
	}
	switch {
	case err == nil && r != nil:
		e.releases = append(e.releases, r)
	case err != nil && r != nil:
		r.abandoned = true
		fallthrough
	case err != nil:
		return e.waitError(err, what, p)
	}
	return nil
}

// dispatch ends a call that does not wait for its peer. What a mapped PE's host heap can take is
// applied now. detour says that the rest waits for a GPU.
func (e *Engine) dispatch(p *peer, packed bool, remote uint64, detour bool) {
	if e.burst++; e.burst <= eagerPuts {
		e.flush()
	} else if !packed || p.lanes[channelFor(remote)].backlog() > 1 {
		e.step()
	}
	if p.near == nil {
		return
	}
	for !detour && p.ready && e.flush() {
	}
	if e.kernels.ring != nil && (detour || p.lanes[hostLane].head != nil) { // a kernel's quiet may have come while the call waited
		if err := e.announce(p); err != nil && e.failures.stopped == nil {
			e.stick(err, true) // the operation is queued, so the call must not fail
		}
	}
}

// use keeps an area registered while a caller admits an operation on it.
func (e *Engine) use(id Area, n int) { e.areas[id].callers += n }

// Put queues a put, and then the signal unless that is nil. It waits while there is no room, and a
// source outside the areas is copied.
func (e *Engine) Put(c *Transfer, then *Signal) error { return e.put(c, pages{}, then) }

func (e *Engine) put(c *Transfer, list pages, then *Signal) error {
	detour := c.onDevice() || then != nil && onDevice(then.Word)
	p, err := e.call(c.Rank, detour)
	if err != nil {
		return err
	}
	defer e.mu.Unlock()
	t := put{to: c.Remote, length: c.Length, data: c.Data, from: c.Local}
	if len(list.to) > 0 {
		t = list.take(c)
	} else if c.More == 0 {
		t.from = e.locate(c.Data, c.Local, c.Length)
	}
	e.use(t.from.Area, 1)
	defer e.use(t.from.Area, -1)
	s, late := signal{after: e.plan(p, &t)}, p.lanes[lateLane].issued
	p.counters.put(uint64(c.More), c.Length)
	if then != nil {
		s.word, s.value, s.add = then.Word, then.Value, then.Add
	}
	var r *release
	if c.Blocking && (t.from.Area != nowhere || len(list.to) > 0) {
		r = e.newRelease()
	}
	queued := then == nil
	err = e.pursue(context.Background(), "put", p, r, func() bool {
		if p.gone != nil && (t.length > 0 || t.flush || !queued || p.lostPuts) {
			return false
		}
		for e.admitPut(p, &t, r) {
			switch {
			case len(list.to) > 0:
				t = list.take(c)
				s.after |= e.plan(p, &t)
			case c.next():
				t.to, t.length, t.data = c.Remote, c.Length, c.Data
			default:
				queued = queued || e.admitSignal(p, s)
				return queued && (r == nil || r.pending == 0)
			}
		}
		return false
	})
	if err == nil {
		e.dispatch(p, t.packed, c.Remote, detour || p.lanes[lateLane].issued != late && p.lanes[lateLane].head != nil)
	}
	return err
}

// Get queues a get. It keeps c.Data until that is filled, or until a blocking get has returned.
func (e *Engine) Get(ctx context.Context, c *Transfer) error {
	p, err := e.call(c.Rank, c.onDevice() && !c.Blocking)
	if err != nil {
		return err
	}
	defer e.mu.Unlock()
	if !c.Blocking {
		return e.get(ctx, p, c, nil)
	}
	return e.get(ctx, p, c, e.newRelease())
}

func (e *Engine) get(ctx context.Context, p *peer, c *Transfer, r *release) error {
	to := c.Local
	if c.More == 0 {
		to = e.locate(c.Data, c.Local, c.Length)
	}
	e.use(to.Area, 1)
	defer e.use(to.Area, -1)
	t := e.newGet(p, c.Remote, c.Length, to, c.Data)
	p.counters.get(uint64(c.More), c.Length)
	err := e.pursue(ctx, "get", p, r, func() bool {
		for ; (p.gone == nil || t.length == 0) && e.admitGet(p, &t, r); t.from, t.length, t.data = c.Remote, c.Length, c.Data {
			if !c.next() {
				return r == nil || r.pending == 0
			}
		}
		return false
	})
	if err != nil || r != nil {
		e.burst = 0
		return err
	}
	e.dispatch(p, t.packed, c.Remote, c.onDevice())
	return nil
}

// GetWord is a blocking get of up to 8 bytes, which come in the low end of the result.
func (e *Engine) GetWord(ctx context.Context, rank int, remote, length uint64) (uint64, error) {
	p, err := e.call(rank, false)
	if err != nil {
		return 0, err
	}
	defer e.mu.Unlock()
	r := e.newRelease()
	if err := e.get(ctx, p, &Transfer{Remote: remote, Length: length, Data: r.word[:]}, r); err != nil {
		return 0, err
	}
	return binary.LittleEndian.Uint64(r.word[:]), nil
}

// Atomic queues an atomic. With fetch, it waits for the old value, which comes in the low end of the result.
func (e *Engine) Atomic(ctx context.Context, rank int, word uint64, op amo.Op, fetch bool) (uint64, error) {
	p, err := e.call(rank, onDevice(word) && !fetch)
	if err != nil {
		return 0, err
	}
	defer e.mu.Unlock()
	var r *release
	var dst []byte
	if fetch {
		r = e.newRelease()
		dst, e.burst = r.word[:op.Kind.Size()], 0
	}
	queued := false
	err = e.pursue(ctx, "atomic", p, r, func() bool {
		queued = queued || p.gone == nil && e.admitAtomic(p, word, op, dst, r)
		return queued && (r == nil || r.pending == 0)
	})
	if err != nil {
		return 0, err
	}
	if fetch {
		return binary.LittleEndian.Uint64(r.word[:]), nil
	}
	e.dispatch(p, true, word, onDevice(word))
	return 0, nil
}
