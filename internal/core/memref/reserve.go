package memref

import (
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// Each heap ends in a reserve for the library's own symmetric memory, beyond the size that the user
// asked for. It starts out zeroed, and is cut into these parts, in this order.
const (
	StreamReserve = 3 << 20  // of each heap, for streams, sends and receives
	TeamReserve   = 24 << 20 // of the host heap, for the host's collectives
	KernelReserve = 8 << 20  // of the device heap, for kernels' collectives
)

// reserveGap lies before a reserve, so that a kernel's command that overshoots is refused.
const reserveGap = 64 << 10

// ReserveSize is the size of a heap's reserve.
func ReserveSize(memory Memory) uint64 {
	if memory == Device {
		return StreamReserve + KernelReserve
	}
	return StreamReserve + TeamReserve
}

// LayOut sets the Layout of a heap of which the user has asked for that size. It returns the size with the reserve.
func (h *Heaps) LayOut(memory Memory, size uint64) uint64 {
	size = min(heap.Round(size), config.MaxHeap-2*reserveGap-ReserveSize(memory))
	start := (size + 2*reserveGap - 1) / reserveGap * reserveGap
	end := start + ReserveSize(memory)
	layout := rma.Layout{Limit: size, Reserve: start, Kernels: end}
	if memory == Device {
		layout.Kernels -= KernelReserve
	}
	h.Layout[memory] = layout
	return end
}
