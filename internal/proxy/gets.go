package proxy

import (
	"fmt"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/staging"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// get is what remains of a get.
type get struct {
	from, length uint64
	to           Place  // if the destination is in an area
	data         []byte // the destination, unless it is device memory
	packed       bool
}

func (e *Engine) newGet(p *peer, from, length uint64, to Place, data []byte) get {
	p.counters.get(1, length)
	a := &e.areas[to.Area]
	if a.bytes != nil {
		data = a.bytes[to.Offset:][:length]
	}
	return get{from, length, to, data, length <= uint64(e.sizes.Pack) && !a.device}
}

// admitGet admits as much as fits. r, if not nil, counts the parts.
func (e *Engine) admitGet(p *peer, t *get, r *release) bool {
	for t.length > 0 {
		var n uint64
		if t.packed {
			n = e.ask(p, t, r)
		} else {
			n = e.cutGet(p, t, r)
		}
		if n == 0 {
			return false
		}
		t.from, t.to.Offset, t.length = t.from+n, t.to.Offset+n, t.length-n
		if t.data != nil {
			t.data = t.data[n:]
		}
	}
	return true
}

// ask packs a request for the next part of a short get, and returns its length.
func (e *Engine) ask(p *peer, t *get, r *release) uint64 {
	n := fit(t.from, t.length, uint64(e.limits.window)/2)
	if e.credit(p, t.from) < n {
		return 0
	}
	id := channelFor(t.from)
	after := e.order(p, id)
	packer := e.message(p, id, 8, &after)
	if packer == nil {
		return 0
	}
	packer.Record(wire.Get, offsetOf(t.from), n)
	e.expect(p, t.from, t.data[:n], r)
	return n
}

// admitAtomic admits an atomic. Its old value goes to dst, unless that is nil.
func (e *Engine) admitAtomic(p *peer, word uint64, op amo.Op, dst []byte, r *release) bool {
	if e.credit(p, word) < uint64(len(dst)) {
		return false
	}
	id := channelFor(word)
	after := e.order(p, id)
	packer := e.message(p, id, 24, &after)
	if packer == nil {
		return false
	}
	if packer.Atomic(offsetOf(word), op, dst != nil); dst != nil {
		e.expect(p, word, dst, r)
	}
	p.counters.Atomics++
	return true
}

// lends reports whether a peer must copy bytes at that address out of its GPU, and write them here.
func (e *Engine) lends(p *peer, from uint64) bool {
	return onDevice(from) && p.near == nil && !e.routes[p.rank].direct()
}

// bounces reports whether a get passes through a buffer here.
func (e *Engine) bounces(p *peer, from uint64, to Place) bool {
	a := &e.areas[to.Area]
	switch {
	case p.near == nil:
		return a.region == nil || e.lends(p, from)
	case a.device:
		return onDevice(from) && p.near.SameGPU // a copy within one GPU would need a free SM
	}
	return onDevice(from) && a.address == 0
}

// cutGet issues the next piece of a long get, and returns its length.
func (e *Engine) cutGet(p *peer, t *get, r *release) uint64 {
	id, room := readLane, e.limits.transfer
	if onDevice(t.from) || t.data == nil {
		id = borrowLane
	}
	if e.bounces(p, t.from, t.to) {
		room = min(room, uint64(e.sizes.Slot))
	}
	it := e.newPiece(p, id, t.from, fit(t.from, t.length, room))
	if it == nil {
		return 0
	}
	if it.local, it.release = t.to, r.hold(); t.data != nil {
		it.data = t.data[:it.length]
	}
	return it.length
}

// startGet starts a piece, unless it has to wait for a buffer or the fabric.
func (e *Engine) startGet(p *peer, l *lane, it *item) bool {
	if !it.release.wanted() {
		it.written = true
		return true
	}
	if it.pool == nil && e.bounces(p, it.remote, it.local) {
		pool := &e.buffers.read
		if it.lane == borrowLane {
			pool = &e.buffers.borrowed
		}
		if pool.exceeds(l.copied, maxLaneSlots) {
			return false
		}
		buffer, ok := pool.get()
		if !ok {
			e.touch(p)
			return false
		}
		it.pool, it.buffer = pool, buffer
		l.copied++
	}
	switch {
	case p.near != nil:
		e.load(p, it)
	case e.lends(p, it.remote):
		packer := e.reply(p)
		if packer == nil {
			return false
		}
		region, offset := e.registered(it)
		body := append(e.body[:0], offset, it.length)
		if region != e.regions[bufferRegion] {
			body = wire.AppendKey(body, region.Key())
		}
		packer.Record(wire.Lend, offsetOf(it.remote), body...)
		it.busy = true
		p.lends.push(it)
		e.touch(p)
	default:
		return e.transfer(p, it)
	}
	e.posts++
	return true
}

// land takes a piece that has arrived the rest of the way to its destination.
func (e *Engine) land(it *item) {
	switch {
	case it.dropped || !it.release.wanted():
	case it.pool != nil && it.data != nil:
		words.Store(it.data, e.buffered(it))
	case it.pool != nil:
		e.copies.in.give(errand{job: staging.Job{Data: e.buffered(it), Address: e.address(it.local)}, item: it, then: thenRetire})
		return
	case e.areas[it.local.Area].flush:
		e.copies.in.give(errand{job: staging.Job{Flush: true}, item: it, then: thenRetire})
		return
	}
	e.written(it, true)
}

// lend queues a piece of the device heap that a peer has asked for.
func (e *Engine) lend(p *peer, r wire.Record) error {
	l := &p.lanes[serveLane]
	if r.Word(0) >= 1<<32 || r.Word(1) > min(uint64(e.sizes.Slot), e.limits.transfer) || l.issued-l.retired >= maxLaneSlots {
		return fmt.Errorf("it asked for %d bytes at %d, with %d pieces under way", r.Word(1), r.Word(0), l.issued-l.retired)
	}
	it := e.issue(p, serveLane, &counts{})
	it.piece, it.remote, it.local, it.length = true, r.Word(0), Place{DeviceHeap, r.Offset}, r.Word(1)
	if key, ok := r.Key(); ok {
		it.key = new(key)
	}
	e.items.pieces[serveLane]++
	return nil
}
