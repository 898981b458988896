package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// This file decides who waits for the work that a request must follow. The target does, for a request
// that it applies itself. The origin does for any other, since a NIC or a store cannot be held back.

// leavesEarly reports whether the request may start once those of the other queue have, since its target
// can see to their order.
func (r *request) leavesEarly(other *sendQueue) bool {
	return !other.local && (r.route.method == bySend || r.route.method == byRendezvousPut)
}

// noteNeeds tells the queues that the request must follow, and asks for the acknowledgements that it needs.
func (r *request) noteNeeds() {
	for id, need := range r.after {
		other := &r.queue.peer.queues[id]
		if need <= other.retired {
			continue
		}
		other.awaited = max(other.awaited, need)
		if other.id < channelQueues && !r.leavesEarly(other) {
			other.sender().Want(need)
		}
	}
}

// mayStart reports whether the request has nothing left to wait for at the origin.
func (r *request) mayStart() bool {
	for id, need := range r.after {
		other := &r.queue.peer.queues[id]
		if need > other.retired && (!r.leavesEarly(other) || need > other.started || other.uncounted > other.retired) {
			return false
		}
	}
	return true
}

// awaits puts before the records in a buffer the Awaits of what the request follows that may not have
// arrived yet, and returns their length.
func (r *request) awaits(buffer uint32) (length int) {
	p := r.queue.peer
	room := p.layer.buffers.bytes(buffer, headroom)
	add := func(s wire.Sequence, count uint64) {
		length += wire.RecordSize
		wire.PutAwait(room[headroom-length:], s, count)
	}
	followsWrites := false
	for id, need := range r.after {
		switch {
		case need <= p.queues[id].retired || queueID(id) == r.queue.id:
		case queueID(id) < channelQueues:
			add(wire.Sequence(id), need)
		default:
			followsWrites = true
		}
	}
	if followsWrites && !p.layer.link.ordered {
		add(wire.Writes, p.conn.Writer.Count())
	}
	return length
}

// releasesMessage reports whether a message waits for just the requests that the queue has started, and so
// should be posted before the queue's next.
func (q *sendQueue) releasesMessage() bool {
	return q.awaited >= q.started && slices.ContainsFunc([]queueID{hostQueue, deferredQueue, deviceQueue}, func(id queueID) bool {
		next := q.peer.queues[id].unready
		return next != nil && next.after[q.id] == q.started
	})
}

// A counted write's immediate data holds, from bit 0 up, transport.FurtherNotices, its number and its origin.
const numberShift, originShift = 2, numberShift + channel.NumberBits

var _ = [1]int{}[1<<numberShift-1-transport.FurtherNotices]

// count makes op, which is the write of the queue's next request, one that the target counts. It reports
// whether it did. An ordered fabric needs no count; without credit, messages wait for the write's completion.
func (q *sendQueue) count(op *transport.Op) bool {
	p := q.peer
	switch {
	case p.layer.link.ordered || q.id == serveQueue:
		return false
	case !p.conn.Writer.HasCredit():
		q.uncounted = q.started + 1
		return false
	}
	op.Kind, op.Flags = transport.WriteImm, op.Flags|transport.AnyRail
	op.Imm = uint32(p.layer.cfg.Rank)<<originShift | uint32(p.conn.Writer.Count()%(1<<channel.NumberBits))<<numberShift
	return true
}

// notice counts a notice of a peer's write.
func (k *link) notice(imm uint32) {
	rank := int(imm >> originShift)
	if rank >= k.layer.cfg.Size {
		k.dropStray()
		return
	}
	p := k.layer.Peer(rank)
	if p.Err() != nil {
		return
	}
	p.conn.On(channel.Contact, nil)
	p.conn.Keepalive.Advance()
	p.schedule()
	if err := p.conn.Tally.Notice(imm%(1<<originShift)>>numberShift, int(imm&transport.FurtherNotices)+1); err != nil {
		p.On(channel.Fail, Lost(err))
	}
}
