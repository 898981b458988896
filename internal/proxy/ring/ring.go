// Package ring is the host's end of the command ring, whose protocol proxy.cuh describes.
package ring

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
)

// DefaultSlots is the size of a PE's ring.
const DefaultSlots = 1 << 16

// Batch is how many slots a consumer should take at a time.
const Batch = 128

// firstTicket lies just under the wrap, so that every run crosses it.
const firstTicket = math.MaxUint64 - 99

// Ring is the consumer's view of the ring, and of the state that the host shares with kernels. Its
// methods are for one goroutine at a time, unless they say otherwise.
type Ring struct {
	state   *hostState
	slots   slotArray // what kernels write
	shadow  *shadow   // nil unless that is device memory
	staging []byte
	tail    uint64
	epoch   uint64
	context Context
}

// Options say what ring to make.
type Options struct {
	Slots     int    // a power of two
	Placement string // where the slots lie: one of config.Queues, or empty for the default
	GPUDirect bool   // the NIC reads the device heap where it lies
}

// New makes a ring in memory that lives until m is closed. A placement that this machine lacks is
// ErrNotSupported.
func New(ctx context.Context, m *device.Memory, o Options) (*Ring, error) {
	slots := o.Slots
	if slots < MinSlots || slots&(slots-1) != 0 {
		return nil, fmt.Errorf("a ring of %d slots: need a power of two from %d up", slots, MinSlots)
	}
	placement, err := config.ParseQueue(o.Placement)
	if err != nil {
		return nil, err
	}
	host, err := m.Map(uint64(unsafe.Sizeof(hostState{})+4095) &^ 4095)
	if err != nil {
		return nil, err
	}
	r := &Ring{
		state: (*hostState)(unsafe.Pointer(&host.Bytes[0])),
		tail:  firstTicket,
		epoch: 1,
		context: Context{
			version:   Version,
			log2Slots: uint32(bits.TrailingZeros(uint(slots))),
			host:      host.Address,
		},
	}
	r.state.horizon, r.state.tail, r.state.completed = firstTicket, firstTicket, firstTicket
	r.SetError(OK)
	for i := range r.state.released {
		r.state.released[i] = firstTicket
	}
	if err := r.placeSlots(m, placement, slots); err != nil {
		return nil, fmt.Errorf("the %s queue: %w", placement, err)
	}
	staging, err := m.Map(stagingSize(slots))
	if err != nil {
		return nil, err
	}
	r.staging = staging.Bytes
	initial := &deviceState{async_error: r.state.prefix.async_error}
	initial.directory.staging = word(staging.Address)
	if o.GPUDirect {
		initial.directory.gpudirect = 1
	}
	initial.counters.head, initial.counters.limit, initial.counters.completed = firstTicket, firstTicket, firstTicket
	for i := range initial.directory.updates {
		initial.directory.updates[i] = firstTicket
	}
	r.context.device, err = m.Alloc(uint64(unsafe.Sizeof(*initial)))
	if err != nil {
		return nil, err
	}
	return r, m.CopyIn(ctx, r.context.device, bytesOfValue(initial))
}

// Context returns a kernel's context with the ring's own part filled in.
func (r *Ring) Context() Context { return r.context }

// Bytes is the context as a kernel argument.
func (c Context) Bytes() []byte { return bytesOfValue(&c) }

// Tail is the ticket of the next slot to be taken.
func (r *Ring) Tail() uint64 { return r.tail }

// Passed reports whether every slot before a ticket has been taken.
func (r *Ring) Passed(end uint64) bool { return int64(r.tail-end) >= 0 }

// Pending reports whether the next slot is written. It is safe for concurrent use.
func (r *Ring) Pending() bool { return r.slots.written(load(&r.state.tail)) }

// Watch returns a word that stays at the given value for as long as the ring is empty.
func (r *Ring) Watch() (word *uint64, idle uint64) {
	word = &r.slots.at(r.tail).Header
	return word, atomic.LoadUint64(word)&^(1<<lapBit) | r.slots.lap(r.tail) ^ 1<<lapBit
}

// Peek returns up to limit written slots from the tail on. They stay valid until Advance, and must
// not be changed. More may be written than it returns, unless it returns none.
func (r *Ring) Peek(limit int) []Slot {
	if r.shadow != nil {
		return r.shadow.peek(r.tail, limit)
	}
	slots := r.slots[r.slots.index(r.tail):]
	slots = slots[:min(limit, len(slots))]
	lap, n := r.slots.lap(r.tail), 0
	for ; n+4 <= len(slots); n += 4 {
		line := (*[4]Slot)(slots[n:]) // a cache line
		a, b := atomic.LoadUint64(&line[0].Header)^lap, atomic.LoadUint64(&line[1].Header)^lap
		c, d := atomic.LoadUint64(&line[2].Header)^lap, atomic.LoadUint64(&line[3].Header)^lap
		if (a|b|c|d)&(1<<lapBit) != 0 {
			break
		}
	}
	for n < len(slots) && atomic.LoadUint64(&slots[n].Header)&(1<<lapBit) == lap {
		n++
	}
	return slots[:n]
}

// Advance gives n slots, which Peek has returned, back to the kernels.
func (r *Ring) Advance(n int) {
	r.tail += uint64(n)
	store(&r.state.tail, r.tail)
}

// End returns the ticket after the last written slot. Slots before it may still be unwritten,
// where a running kernel has taken their tickets.
func (r *Ring) End() uint64 {
	span := int64(load(&r.state.horizon) - r.tail)
	end := r.tail + uint64(min(max(span, 0), int64(len(r.slots))))
	if r.shadow != nil {
		return r.shadow.end(r.tail, end)
	}
	for end != r.tail && !r.slots.written(end-1) {
		end--
	}
	return end
}

// Complete tells kernels that every quiet whose ticket is before end is complete.
func (r *Ring) Complete(end uint64) { store(&r.state.completed, end) }

// Release tells kernels that the blocking put whose source slot had this ticket has read its source.
// Puts that share a release cell must be released in ticket order.
func (r *Ring) Release(ticket uint64) {
	store(&r.state.released[ticket%ReleaseCells], ticket+1)
}
