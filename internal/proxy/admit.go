package proxy

import (
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport/stall"
)

// This file turns checked operations into items. Each admit function returns false when a lane or
// a pool is full, and is called again with the same operation after a step.

// order returns what a new item in a lane must follow because of fences. Whoever issues the first
// item after a fence also marks the fence in the lane's own channel.
func (e *Engine) order(p *peer, id laneID) counts {
	if p.fences != e.fences {
		p.fences = e.fences
		p.floor = p.issued()
	}
	after := p.floor
	if id < writeLane {
		after[id] = 0
	}
	return after
}

// issued counts the puts, signals and atomics that have been queued for the peer.
func (p *peer) issued() (all counts) {
	for id := range all {
		all[id] = p.lanes[id].issued
	}
	all[answerLane] = 0
	return all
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
	if pool.exceeds(l.messages, maxLaneMessages) {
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
	if packer == nil || packValues(packer, to, [][2]uint64{{to, value}}, size, offsetOf(to)) == 0 {
		return false
	}
	p.counters.put(1, size)
	return true
}

// packValues packs a run of commands like the first, which stores at that address, up to the offset last.
func packValues(packer *wire.Packer, to uint64, pairs [][2]uint64, size, last uint64) int {
	key := pairs[0][0]&^ring.Marks - offsetOf(to)
	if onDevice(to) {
		return packer.Values(pairs, ring.Marks, key, size, last)
	}
	return packer.HostValues(pairs, ring.Marks, key, size, last)
}

// put is what remains of a put. Its source is from if that is in an area, and otherwise data.
type put struct {
	to, length uint64
	data       []byte
	from       Place
	packed     bool
	flush      bool // pieces went by GPUDirect, and their flush has yet to be admitted
}

// plan chooses how a put travels, and returns the lanes that a signal for it must follow.
func (e *Engine) plan(p *peer, t *put) (after uint64) {
	p.counters.put(min(t.length, 1), t.length)
	source := &e.areas[t.from.Area]
	fromDevice := source.device
	t.packed = t.length <= uint64(e.sizes.Pack) && !fromDevice
	unpinned := p.near != nil && onDevice(t.to) && source.address == 0 // so no GPU can read it
	if source.bytes != nil && (t.packed || unpinned) {
		t.data, t.from = source.bytes[t.from.Offset:][:t.length], Place{}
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

// admitPut admits as much as fits. r, if not nil, counts the pieces that read an area.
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
		t.to, t.from.Offset, t.length = t.to+n, t.from.Offset+n, t.length-n
		if t.from.Area == nowhere {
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

// staged reports whether a put's source must first be copied out of the GPU: because the NIC cannot
// read it, or because a copy within one GPU would need a free SM.
func (e *Engine) staged(p *peer, to uint64, from Place) bool {
	source := &e.areas[from.Area]
	if p.near != nil {
		return source.device && onDevice(to) && p.near.SameGPU
	}
	return source.device && source.region == nil
}

// fit is how much of length bytes at an address goes into room, ending on a word so that none is split.
func fit(address, length, room uint64) uint64 { return min(length, room&^7-address%8) }

func (e *Engine) pack(p *peer, t *put) uint64 {
	id := channelFor(t.to)
	after := e.order(p, id)
	packer := e.message(p, id, 16, &after)
	if packer == nil {
		return 0
	}
	n := fit(t.to, t.length, uint64(packer.Room()))
	if id == hostLane {
		packer.HostData(offsetOf(t.to), t.data[:n])
	} else {
		packer.Data(offsetOf(t.to), t.data[:n])
	}
	return n
}

// cut issues the next piece of a long put, and returns its length.
func (e *Engine) cut(p *peer, t *put, r *release) uint64 {
	id, copies, room := writeLane, &e.buffers.toHost, min(uint64(e.sizes.Slot), e.limits.transfer)
	route, inArea := &e.routes[p.rank], t.from.Area != nowhere
	switch {
	case onDevice(t.to) && !e.whole() && (p.near != nil || route.direct()):
		id, copies = directLane, &e.buffers.toDevice
	case onDevice(t.to):
		id, copies = deviceLane, &e.buffers.toDevice
	case e.areas[t.from.Area].device:
		id = stagedLane
	}
	if e.gather(p, id, t, r) {
		return t.length
	}
	if inArea && (id != deviceLane || p.near != nil) && !e.staged(p, t.to, t.from) { // it passes through no buffer
		room = e.limits.transfer
	}
	l := &p.lanes[id]
	if !inArea && (len(copies.free) == 0 || copies.exceeds(l.copied, maxLaneSlots)) {
		return 0
	}
	it := e.newPiece(p, id, t.to, fit(t.to, t.length, room))
	if it == nil {
		return 0
	}
	it.local = t.from
	t.flush = id == directLane && route.flush && p.near == nil
	if inArea {
		it.release = r.hold()
	} else {
		it.pool = copies
		it.buffer, _ = copies.get()
		l.copied++
		copy(e.buffers.bytes(it.buffer, int(it.length)), t.data)
	}
	return it.length
}

// newPiece issues a piece of a put or a get, or returns nil if there are too many.
func (e *Engine) newPiece(p *peer, id laneID, remote, length uint64) *item {
	l := &p.lanes[id]
	if held := int(l.issued - l.retired); held >= maxLaneItems || !stall.HasRoom(held, maxPieces-e.items.pieces[id], maxPieces/4) {
		return nil
	}
	after := e.order(p, id)
	it := e.issue(p, id, &after)
	it.piece, it.remote, it.length = true, remote, length
	it.ordered, l.fences = l.fences != e.fences, e.fences
	e.items.pieces[id]++
	e.track(it)
	return it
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
	p.counters.Atomics++
	return true
}
