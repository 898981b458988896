package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// This file hands operations to the fabric. After any method here has returned false, its caller must leave
// the peer's requests alone: they may have been dropped.

// maxBatch is the most operations that are posted in one call.
const maxBatch = 32

// outbox is the operations for one peer that count as posted, and that the fabric has yet to take. They go
// in order, and in one call, before the peer's turn ends.
type outbox struct {
	ops     []transport.Op
	refused bool // the fabric was busy, so no more are added until it has taken these
}

// post adds an operation to the peer's outbox, unless the fabric is busy.
func (k *link) post(p *Peer, op *transport.Op) bool {
	if p.outbox.refused || len(p.outbox.ops) == maxBatch && !k.flush(p) {
		return false
	}
	op.Peer = k.remotes[p.Rank].peer
	p.conn.On(channel.Contact, nil)
	p.outbox.ops = append(p.outbox.ops, *op)
	k.layer.started++
	return true
}

// flush offers the fabric the peer's outbox, and reports whether it took all.
func (k *link) flush(p *Peer) bool {
	ops := p.outbox.ops
	if len(ops) == 0 {
		return true
	}
	n, err := k.layer.cfg.Endpoint.Post(ops)
	for i := range n {
		k.taken(&ops[i])
	}
	p.outbox = outbox{ops: slices.Delete(ops, 0, n), refused: n < len(ops)}
	return n == len(ops) || k.refusal(p, err)
}

// postParts posts a write of those parts, after the outbox.
func (k *link) postParts(p *Peer, op *transport.Op, from, to []transport.Part) bool {
	return !p.outbox.refused && k.flush(p) && k.postNow(p, op, from, to)
}

// postNow posts an operation ahead of the outbox, as a write of those parts if there are any.
func (k *link) postNow(p *Peer, op *transport.Op, from, to []transport.Part) bool {
	k.op[0] = *op
	k.op[0].Peer = k.remotes[p.Rank].peer
	p.conn.On(channel.Contact, nil)
	var n int
	var err error
	if len(to) > 0 {
		n, err = k.partWriter.WriteParts(&k.op[0], from, to)
	} else {
		n, err = k.layer.cfg.Endpoint.Post(k.op[:])
	}
	if n == 0 {
		return k.refusal(p, err)
	}
	k.taken(op)
	return true
}

// taken counts an operation that the fabric has taken.
func (k *link) taken(op *transport.Op) {
	k.layer.started++
	k.traffic.Operations++
	k.traffic.Bytes += op.Length
}

// refusal follows a post that the fabric has cut short, and returns false.
func (k *link) refusal(p *Peer, err error) bool {
	p.schedule()
	if err != nil {
		p.conn.CancelFIN()
		k.layer.cfg.Events.Unreachable(p, Lost(err), false)
	}
	return false
}

// cancelOutbox fails the operations that the fabric has yet to take for a peer whose work has been dropped.
func (k *link) cancelOutbox(p *Peer) {
	ops := p.outbox.ops
	p.outbox = outbox{}
	for i := range ops {
		k.ended(p, ops[i].ID, false)
	}
}

// outgoing is a message that lacks only its header.
type outgoing struct {
	channel wire.Channel
	flags   wire.Flags
	tag     tag
	buffer  uint32
	start   int // where the header belongs in the buffer
	length  int // of the records after it
	anyRail bool
}

// send heads a message and posts it. One with no records need not wait for the outbox.
func (k *link) send(p *Peer, m *outgoing) bool {
	l, h, start := k.layer, p.conn.Header(m.channel, m.flags), m.buffer+uint32(m.start)
	h.Cookie, h.Source = k.remotes[p.Rank].cookie, uint16(l.cfg.Rank)
	h.Put(l.buffers.bytes(start, wire.HeaderSize))
	op := transport.Op{Kind: transport.Send, ID: opID(m.tag, p.Rank, m.buffer), Length: uint64(wire.HeaderSize + m.length)}
	op.Local, op.Offset = l.buffers.registered(start)
	if m.anyRail {
		op.Flags = transport.AnyRail
	}
	if m.length == 0 && !k.postNow(p, &op, nil, nil) || m.length != 0 && !k.post(p, &op) {
		return false
	}
	p.conn.Posted(&h, m.length)
	p.Counters.Sent++
	p.posted.count(m.tag, 1)
	return true
}

// controlBuffer gives none to a peer that has stopped reading, so that the others still get theirs.
func (k *link) controlBuffer(p *Peer) (buffer uint32, ok bool) {
	if pool := &k.layer.buffers.control; !pool.exceeds(p.posted.controls, maxPeerControls) {
		buffer, ok = pool.get()
	}
	if !ok {
		p.schedule()
	}
	return buffer, ok
}

// sendHeader sends a message with no records.
func (k *link) sendHeader(p *Peer, c wire.Channel, flags wire.Flags) bool {
	buffer, ok := k.controlBuffer(p)
	if !ok {
		return false
	}
	sent := k.send(p, &outgoing{channel: c, flags: flags, tag: tagControl, buffer: buffer})
	if !sent {
		k.layer.buffers.control.put(buffer)
	}
	return sent
}
