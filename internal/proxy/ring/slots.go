package ring

import (
	"math/bits"
	"sync/atomic"
	"unsafe"
)

const slotSize = uint64(unsafe.Sizeof(Slot{}))

// slotArray is a ring's slots, or a copy of them. Its length is a power of two.
type slotArray []Slot

func (a slotArray) index(ticket uint64) uint64 { return ticket & uint64(len(a)-1) }

func (a slotArray) at(ticket uint64) *Slot { return &a[a.index(ticket)] }

// lap is the lap bit, in its position in a header, with which a ticket's slot is written.
func (a slotArray) lap(ticket uint64) uint64 {
	return ticket >> bits.TrailingZeros(uint(len(a))) << lapBit
}

func (a slotArray) written(ticket uint64) bool {
	return atomic.LoadUint64(&a.at(ticket).Header)&(1<<lapBit) == a.lap(ticket)
}

// clear marks every slot as last written a lap ago, in a ring whose tail is that ticket.
func (a slotArray) clear(tail uint64) {
	for i := range uint64(len(a)) {
		a.at(tail + i).Header = a.lap(tail+i) ^ 1<<lapBit
	}
}

func (a slotArray) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(a))), uint64(len(a))*slotSize)
}
