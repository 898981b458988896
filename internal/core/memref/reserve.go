package memref

import (
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// Each heap ends in a reserve for the library's own symmetric memory, beyond all that the user's part
// can grow to. It starts out zeroed, and is cut into these parts, in this order. With a GPU, a part for
// kernels' collectives follows, whose size is Heaps.KernelReserve.
const (
	StreamReserve  = 3 << 20  // of each heap, for streams, sends and receives
	TeamReserve    = 24 << 20 // of the host heap, for the CPU's collectives
	MessageReserve = 2 << 20  // of the host heap, for the bytes of eager sends
)

// reserveGap lies before a reserve, so that a kernel's command that overshoots is refused.
const reserveGap = device.Granule

// ReserveSize is the size of a heap's reserve.
func (h *Heaps) ReserveSize(memory Memory) uint64 {
	if memory == Device {
		return StreamReserve + h.KernelReserve[Device]
	}
	return StreamReserve + TeamReserve + MessageReserve + h.KernelReserve[Host]
}

// MaxLimit is the greatest size of the user's part of a heap.
func (h *Heaps) MaxLimit(memory Memory) uint64 {
	return config.MaxHeap - reserveGap - device.WholeGranules(h.ReserveSize(memory))
}

// LayOut sets the Layout of a heap whose user's part may grow to limit bytes.
func (h *Heaps) LayOut(memory Memory, limit uint64) {
	start := device.WholeGranules(limit) + reserveGap
	h.Layout[memory] = rma.Layout{Limit: limit, Reserve: start, Kernels: start + h.ReserveSize(memory) - h.KernelReserve[memory]}
}

// Range returns the addresses of a heap that has been laid out.
func (h *Heaps) Range(memory Memory) ipc.Range {
	start := h.Layout[memory].Reserve
	return ipc.Range{Reserve: start, Size: start + h.ReserveSize(memory), Whole: memory == Host && h.PinnedWhole}
}
