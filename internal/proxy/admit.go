package proxy

import (
	"github.com/warprail/warprail/internal/ring"
	"github.com/warprail/warprail/internal/wire"
)

// This file turns checked operations into items. Each admit function returns false when a lane or
// a pool is full, and is called again with the same operation after a step.

// order returns what a new item in a lane must follow because of fences. Whoever issues the first
// item after a fence also marks the fence in the lane's own channel.
func (e *Engine) order(p *peer, id laneID) counts {
	if p.fences != e.fences {
		p.fences = e.fences
		for i := range p.lanes {
			p.floor[i] = p.lanes[i].issued
		}
	}
	after := p.floor
	if id < writeLane {
		after[id] = 0
	}
	return after
}

// message readies a channel's packer for a record with a body of that length, in a message that
// follows after. It returns nil if there is no room.
func (e *Engine) message(p *peer, id laneID, body int, after *counts) *wire.Packer {
	l := &p.lanes[id]
	if l.packer.Room() < body+wire.RecordSize || !p.covers(&l.tail.after, after) {
		it := e.newMessage(p, id, after)
		if it == nil {
			return nil
		}
		e.track(it)
	}
	if l.fences != e.fences {
		l.fences = e.fences
		l.packer.Record(wire.Fence, 0)
	}
	return &l.packer
}

func (e *Engine) newMessage(p *peer, id laneID, after *counts) *item {
	l, pool := &p.lanes[id], &e.buffers.messages[id]
	if l.messages >= maxLaneMessages {
		return nil
	}
	buffer, ok := pool.get()
	if !ok {
		return nil
	}
	it := e.issue(p, id, after)
	it.pool, it.buffer = pool, buffer
	l.messages++
	l.open = true
	l.packer.Reset(e.buffers.bytes(buffer, min(pool.size, e.limits.message))[wire.HeaderSize:])
	return it
}

func (e *Engine) admitValue(p *peer, to, value, size uint64) bool {
	id := channelFor(to)
	after := e.order(p, id)
	packer := e.message(p, id, 16, &after)
	return packer != nil && packer.Value(offsetOf(to), value, size)
}

// put is what remains of a put. Its source is data, or with inHeap the address from.
type put struct {
	to, length uint64
	data       []byte
	from       uint64
	inHeap     bool
	packed     bool
	flush      bool // pieces went by GPUDirect, and their flush has yet to be admitted
}

// plan chooses how a put travels, and returns the lanes that a signal for it must follow.
func (e *Engine) plan(t *put) (after uint64) {
	fromDevice := t.inHeap && onDevice(t.from)
	if t.packed = t.length <= packLimit && !fromDevice; t.packed && t.inHeap {
		t.data, t.inHeap = e.cfg.HostHeap.Bytes[t.from:][:t.length], false
	}
	switch {
	case t.length == 0:
		return 0
	case onDevice(t.to):
		return ring.AfterToDevice
	case t.packed:
		return ring.AfterValues
	case fromDevice:
		return ring.AfterDeviceToHost
	}
	return ring.AfterHostToHost
}

// admitPut admits as much as fits. r, if not nil, counts the pieces that read the heaps.
func (e *Engine) admitPut(p *peer, t *put, r *release) bool {
	for t.length > 0 {
		var n uint64
		if t.packed {
			n = e.pack(p, t)
		} else {
			n = e.cut(p, t, r)
		}
		if n == 0 {
			return false
		}
		t.to, t.from, t.length = t.to+n, t.from+n, t.length-n
		if !t.inHeap {
			t.data = t.data[n:]
		}
	}
	if t.flush {
		after := e.order(p, deviceLane)
		after[directLane] = p.lanes[directLane].issued
		packer := e.message(p, deviceLane, 0, &after)
		if packer == nil {
			return false
		}
		packer.Record(wire.Flush, 0)
		t.flush = false
	}
	return true
}

// staged reports whether a source must be copied out of the device heap before the NIC can read it.
func (e *Engine) staged(inHeap bool, from uint64) bool {
	return inHeap && onDevice(from) && e.regions[deviceRegion] == nil
}

// fit is how much of a put goes into room bytes, ending on a word so that none is split.
func (t *put) fit(room uint64) uint64 { return min(t.length, room&^7-t.to%8) }

func (e *Engine) pack(p *peer, t *put) uint64 {
	id := channelFor(t.to)
	after := e.order(p, id)
	packer := e.message(p, id, 16, &after)
	if packer == nil {
		return 0
	}
	n := t.fit(uint64(packer.Room()))
	packer.Data(offsetOf(t.to), t.data[:n])
	return n
}

// cut issues the next piece of a long put, and returns its length.
func (e *Engine) cut(p *peer, t *put, r *release) uint64 {
	id, copies, room := writeLane, &e.buffers.toHost, min(slotSize, e.limits.transfer)
	route := &e.routes[p.rank]
	switch {
	case onDevice(t.to) && route.direct():
		id, copies = directLane, &e.buffers.toDevice
	case onDevice(t.to):
		id, copies = deviceLane, &e.buffers.toDevice
	case t.inHeap && onDevice(t.from):
		id = stagedLane
	}
	if t.inHeap && id != deviceLane && !e.staged(t.inHeap, t.from) { // it passes through no buffer
		room = e.limits.transfer
	}
	l := &p.lanes[id]
	if l.issued-l.retired >= maxLaneItems || e.items.pieces[id] >= maxPieces {
		return 0
	}
	if !t.inHeap && (len(copies.free) == 0 || l.copied >= maxLaneSlots) {
		return 0
	}
	after := e.order(p, id)
	it := e.issue(p, id, &after)
	it.piece, it.to, it.from, it.inHeap, it.length = true, t.to, t.from, t.inHeap, t.fit(room)
	it.ordered, l.fences = l.fences != e.fences, e.fences
	e.items.pieces[id]++
	t.flush = id == directLane && route.flush
	e.track(it)
	if !t.inHeap {
		it.pool = copies
		it.buffer, _ = copies.get()
		l.copied++
		copy(e.buffers.bytes(it.buffer, int(it.length)), t.data)
	} else if it.release = r; r != nil {
		r.pending++
	}
	return it.length
}

// signal is a checked signal. after holds ring's After bits.
type signal struct {
	word, value uint64
	add         bool
	after       uint64
}

func (e *Engine) admitSignal(p *peer, s signal) bool {
	id := channelFor(s.word)
	e.order(p, id)
	after := p.floor
	follow := func(bits uint64, lane laneID) {
		if s.after&bits != 0 {
			after[lane] = p.lanes[lane].issued
		}
	}
	follow(ring.AfterValues|ring.AfterHostToHost, hostLane)
	follow(ring.AfterHostToHost, writeLane)
	follow(ring.AfterToDevice, deviceLane)
	follow(ring.AfterToDevice, directLane)
	follow(ring.AfterDeviceToHost, stagedLane)

	// A host signal that waits for a GPU copy steps aside, and takes later ones to its word with it.
	if id == hostLane {
		if p.lanes[lateLane].head == nil {
			p.late = 0
		}
		bit := uint64(1) << (s.word * 0x9e3779b97f4a7c15 >> 58)
		copying := s.after&ring.AfterToDevice != 0 && (p.lanes[deviceLane].head != nil || p.lanes[directLane].head != nil) ||
			s.after&ring.AfterDeviceToHost != 0 && p.lanes[stagedLane].head != nil
		if copying || p.late&bit != 0 {
			id, after[hostLane] = lateLane, p.lanes[hostLane].issued
			p.late |= bit
		}
	}
	after[id] = 0
	packer := e.message(p, id, 8, &after)
	if packer == nil {
		return false
	}
	kind := wire.Set
	if s.add {
		kind = wire.Add
	}
	packer.Record(kind, offsetOf(s.word), s.value)
	return true
}

// release counts the pieces of a blocking put that have yet to read their source. The put itself
// holds one count while it is being admitted.
type release struct {
	pending int
	kernel  bool
	ticket  uint64
}

func (e *Engine) sourceRead(it *item) {
	if it.release != nil {
		e.unhold(it.release)
		it.release = nil
	}
}

func (e *Engine) unhold(r *release) {
	if r.pending--; r.pending == 0 && r.kernel {
		e.kernels.ring.Release(r.ticket)
	}
}
