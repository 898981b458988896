package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/reduce"
)

const (
	// maxInLine is the payload that shares a cache line with its sync message.
	maxInLine = 16
	// maxUnrepeated is the most members that sooner send to each other than run several eager rounds.
	maxUnrepeated = 8
)

// isEager reports whether the call is short enough for runEager. staged and sent say which other ways it has.
func (r *Runner) isEager(staged, sent bool) bool {
	length, room := r.payloadLength(), r.maxPayload
	switch {
	case staged:
		return length <= maxInLine
	case sent:
		return length <= room
	}
	return length <= room*(2+r.size()/8)
}

// runEager makes a short call as a reduction of one payload, which the messages of a few sync rounds
// carry. An operation that only moves data ors together payloads that are zero but for each member's part.
func (r *Runner) runEager() {
	payload, room := r.sizePayload(r.payloadLength()), r.maxPayload
	r.fillPayload()
	for at := 0; at == 0 || at < len(payload); at += room {
		r.syncWith(part(payload, at, room), r.combine)
	}
	if r.err == nil {
		r.deliverPayload()
	}
}

func (r *Runner) sizePayload(length int) []byte {
	r.payload = slices.Grow(r.payload[:0], length)[:length]
	return r.payload
}

// payloadLength is the length of the payload that the call would have on the eager path.
func (r *Runner) payloadLength() int {
	if r.call.Kind == AllToAll {
		return r.size() * r.wholeLength()
	}
	return r.scale() * r.wholeLength()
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
	copy(r.payload[at:], c.Src.Bytes())
}

// deliverPayload fills this member's destination from the payload of all members.
func (r *Runner) deliverPayload() {
	c, at, length := &r.call, 0, r.call.Dst.Len()
	switch c.Kind {
	case Broadcast:
		if c.Dst.Address() == c.Src.Address() {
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
