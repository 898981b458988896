package proxy

import (
	"slices"
	"time"

	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// An operation's ID holds, from bit 0 up, a buffer or item (32 bits), a rank (24) and a tag.
type tag uint8

const (
	// A message's tag is tagMessage plus its channel.
	tagMessage tag = iota + 1
	tagControl     = tagMessage + wire.Channels
	tagReceive     = tagControl + 1
	tagWrite       = tagControl + 2
	tagRead        = tagControl + 3
	tagVote        = tagControl + 4
	tagGet         = tagControl + 5
)

func opID(t tag, rank int, index uint32) uint64 {
	return uint64(t)<<56 | uint64(rank)<<32 | uint64(index)
}

// askEvery is how many items may go by without a request for an acknowledgement.
const askEvery = 32

// flush serves the peers that have something to do, and reports whether it posted anything.
// A peer that must wait for an event leaves the list; one that was short of a resource stays.
func (e *Engine) flush() (worked bool) {
	if len(e.ready) == 0 {
		return false
	}
	before := e.posts
	ready := e.ready
	e.ready = e.spare[:0]
	for _, p := range ready {
		p.ready = false
		e.serve(p)
	}
	e.spare = ready
	return e.posts != before
}

func (e *Engine) serve(p *peer) {
	if p.ping || p.pinged {
		e.keepAlive(p) // first, or a stream of transfers would take every free transmit slot
	}
	if p.owes() {
		e.answer(p)
	}
	for id := range laneCount {
		if l := &p.lanes[id]; l.unsent != nil {
			e.prepare(p, l)
			e.launch(p, l)
		}
	}
	if e.whole() {
		return
	}
	if p.deliveries.head != nil {
		e.deliver(p)
	}
	if p.farewell != 0 {
		flags := wire.Goodbye
		if p.failed {
			flags = wire.Lost
		}
		if p.parted = e.control(p, wire.Host, flags); p.parted || e.clock.Now() > p.farewell {
			p.farewell = 0
		}
	}
	if p.gone != nil {
		return
	}
	for c := range wire.Channel(wire.Channels) {
		l := &p.lanes[c]
		if p.gone == nil && max(l.asked, l.retired) < min(l.wanted, l.sent) && !e.local(p, laneID(c)) && e.control(p, c, wire.WantAck) {
			l.asked, l.askedAt = l.sent, l.position
		}
	}
	for c := range p.streams {
		if p.gone == nil && p.streams[c].owesAck() && !e.control(p, wire.Host, 0) {
			return
		}
	}
}

// keepAlive gives the peer a sign of life, and asks for one if it has been silent.
func (e *Engine) keepAlive(p *peer) {
	var flags wire.Flags
	if p.ping {
		flags = wire.Ping
	}
	if p.gone == nil && e.control(p, wire.Host, flags) {
		p.ping = false
	}
}

// prepare passes the items that no longer wait for others, and starts their copies from the GPU.
func (e *Engine) prepare(p *peer, l *lane) {
	for it := l.unready; it != nil && p.covers(&counts{}, &it.after); it = l.unready {
		if it.piece && !it.gets() && e.staged(p, it.remote, it.local) {
			if e.buffers.fromDevice.exceeds(p.slots, maxLaneSlots) {
				return
			}
			buffer, ok := e.buffers.fromDevice.get()
			if !ok {
				e.touch(p)
				return
			}
			it.pool, it.buffer, it.busy = &e.buffers.fromDevice, buffer, true
			p.slots++
			e.copies.out.give(errand{job: e.copyOut(it), item: it, then: thenSend})
		}
		l.unready = it.next
	}
}

func (e *Engine) launch(p *peer, l *lane) {
	for it := l.unsent; it != l.unready && !it.busy; it = l.unsent {
		sent := true
		switch {
		case it.gets():
			sent = e.startGet(p, l, it)
		case e.local(p, it.lane):
			e.perform(p, l, it)
		case it.lane >= writeLane:
			sent = e.transfer(p, it)
		case it.piece:
			sent = e.sendPull(p, l, it)
		default:
			sent = e.sendMessage(p, l, it)
		}
		if !sent {
			break
		}
		l.unsent = it.next
		l.sent++
	}
	e.retireWritten(p, l)
}

// registered is where the NIC finds a piece's bytes.
func (e *Engine) registered(it *item) (region transport.Region, offset uint64) {
	if it.pool != nil {
		return e.inRegion(it.buffer + uint32(it.skew()))
	}
	return e.areas[it.local.Area].region, it.local.Offset
}

// skew aligns a get's buffer like its source, so that no copy splits a word.
func (it *item) skew() uint64 {
	if it.gets() {
		return it.remote % 8
	}
	return 0
}

// buffered returns the bytes of a piece that has a buffer.
func (e *Engine) buffered(it *item) []byte {
	return e.buffers.bytes(it.buffer+uint32(it.skew()), int(it.length))
}

func regionOf(address uint64) int {
	if onDevice(address) {
		return deviceRegion
	}
	return heapRegion
}

// transfer posts a piece as an RDMA write, or a get's as a read.
func (e *Engine) transfer(p *peer, it *item) bool {
	if e.pace.nudge {
		// The target sees no completion for it, and would doze off while it has to poll.
		if now := e.clock.Now(); p.nudgeBytes >= 1<<20 || now-p.nudgedAt > 500*time.Microsecond {
			if p.controls == 0 && !e.control(p, wire.Host, 0) {
				return false
			}
			p.nudgedAt, p.nudgeBytes = now, 0
		}
		p.nudgeBytes += it.length
	}
	op, keys := &e.op[0], &e.routes[p.rank].keys
	*op = transport.Op{
		Kind: transport.Write, Flags: transport.Delivered, ID: opID(tagWrite, p.rank, it.id),
		Length: it.length, Remote: keys[regionOf(it.remote)], RemoteOffset: offsetOf(it.remote),
	}
	op.Local, op.Offset = e.registered(it)
	if it.gets() {
		op.Kind, op.Flags, op.ID = transport.Read, 0, opID(tagGet, p.rank, it.id)
	} else if it.key != nil {
		op.Remote = *it.key
	} else if it.lane == serveLane {
		op.Remote = keys[bufferRegion]
	}
	if !e.postParts(p, it.sources, it.targets) {
		return false
	}
	it.busy = true
	return true
}

// hasRoom reports whether the channel's window takes another item. If not, an acknowledgement
// has been asked for: no message is longer than half the window.
func (e *Engine) hasRoom(l *lane, length int) bool {
	return l.position-l.acked+uint32(length) <= e.limits.window && l.sent-l.retired < maxUnacked
}

func (e *Engine) sendMessage(p *peer, l *lane, it *item) bool {
	length, open := int(it.length), l.open && it == l.tail
	if open {
		length = l.packer.Len()
	}
	ask := l.sent < l.wanted && it.next == l.unready || l.sent+1-max(l.asked, l.retired) >= askEvery ||
		min(l.position-l.askedAt, l.position-l.acked)+uint32(length) >= e.limits.window/4
	t := tagMessage + tag(it.lane)
	if it.generation == nil && it.lane == hostLane {
		t = tagVote
	}
	if !e.hasRoom(l, length) || !e.sendRecords(p, it, t, it.buffer, length, ask) {
		return false
	}
	if open {
		l.seal()
	}
	it.pool = nil // the send's completion frees the buffer
	return true
}

func (e *Engine) sendPull(p *peer, l *lane, it *item) bool {
	if !e.hasRoom(l, pullSize) {
		return false
	}
	buffer, ok := e.controlBuffer(p)
	if !ok {
		return false
	}
	var packer wire.Packer
	packer.Reset(e.buffers.bytes(buffer, pullSize)[wire.HeaderSize:])
	if it.ordered {
		packer.Record(wire.Fence, 0)
	}
	length := e.packParts(&packer, it)
	region, offset := e.registered(it)
	if known := slices.Index(e.regions[:], region); known >= 0 {
		packer.Record(wire.Pull, offsetOf(it.remote), uint64(known), offset, length)
	} else {
		packer.Record(wire.Pull, offsetOf(it.remote), wire.AppendKey(append(e.body[:0], regionCount, offset, length), region.Key())...)
	}
	if !e.sendRecords(p, it, tagControl, buffer, packer.Len(), true) {
		e.buffers.control.put(buffer)
		return false
	}
	return true
}

// sendRecords gives an item its place in its channel.
func (e *Engine) sendRecords(p *peer, it *item, t tag, buffer uint32, length int, ask bool) bool {
	var flags wire.Flags
	if ask {
		flags = wire.WantAck
	}
	if !e.send(p, wire.Channel(it.lane), flags, t, buffer, length) {
		return false
	}
	l := &p.lanes[it.lane]
	l.position += uint32(length)
	it.end = l.position
	if ask {
		l.asked, l.askedAt = l.sent+1, l.position
	}
	return true
}

// controlBuffer gives none to a peer that has stopped reading, so that the others still get theirs.
func (e *Engine) controlBuffer(p *peer) (buffer uint32, ok bool) {
	if !e.buffers.control.exceeds(p.controls, maxControls) {
		buffer, ok = e.buffers.control.get()
	}
	if !ok {
		e.touch(p)
	}
	return buffer, ok
}

// control sends a bare header.
func (e *Engine) control(p *peer, c wire.Channel, flags wire.Flags) bool {
	buffer, ok := e.controlBuffer(p)
	if !ok {
		return false
	}
	if !e.send(p, c, flags, tagControl, buffer, 0) {
		e.buffers.control.put(buffer)
		return false
	}
	return true
}

// send heads the records in a buffer and posts them. Every message acknowledges every stream.
func (e *Engine) send(p *peer, c wire.Channel, flags wire.Flags, t tag, buffer uint32, length int) bool {
	h := wire.Header{Cookie: e.routes[p.rank].cookie, Source: uint16(e.cfg.Rank), Channel: c, Flags: flags, Position: p.lanes[c].position}
	for i := range h.Acks {
		h.Acks[i] = p.streams[i].applied
	}
	h.Put(e.buffers.bytes(buffer, wire.HeaderSize))
	e.op[0] = transport.Op{Kind: transport.Send, ID: opID(t, p.rank, buffer), Length: uint64(wire.HeaderSize + length)}
	e.op[0].Local, e.op[0].Offset = e.inRegion(buffer)
	if !e.post(p) {
		return false
	}
	for i, ack := range h.Acks {
		p.streams[i].acked = ack
	}
	p.pinged = false
	p.counters.Sent++
	if p.sending++; t == tagControl {
		p.controls++
	} else if t == tagVote {
		p.votes++
	}
	return true
}

// post hands e.op to the fabric. On failure the caller must leave the peer's items alone: they
// may have been dropped.
func (e *Engine) post(p *peer) bool { return e.postParts(p, nil, nil) }

// postParts is post for a write that has these parts, if any.
func (e *Engine) postParts(p *peer, from, to []transport.Part) bool {
	e.op[0].Peer, p.contacted = e.routes[p.rank].peer, true
	var n int
	var err error
	if len(to) > 0 {
		n, err = e.parts.WriteParts(&e.op[0], from, to)
	} else {
		n, err = e.cfg.Endpoint.Post(e.op[:])
	}
	switch {
	case n == 1:
		e.posts++
		e.traffic.Operations++
		e.traffic.Bytes += e.op[0].Length
	case err != nil:
		p.farewell = 0
		e.cutOff(p, lost(err))
	default:
		e.touch(p)
	}
	return n == 1
}
