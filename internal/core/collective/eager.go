package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/reduce"
)

// runEager makes a short call as a reduction of one payload, which the messages of a few sync rounds
// carry. An operation that only moves data ors together payloads that are zero but for each member's
// part. It returns false if the call is too long, which all members with one signature find alike.
func (r *Runner) runEager() bool {
	length, room := r.payloadLength(), r.Syncs.MaxPayload()
	if r.call.Kind == AllToAllV || length > room*(2+r.size()/8) {
		return false
	}
	r.payload = slices.Grow(r.payload[:0], length)[:length]
	r.fillPayload()
	for at := 0; at == 0 || at < length; at += room {
		r.syncWith(r.payload[at:min(at+room, length)], r.combine)
	}
	if r.err == nil {
		r.deliverPayload()
	}
	return true
}

// payloadLength is the length of the payload that the call would have on the eager path.
func (r *Runner) payloadLength() int {
	c := &r.call
	switch {
	case c.Kind == AllToAll || c.Kind == Gather:
		return r.size() * c.Src.Len()
	case c.Kind == Scatter:
		return r.size() * c.Dst.Len()
	case r.widens():
		return 2 * c.Src.Len()
	}
	return max(c.Src.Len(), c.Dst.Len())
}

// fillPayload puts this member's source in the payload.
func (r *Runner) fillPayload() {
	c, at := &r.call, 0
	if r.widens() {
		reduce.Widen(r.payload, c.Src.Bytes(), c.Type)
		return
	}
	if !c.Kind.Reduces() {
		clear(r.payload)
	}
	switch c.Kind {
	case AllGather, AllToAll, Gather:
		at = r.Me * c.Src.Len()
	case AllGatherV:
		r.offsets(r.blocks, c.Recv, c.Dst.Len())
		at = r.blocks[r.Me]
	}
	if c.Kind != Broadcast || c.Root == r.Me {
		copy(r.payload[at:], c.Src.Bytes())
	}
}

// deliverPayload fills this member's destination from the payload of all members.
func (r *Runner) deliverPayload() {
	c, at, length := &r.call, 0, r.call.Dst.Len()
	switch c.Kind {
	case Broadcast:
		if c.Root == r.Me {
			return
		}
	case ReduceScatter, Scatter:
		at = r.Me * length
	case ReduceScatterV:
		r.offsets(r.blocks, c.Send, c.Src.Len())
		at = r.blocks[r.Me]
	case AllToAll:
		n := r.size()
		block := length / n
		for from := range n {
			copy(r.payload[from*block:][:block], r.payload[(from*n+r.Me)*block:])
		}
	}
	if r.widens() {
		at, length = 2*at, 2*length
	}
	r.finish(c.Dst.Bytes(), r.payload[at:][:length])
}
