package proxy

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// Claim is what one PE says a collective call is.
type Claim struct {
	What [4]uint64
	Rank uint64
}

func (c *Claim) compare(d *Claim) int {
	return cmp.Or(slices.Compare(c.What[:], d.What[:]), cmp.Compare(c.Rank, d.Rank))
}

// tally is what a member has heard in a meeting: the range of the claims and, while those are all
// alike, their payloads combined.
type tally struct {
	low, high Claim
	payload   []byte
	merge     func(dst, a, b []byte)
	cast      []byte // the ballot of the present step
}

// A ballot starts with 16 bits each for its length, whether the claims differ, and the two ranks. Then
// comes the low claim, and the high one or else the payload. So a short payload shares a cache line.
const (
	claimAt   = 8
	payloadAt = wire.MinBallot
	claimSize = payloadAt - claimAt
)

var le = binary.LittleEndian

func appendWhat(b []byte, what *[4]uint64) []byte {
	for _, word := range what {
		b = le.AppendUint64(b, word)
	}
	return b
}

func whatOf(b []byte) [4]uint64 {
	return [4]uint64{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])}
}

// write makes the ballot.
func (t *tally) write() {
	b := appendWhat(le.AppendUint64(t.cast[:0], t.low.Rank<<32|t.high.Rank<<48), &t.low.What)
	if t.low.What == t.high.What {
		b = append(b, t.payload...)
	} else {
		b = appendWhat(b, &t.high.What)
		b[2] = 1
	}
	le.PutUint16(b, uint16(len(b)))
	t.cast = b
}

// count adds a ballot, which may be followed by other bytes. The first of a step replaces the tally.
func (t *tally) count(b []byte, first bool) {
	head := le.Uint64(b)
	low := Claim{whatOf(b[claimAt:]), head >> 32 & 0xffff}
	high, rest := Claim{low.What, head >> 48}, b[payloadAt:min(max(int(uint16(head)), payloadAt), len(b))]
	if head>>16&1 != 0 && len(rest) == claimSize {
		high.What = whatOf(rest)
	}
	if first || low.compare(&t.low) < 0 {
		t.low = low
	}
	if first || high.compare(&t.high) > 0 {
		t.high = high
	}
	switch {
	case len(rest) == 0 || len(rest) != len(t.payload) || t.low.What != t.high.What:
	case first:
		copy(t.payload, rest)
	default:
		t.merge(t.payload, t.payload, rest)
	}
}

// vote is a ballot that has come over the network.
type vote struct {
	call   uint64
	ballot []byte
}

// file keeps a peer's vote until it votes in that box again, two calls later.
func (p *peer) file(r wire.Record) {
	if p.ballots == nil {
		p.ballots = map[uint64]*vote{}
	}
	v := p.ballots[r.Offset]
	if v == nil {
		v = new(vote)
		p.ballots[r.Offset] = v
	}
	v.call, v.ballot = r.Word(0), append(v.ballot[:0], r.Body[8:]...)
}

// voted returns the peer's ballot in a call, or nil.
func (p *peer) voted(slot int, call uint64) []byte {
	for side := range 2 {
		if v := p.ballots[uint64(2*slot+side)]; v != nil && v.call == call {
			return v.ballot
		}
	}
	return nil
}
