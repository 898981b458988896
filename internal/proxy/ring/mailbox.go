package ring

import "unsafe"

// Letter is a few stores into the device heap, for a waiting kernel to make; see mailbox.cuh.
type Letter struct {
	words [mailSlots]Slot
	n     int
}

// Store appends a store of 4 or 8 aligned bytes, and returns false if the letter is full.
// An ordered one follows those before it.
func (l *Letter) Store(offset, value uint64, size int, ordered, add bool) bool {
	if l.n == len(l.words) {
		return false
	}
	how := uint64(mailWord)
	if size == 4 {
		how = mailHalf
	}
	if ordered && l.n > 0 {
		how |= mailOrdered
	}
	if add {
		how |= mailAdd
	}
	l.words[l.n] = Slot{Header: offset | how<<mailHowShift, Value: value}
	l.n++
	return true
}

// seal is seal_of in mailbox.cuh.
func (l *Letter) seal(lease uint64) uint64 {
	seal := lease * mailFactor
	for _, word := range [...]uint64{l.words[0].Header, l.words[0].Value, l.words[1].Header, l.words[1].Value} {
		seal = (seal ^ seal>>32 ^ word) * mailFactor
	}
	return seal
}

// Mailbox is the host's side. One goroutine uses it, beside the ring's consumer.
type Mailbox struct {
	state *inlineState
	lease uint64
}

// Mailbox returns the ring's mailbox. Call it once.
func (r *Ring) Mailbox() *Mailbox { return &Mailbox{state: &r.state.inline_delivery} }

func (m *Mailbox) slot(i int) *Slot { return (*Slot)(unsafe.Pointer(&m.state.stores[i][0])) }

// Listening reports whether a kernel has a lease open.
func (m *Mailbox) Listening() bool {
	m.lease = load(&m.state.state) >> 32
	return m.lease%2 == 1
}

// Post leaves a letter for the lease that Listening found.
func (m *Mailbox) Post(l *Letter) {
	if last := len(l.words) - 1; l.n <= last {
		l.words[last].Value = l.seal(m.lease)
	}
	for i, s := range l.words {
		*m.slot(i) = s
	}
	store(&m.state.lease, m.lease)
}

// Answered reports whether that lease has been closed.
func (m *Mailbox) Answered() bool { return load(&m.state.state)>>32 != m.lease }

// Applied says, once the letter is answered, whether its stores were made. If not, they never will be.
func (m *Mailbox) Applied() bool {
	m.slot(mailSlots - 1).Value = 0 // lease numbers wrap, so the seal must go too
	store(&m.state.lease, 0)
	return load(&m.state.state)&(1<<32-1) == m.lease
}
