package shmem

import (
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/proxy"
)

// Each heap ends in a reserve for the library's own symmetric memory, beyond the size that the user
// asked for. It starts out zeroed, and is cut into these parts.
const (
	streamReserve = 3 << 20  // of each heap, for streams, sends and receives
	teamReserve   = 24 << 20 // of the host heap, for Go's collectives
	kernelReserve = 8 << 20  // of the device heap, for kernels' collectives

	// reserveGap lies before a reserve, so that a kernel's command that overshoots is refused.
	reserveGap = 64 << 10
)

var reserveSizes = [2]uint64{Host: streamReserve + teamReserve, Device: streamReserve + kernelReserve}

// layOut places a heap of that size and its reserve, and returns the size of the two together.
func (pe *PE) layOut(memory Memory, size uint64) uint64 {
	size = min(heap.Round(size), config.MaxHeap-2*reserveGap-reserveSizes[memory])
	start := (size + 2*reserveGap - 1) / reserveGap * reserveGap
	end := start + reserveSizes[memory]
	layout := proxy.Layout{Usable: size, Reserve: start, Kernels: end}
	if memory == Device {
		layout.Kernels -= kernelReserve
	}
	pe.heaps[memory], pe.layout[memory] = heap.New(size), layout
	return end
}

// reserved returns n elements at that offset of a reserve. The streams' part comes first.
func reserved[T any](pe *PE, memory Memory, offset uint64, n int) *Array[T] {
	return &Array[T]{block{pe: pe, memory: memory, offset: pe.layout[memory].Reserve + offset, count: n, size: uint64(unsafe.Sizeof(*new(T)))}}
}
