package ring

// #include <warprail/abi.h>
import "C"

import "unsafe"

const inlineStores = C.WARPRAIL_INLINE_STORES

// InlineBatch is a batch of a few stores into the device heap, for a waiting kernel to make.
type InlineBatch struct {
	stores [inlineStores]Slot
	n      int

	payload []byte
}

// Store appends a store of 4 or 8 aligned bytes, and returns false if the batch is full.
// An ordered one follows those before it.
func (b *InlineBatch) Store(offset, value uint64, size int, ordered, add bool) bool {
	how := uint64(C.WARPRAIL_STORE_8_BYTES)
	if size == 4 {
		how = C.WARPRAIL_STORE_4_BYTES
	}
	if add {
		how |= C.WARPRAIL_STORE_ADD
	}
	return b.append(offset, value, how, ordered)
}

// StorePayload is Store for aligned words of 8 bytes, which must stay as they are until Post. It returns false if they
// are too many, or the batch is not empty.
func (b *InlineBatch) StorePayload(offset uint64, data []byte) bool {
	if b.n > 0 || len(data) > 8*C.WARPRAIL_INLINE_WORDS {
		return false
	}
	b.payload = data
	return b.append(offset, uint64(len(data)/8), C.WARPRAIL_STORE_PAYLOAD, false)
}

func (b *InlineBatch) append(offset, value, how uint64, ordered bool) bool {
	if b.n == len(b.stores) {
		return false
	}
	if ordered && b.n > 0 {
		how |= C.WARPRAIL_STORE_ORDERED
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
	const perLine = 32
	for at := 0; at < len(b.payload); at += perLine {
		copy(bytesOfValue(&m.state.payload[at/perLine])[:perLine], b.payload[at:])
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
