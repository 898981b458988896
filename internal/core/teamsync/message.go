package teamsync

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// Signature is one PE's call signature: what it says a collective call is.
type Signature struct {
	Call [4]uint64
	Rank uint64
}

func (s *Signature) compare(t *Signature) int {
	return cmp.Or(slices.Compare(s.Call[:], t.Call[:]), cmp.Compare(s.Rank, t.Rank))
}

// tally is what a member has learnt in a sync round: the range of the signatures and, while those are all
// alike, their payloads combined.
type tally struct {
	low, high Signature
	payload   []byte
	merge     func(dst, a, b []byte)
	message   []byte // this member's sync message in the present step
}

// A sync message starts with 16 bits each for its length, whether the signatures differ, and the two ranks.
// Then comes the low signature, and the high one or else the payload. So a short payload shares a cache line.
const (
	callAt    = 8
	payloadAt = wire.MinSync
	callSize  = payloadAt - callAt
)

var le = binary.LittleEndian

func appendCall(b []byte, call *[4]uint64) []byte {
	for _, word := range call {
		b = le.AppendUint64(b, word)
	}
	return b
}

func parseCall(b []byte) [4]uint64 {
	return [4]uint64{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])}
}

func isCall(b []byte, call *[4]uint64) bool {
	return le.Uint64(b) == call[0] && le.Uint64(b[8:]) == call[1] && le.Uint64(b[16:]) == call[2] && le.Uint64(b[24:]) == call[3]
}

// encode makes the sync message.
func (t *tally) encode() {
	b := appendCall(le.AppendUint64(t.message[:0], t.low.Rank<<32|t.high.Rank<<48), &t.low.Call)
	if t.low.Call == t.high.Call {
		b = append(b, t.payload...)
	} else {
		b = appendCall(b, &t.high.Call)
		b[2] = 1
	}
	le.PutUint16(b, uint16(len(b)))
	t.message = b
}

// add takes in a sync message, which may be followed by other bytes. The first of a step replaces the tally.
func (t *tally) add(b []byte, first bool) {
	head := le.Uint64(b)
	low, high, rest := head>>32&0xffff, head>>48, b[payloadAt:min(max(int(uint16(head)), payloadAt), len(b))]
	differs := head>>16&1 != 0 && len(rest) == callSize
	switch {
	case differs:
		t.widen(Signature{parseCall(b[callAt:]), low}, Signature{parseCall(rest), high}, first)
	case !isCall(b[callAt:], &t.low.Call) || t.low.Call != t.high.Call:
		t.widen(Signature{parseCall(b[callAt:]), low}, Signature{parseCall(b[callAt:]), high}, first)
	case first:
		t.low.Rank, t.high.Rank = low, high
	default:
		t.low.Rank, t.high.Rank = min(t.low.Rank, low), max(t.high.Rank, high)
	}
	switch {
	case len(rest) == 0 || len(rest) != len(t.payload) || t.low.Call != t.high.Call:
	case first:
		copy(t.payload, rest)
	default:
		t.merge(t.payload, t.payload, rest)
	}
}

// widen makes the range of signatures take in another, or with replace become that.
func (t *tally) widen(low, high Signature, replace bool) {
	if replace || low.compare(&t.low) < 0 {
		t.low = low
	}
	if replace || high.compare(&t.high) > 0 {
		t.high = high
	}
}
