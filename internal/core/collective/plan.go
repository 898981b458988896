package collective

import (
	"encoding/binary"

	"github.com/warprail/warprail/internal/core/memref"
)

// plan is what the first sync round of a long call establishes.
type plan struct {
	src, dst   bool   // every member that offers it has it at one address: the same in the heaps, or inSource
	srcAddress uint64 // that of the source, if so
	exposed    bool   // every member's source is in its heaps
	longest    int    // the greatest that any member has given
	balance    uint64 // the sum of what they have given
}

// A plan travels as words. The members sum the last, and keep the greatest of each of the others. A place is
// sent with its complement, which gives the least too.
const planWords = 7

var le = binary.LittleEndian

func mergePlans(dst, a, b []byte) {
	const last = 8 * (planWords - 1)
	for at := 0; at < last; at += 8 {
		le.PutUint64(dst[at:], max(le.Uint64(a[at:]), le.Uint64(b[at:])))
	}
	le.PutUint64(dst[last:], le.Uint64(a[last:])+le.Uint64(b[last:]))
}

// offer is a member's words for one place in a plan.
type offer [2]uint64

// abstain is the offer of a member whose operand no peer reads. It leaves the place to the others.
var abstain offer

// offerOf encodes the heap address of memory that peers can read, plus one. The place of other memory is zero.
func offerOf(b memref.Ref) offer {
	place := uint64(0)
	if b.Symmetric() {
		place = b.HeapAddress(0) + 1
	}
	return offer{place, ^place}
}

// agreeOnPlan runs the first sync round of a long call, given what this member lets peers read. After
// an error the plan is zero.
func (r *Runner) agreeOnPlan(src, dst offer, longest int, balance uint64) plan {
	window, unreadable := uint64(0), uint64(1)
	if r.mayReadPrivately() {
		var readable bool
		if window, readable = r.showSource(); readable {
			unreadable = 0
		}
	}
	r.payload = r.payload[:0]
	for _, word := range [planWords]uint64{src[0], src[1], dst[0], dst[1], uint64(longest), unreadable, balance} {
		r.payload = le.AppendUint64(r.payload, word)
	}
	r.syncWith(r.payload, mergePlans)
	r.connect()
	if r.err != nil {
		return plan{}
	}
	word := func(i int) uint64 { return le.Uint64(r.payload[8*i:]) }
	p := plan{
		src: word(0) != 0 && word(0) == ^word(1), dst: word(2) != 0 && word(2) == ^word(3),
		srcAddress: word(0) - 1, exposed: ^word(1) != 0, longest: int(word(4)), balance: word(6),
	}
	if !p.src && word(5) == 0 && r.findSources(window) {
		p.src, p.srcAddress = true, inSource
	}
	r.closes = p.src || p.dst || len(r.domains) > 1
	return p
}

// connect opens the members' connections to each other, once. A sync round must have shown that all will.
func (r *Runner) connect() {
	if r.err == nil && len(r.domains) > 1 && !r.connected {
		r.err, r.connected = r.SyncState.Connect(r.ctx, r.round.Name), true
	}
}

// Mix is a hash of two words.
func Mix(a, b uint64) uint64 {
	for _, word := range [...]uint64{b, 1} {
		a = (a ^ a>>31) * 0xbf58476d1ce4e5b9
		a = (a^a>>29)*0x94d049bb133111eb + word
	}
	return a ^ a>>32
}
