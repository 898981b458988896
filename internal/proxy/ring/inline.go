package ring

// #include <warprail/abi.h>
import "C"

import "unsafe"

const inlineStores = C.WARPRAIL_INLINE_STORES

// InlineBatch is a batch of a few stores into the device heap, for a waiting kernel to make.
type InlineBatch struct {
	stores [inlineStores]Slot
	n      int
}

// Store appends a store of 4 or 8 aligned bytes, and returns false if the batch is full.
// An ordered one follows those before it.
func (b *InlineBatch) Store(offset, value uint64, size int, ordered, add bool) bool {
	if b.n == len(b.stores) {
		return false
	}
	how := uint64(C.WARPRAIL_STORE_8_BYTES)
	if size == 4 {
		how = C.WARPRAIL_STORE_4_BYTES
	}
	if ordered && b.n > 0 {
		how |= C.WARPRAIL_STORE_ORDERED
	}
	if add {
		how |= C.WARPRAIL_STORE_ADD
	}
	b.stores[b.n] = Slot{Header: offset | how<<C.WARPRAIL_PE_SHIFT, Value: value}
	b.n++
	return true
}

// checksum is checksum_of in inline_delivery.cuh.
func (b *InlineBatch) checksum(lease uint64) uint64 {
	checksum := lease * C.WARPRAIL_INLINE_HASH_FACTOR
	for _, word := range [...]uint64{b.stores[0].Header, b.stores[0].Value, b.stores[1].Header, b.stores[1].Value} {
		checksum = (checksum ^ checksum>>32 ^ word) * C.WARPRAIL_INLINE_HASH_FACTOR
	}
	return checksum
}

// InlineDelivery is the host's side of inline delivery, whose protocol inline_delivery.cuh describes. One
// goroutine uses it, beside the ring's consumer.
type InlineDelivery struct {
	state *C.warprail_inline_delivery
	lease uint64
}

// InlineDelivery returns the host's side of inline delivery. Call it once.
func (r *Ring) InlineDelivery() *InlineDelivery {
	return &InlineDelivery{state: &r.state.inline_delivery}
}

func (m *InlineDelivery) slot(i int) *Slot { return (*Slot)(unsafe.Pointer(&m.state.stores[i][0])) }

// LeaseOpen reports whether a waiting kernel has a lease open, and so would take a batch.
func (m *InlineDelivery) LeaseOpen() bool {
	m.lease = load(&m.state.state) >> 32
	return m.lease%2 == 1
}

// Post leaves a batch for the lease that was last found open.
func (m *InlineDelivery) Post(b *InlineBatch) {
	if last := len(b.stores) - 1; b.n <= last {
		b.stores[last].Value = b.checksum(m.lease)
	}
	for i, s := range b.stores {
		*m.slot(i) = s
	}
	store(&m.state.lease, m.lease)
}

// LeaseClosed reports whether the lease of the posted batch has been closed.
func (m *InlineDelivery) LeaseClosed() bool { return load(&m.state.state)>>32 != m.lease }

// Applied says, once the lease has been closed, whether the batch's stores were made.
// If not, they never will be.
func (m *InlineDelivery) Applied() bool {
	m.slot(inlineStores - 1).Value = 0 // lease numbers wrap, so the checksum must go too
	store(&m.state.lease, 0)
	return load(&m.state.state)&(1<<32-1) == m.lease
}
