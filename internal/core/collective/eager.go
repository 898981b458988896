package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/memref"
)

// runEager makes a short call as a reduction of one payload, which the messages of a few sync rounds
// carry. An operation that only moves data ors together payloads that are zero but for each member's
// part. It returns false if the call is too long, which all members with one signature find alike.
func (r *Runner) runEager() bool {
	c, n, room := &r.call, r.size(), r.Syncs.MaxPayload()
	length := max(c.Src.Len(), c.Dst.Len())
	if c.Kind == AllToAll {
		length *= n
	}
	if c.Kind == AllToAllV || length > room*(2+n/8) {
		return false
	}
	r.payload = slices.Grow(r.payload[:0], length)[:length]
	payload, at := memref.OfBytes(r.payload), 0
	if !c.Kind.Reduces() {
		clear(r.payload)
	}
	switch c.Kind {
	case AllGather, AllToAll:
		at = r.Me * c.Src.Len()
	case AllGatherV:
		r.offsets(r.dstOffsets, c.Recv, length)
		at = r.dstOffsets[r.Me]
	}
	if c.Kind != Broadcast || c.Root == r.Me {
		r.move(payload.Part(at, c.Src.Len()), c.Src)
	}
	for at = 0; at == 0 || at < length; at += room {
		r.syncWith(r.payload[at:min(at+room, length)], r.combine)
	}
	at = 0
	switch c.Kind {
	case Broadcast:
		if c.Root == r.Me {
			return true
		}
	case ReduceScatter:
		at = r.Me * c.Dst.Len()
	case AllToAll:
		block := c.Src.Len() / n
		for from := range n {
			copy(r.payload[from*block:][:block], r.payload[(from*n+r.Me)*block:])
		}
	}
	r.move(c.Dst, payload.Part(at, c.Dst.Len()))
	return true
}
