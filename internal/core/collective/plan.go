package collective

import "encoding/binary"

// plan is what the first meeting of a long call establishes.
type plan struct {
	src, dst bool   // every member's is at one place in its heaps
	exposed  bool   // every member's source is in its heaps
	longest  int    // the greatest that any member has given
	balance  uint64 // the sum of what they have given
}

// A plan travels as words. The last is summed, and the greatest is kept of each other.
const planWords = 6

var le = binary.LittleEndian

func mergePlans(dst, a, b []byte) {
	const last = 8 * (planWords - 1)
	for at := 0; at < last; at += 8 {
		le.PutUint64(dst[at:], max(le.Uint64(a[at:]), le.Uint64(b[at:])))
	}
	le.PutUint64(dst[last:], le.Uint64(a[last:])+le.Uint64(b[last:]))
}

// place is zero for a buffer that others cannot read.
func place(b Buffer) uint64 {
	if !b.Symmetric {
		return 0
	}
	return b.Heap + 1
}

// agree holds the first meeting. After an error the plan is zero.
func (t *Team) agree(src, dst Buffer, longest int, balance uint64) plan {
	t.vector = t.vector[:0]
	for _, word := range [planWords]uint64{place(src), ^place(src), place(dst), ^place(dst), uint64(longest), balance} {
		t.vector = le.AppendUint64(t.vector, word)
	}
	if t.meetWith(t.vector, mergePlans); t.err == nil && len(t.islands) > 1 && !t.introduced {
		t.err, t.introduced = t.Circle.Introduce(t.ctx, t.meeting.Name), true
	}
	if t.err != nil {
		return plan{}
	}
	word := func(i int) uint64 { return le.Uint64(t.vector[8*i:]) }
	return plan{
		src: word(0) != 0 && word(0) == ^word(1), dst: word(2) != 0 && word(2) == ^word(3),
		exposed: ^word(1) != 0, longest: int(word(4)), balance: word(5),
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
