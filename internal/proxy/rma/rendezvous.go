package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// This file is the origin's side of transfers to and from a device heap that the NIC does not reach.
// target.go has the other.

// offerRendezvous asks the peer to read a put's fragment. A short one that has been staged is sent outright.
func (r *request) offerRendezvous() bool {
	q, l := r.queue, r.layer()
	if !q.sender().HasRoom(controlSize) {
		return false
	}
	// Later messages of the queue may hold the peer's whole share of the buffers, so the fragment may take a
	// few more, and must not wait for one.
	pool := &l.buffers.messages[q.id]
	if r.route.staged && r.fitsMessage() && len(pool.free) > 0 && !pool.exceeds(q.buffers, l.buffers.peerMessages+maxPeerBounces) {
		return r.sendEagerly()
	}
	buffer, ok := l.link.controlBuffer(q.peer)
	if !ok {
		return false
	}
	packer := r.startRecords(l.buffers.bytes(buffer, controlSize))
	length := r.packParts(&packer)
	region, offset := r.registered()
	body := append(l.body[:0], regionCount, offset, length)
	if known := slices.Index(l.link.regions[:], region); known >= 0 {
		body[0] = uint64(known)
	} else {
		body = wire.AppendKey(body, region.Key())
	}
	packer.Record(wire.RendezvousPut, OffsetOf(r.remote), body...)
	sent := r.sendRecords(tagControl, buffer, packer.Len(), wire.WantAck)
	if !sent {
		l.buffers.control.put(buffer)
	}
	return sent
}

// startRecords begins the records of a put's fragment in a message's buffer.
func (r *request) startRecords(buffer []byte) (packer wire.Packer) {
	packer.Reset(buffer[headroom:])
	if r.fenced {
		packer.Record(wire.Fence, 0)
	}
	return packer
}

// packParts packs the fragment's runs of the peer's heap after the first, and returns the first's length.
func (r *request) packParts(packer *wire.Packer) (first uint64) {
	if len(r.remoteParts) < 2 {
		return r.length
	}
	parts := r.layer().body[:0]
	for _, part := range r.remoteParts[1:] {
		parts = append(parts, wire.Part(part.Offset, part.Length))
	}
	packer.Record(wire.Parts, 0, parts...)
	return r.remoteParts[0].Length
}

// fitsMessage reports whether a put's fragment is short enough to go as Data records.
func (r *request) fitsMessage() bool {
	l := r.layer()
	heads := (2*max(len(r.remoteParts), 1) + 1) * wire.RecordSize // with their padding, and a fence
	return r.length <= l.cfg.Sizes.Packed && headroom+heads+int(r.length) <= l.limits.Message
}

// sendEagerly sends a staged fragment as records, which takes one crossing where a rendezvous takes three.
func (r *request) sendEagerly() bool {
	q, l := r.queue, r.layer()
	pool := &l.buffers.messages[q.id]
	buffer, _ := pool.get()
	packer, data, runs := r.startRecords(l.buffers.bytes(buffer, l.limits.Message)), r.buffered(), r.remoteParts
	if len(runs) == 0 {
		runs = []apply.Part{{Offset: OffsetOf(r.remote), Length: r.length}}
	}
	for _, run := range runs {
		packer.Data(run.Offset, data[:run.Length])
		data = data[run.Length:]
	}
	var flags wire.Flags
	if l.requests.fragments[q.id] > maxFragments/16 { // those that nobody acknowledges must not use up the rest
		flags = wire.WantAck
	}
	if !r.sendRecords(tagMessage+tag(q.id), buffer, packer.Len(), flags) {
		pool.put(buffer)
		return false
	}
	q.buffers++
	r.releaseBuffer()
	q.peer.schedule() // a later fragment may be waiting for that buffer
	return true
}

// askRendezvous asks the peer to write a get's fragment to its bounce buffer.
func (r *request) askRendezvous() bool {
	p, l := r.queue.peer, r.layer()
	packer := p.queues[responseQueue].responsePacker(8*len(r.remoteParts) + 16 + wire.KeySize)
	if packer == nil {
		return false
	}
	length := r.packParts(packer)
	region, offset := r.registered()
	body := append(l.body[:0], offset, length)
	if region != l.link.regions[bufferRegion] {
		body = wire.AppendKey(body, region.Key())
	}
	packer.Record(wire.RendezvousGet, OffsetOf(r.remote), body...)
	r.busy = true
	p.rendezvousGets.Push(r)
	l.started++
	return true
}
