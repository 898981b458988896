package channel

import "fmt"

// Where the fabric keeps no order, an origin numbers its writes, and the target counts them as their
// notices come. Each notice takes room in the target's completion queue, so the origin may number only a
// window of writes beyond those that the target has given credit for.

// NumberBits is how many low bits of a write's number reach the target.
const NumberBits = 14

// Writer is the origin's end of the count.
type Writer struct {
	window           uint32
	posted, credited uint64
}

// HasCredit reports whether the next write may be counted.
func (w *Writer) HasCredit() bool { return w.posted-w.credited < uint64(w.window) }

// Count is how many counted writes have been posted, and so the number of the next.
func (w *Writer) Count() uint64 { return w.posted }

// Posted notes that the next has been posted.
func (w *Writer) Posted() { w.posted++ }

// credit takes the low bits of the target's count, which may be an old one.
func (w *Writer) credit(count uint32) {
	if gain := uint64(count - uint32(w.credited)); gain <= w.posted-w.credited {
		w.credited += gain
	}
}

// Tally is the target's end of the count.
type Tally struct {
	window           uint32
	landed, credited uint64    // writes, without a gap
	later            []notices // of the writes from landed on, by number modulo the window
}

// notices is how many of one write's notices have come, and how many it gives.
type notices struct{ come, all uint8 }

// Notice counts one notice of the write whose number ends in those bits, and which gives all that many.
func (t *Tally) Notice(numberBits uint32, all int) error {
	distance := (numberBits - uint32(t.landed)) % (1 << NumberBits)
	if distance >= t.window {
		return fmt.Errorf("it sent write %d where %d was due", t.landed+uint64(distance), t.landed)
	}
	if t.later == nil {
		t.later = make([]notices, t.window)
	}
	n := &t.later[numberBits%t.window]
	n.come, n.all = n.come+1, uint8(all)
	for next := t.next(); next.come != 0 && next.come >= next.all; next = t.next() {
		*next = notices{}
		t.landed++
	}
	return nil
}

func (t *Tally) next() *notices { return &t.later[t.landed%uint64(t.window)] }

// OwesCredit reports whether the origin should hear of the count.
func (t *Tally) OwesCredit() bool {
	return t.landed != t.credited && t.landed-t.credited >= uint64(t.window/2)
}
