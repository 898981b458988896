package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// Get is what remains to be admitted of a checked get. Its destination is To if that is in a region, and
// otherwise Data.
type Get struct {
	From, Length uint64
	To           Ref
	Data         []byte
	OneOfMany    bool // as an element of a strided get is

	route  *route
	short  bool // it may go as records
	packed bool // it does
}

// Plan looks up the get's route.
func (t *Get) Plan(p *Peer) {
	p.Counters.AddGets(1, t.Length)
	destination := &p.layer.Regions.all[t.To.Region]
	if destination.Bytes != nil {
		t.Data = destination.Bytes[t.To.Offset:][:t.Length]
	}
	t.route = &p.routes.get[heapOf(t.From)][destination.kind]
	t.short, t.packed = t.route.packs && t.Length <= p.layer.cfg.Sizes.Packed, false
}

// readsAtOnce reports whether a short get had better be an RDMA read, which needs nothing of the target's
// CPU or driver. Many gets at a time are quicker as records, and one that follows records stays behind them.
func (t *Get) readsAtOnce(p *Peer) bool {
	route := t.route
	if t.OneOfMany || route.method != byRead || !p.layer.link.byNIC || p.channelTo(t.From).head != nil {
		return false
	}
	return p.queues[route.queue].length() < maxPeerBounces && (route.bounce == nil || len(route.bounce.free) > route.bounce.reserve)
}

// Packed reports whether an admitted get has gone as records in a message.
func (t *Get) Packed() bool { return t.packed }

// Admit admits as much of a planned get as fits, and reports whether that was all. c counts the parts.
func (t *Get) Admit(p *Peer, c *Completion) bool {
	t.packed = t.packed || t.short && !t.readsAtOnce(p) // anew for each element of a strided get
	for t.Length > 0 {
		var n uint64
		if t.packed {
			n = t.pack(p, c)
		} else {
			n = t.cut(&p.queues[t.route.queue], c)
		}
		if n == 0 {
			return false
		}
		t.From, t.To.Offset, t.Length = t.From+n, t.To.Offset+n, t.Length-n
		if t.Data != nil {
			t.Data = t.Data[n:]
		}
	}
	return true
}

// pack appends a record for the next part of a short get to a message, and returns the part's length.
func (t *Get) pack(p *Peer, c *Completion) uint64 {
	n := fit(t.From, t.Length, uint64(p.layer.limits.Window)/2)
	if !p.packGet(t.From, t.Data[:n], c) {
		return 0
	}
	return n
}

func (p *Peer) packGet(from uint64, dst []byte, c *Completion) bool {
	reads := &p.reads[heapOf(from)]
	if !reads.hasRoom(p.layer, uint64(len(dst))) {
		return false
	}
	packer := p.channelTo(from).packerFor(8)
	if packer == nil {
		return false
	}
	packer.Record(wire.Get, OffsetOf(from), uint64(len(dst)))
	reads.add(p.layer, dst, c)
	return true
}

// cut issues the next fragment of a long get, and returns its length.
func (t *Get) cut(q *sendQueue, c *Completion) uint64 {
	if r := q.gather(t.route, t.To, t.From, t.Length); r != nil {
		r.notify(c)
		return t.Length
	}
	r := q.newFragment(t.route, t.From, min(fit(t.From, t.Length, t.route.fragment), q.peer.layer.Segments.span(t.To, t.From)))
	if r == nil {
		return 0
	}
	r.local = t.To
	r.notify(c)
	if t.Data != nil {
		r.data = t.Data[:r.length]
	}
	return r.length
}

// AdmitAtomic admits a checked atomic. Its old value goes to dst, unless that is nil.
func (p *Peer) AdmitAtomic(word uint64, op amo.Op, dst []byte, c *Completion) bool {
	reads := &p.reads[heapOf(word)]
	if !reads.hasRoom(p.layer, uint64(len(dst))) {
		return false
	}
	packer := p.channelTo(word).packerFor(wire.MaxAtomicBody)
	if packer == nil {
		return false
	}
	packer.Atomic(OffsetOf(word), op, dst != nil)
	if dst != nil {
		reads.add(p.layer, dst, c)
	}
	p.Counters.Atomics++
	return true
}

// Packed is the length of the records in the open message for an address.
func (p *Peer) Packed(address uint64) int { return p.channelTo(address).packer.Len() }

// takeBounce gives a get's fragment its bounce buffer, if it needs one, or returns false.
func (r *request) takeBounce() bool {
	q, pool := r.queue, r.route.bounce
	if pool == nil || r.pool != nil {
		return true
	}
	buffer, ok := q.peer.takeBuffer(pool, q.bounces, maxPeerBounces)
	if ok {
		r.pool, r.buffer = pool, buffer
		q.bounces++
	}
	return ok
}

// land takes a get's fragment that has arrived the rest of the way to its destination.
func (r *request) land() {
	l := r.layer()
	switch {
	case r.dropped || !r.wanted():
	case r.pool != nil && r.data != nil:
		words.Store(r.data, r.buffered())
	case r.pool != nil:
		r.landOnDevice()
		return
	case l.Regions.all[r.local.Region].Flush:
		l.Copies.ToDevice.submit(copyJob{Job: apply.Job{Flush: true}, request: r, then: thenFinish})
		return
	}
	r.finish(true)
}

// landOnDevice copies a fragment from its bounce buffer to its destination. If some of the gets that it
// has gathered are no longer wanted, it copies the others one by one.
func (r *request) landOnDevice() {
	l := r.layer()
	job := apply.Job{Data: r.buffered(), Address: r.localAddress()}
	base := l.Regions.address(Ref{Region: r.local.Region})
	switch {
	case len(r.localParts) == 0:
	case !slices.ContainsFunc(r.completions, func(c *Completion) bool { return !c.wanted() }):
		job.Address, job.Parts = base, r.localParts
	default:
		data := r.buffered()
		job = apply.Job{}
		for i, part := range r.localParts {
			if r.completions[i].wanted() {
				if job.Data != nil {
					l.Copies.ToDevice.submit(copyJob{Job: job})
				}
				job = apply.Job{Data: data[:part.Length], Address: base + part.Offset}
			}
			data = data[part.Length:]
		}
	}
	l.Copies.ToDevice.submit(copyJob{Job: job, request: r, then: thenFinish})
}
