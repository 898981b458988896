package rma

import (
	"fmt"
	"sync/atomic"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// An address is an offset into the host heap, or with ring.DeviceBit into the device heap.

// OnDevice reports whether an address is in the device heap.
func OnDevice(address uint64) bool { return address&ring.DeviceBit != 0 }

// OffsetOf is an address's offset in its heap.
func OffsetOf(address uint64) uint64 { return address &^ ring.DeviceBit }

// heapID indexes what is kept for each heap.
type heapID uint8

const (
	hostHeap heapID = iota
	deviceHeap
	heapCount
)

func heapOf(address uint64) heapID { return heapID(address / ring.DeviceBit & 1) }

// Layout divides a heap's addresses. The user's part has memory from offset 0 up to the heap's extent,
// which grows by segments. There is none from there to the reserve.
type Layout struct {
	Limit   uint64 // the most that the extent can become
	Reserve uint64 // where the library's part starts
	Kernels uint64 // where the end of that starts, which kernels' collectives use; the heap's size if they use none
}

// Heaps is the address ranges of a PE's two symmetric heaps. Each ends with its reserve.
type Heaps struct {
	Host   device.Mapping
	Device ring.Heap         // zero without a GPU
	Layout [heapCount]Layout // of the host heap and the device heap

	extents *[heapCount]atomic.Uint64 // the layer's copy has those of shared.Proxy
}

func (h *Heaps) size(heap heapID) uint64 {
	if heap == deviceHeap {
		return h.Device.Size
	}
	return uint64(len(h.Host.Bytes))
}

// extent is the present size of the user's part of the heap that an address is in.
func (h *Heaps) extent(address uint64) uint64 { return h.extents[heapOf(address)].Load() }

// bounds are the offsets that a peer may name.
func (h *Heaps) bounds(heap heapID) wire.Bounds {
	return wire.Bounds{Extent: h.extents[heap].Load(), Reserve: h.Layout[heap].Reserve, End: h.size(heap)}
}

// Holds reports whether a kernel may name that range.
func (h *Heaps) Holds(address, length uint64) bool {
	heap := heapOf(address)
	bounds := h.bounds(heap)
	bounds.Reserve = h.Layout[heap].Kernels
	return bounds.Holds(OffsetOf(address), length)
}

// Describe words an address for an error.
func (h *Heaps) Describe(address uint64) string {
	name := [...]string{hostHeap: "host", deviceHeap: "device"}[heapOf(address)]
	return fmt.Sprintf("offset %d of a %s heap of %d bytes", OffsetOf(address), name, h.extent(address))
}

// DescribePointer places a kernel's pointer in the heap whose addresses it is among, or just beyond.
func (h *Heaps) DescribePointer(pointer uint64) string {
	if offset := pointer - h.Host.Address; offset <= h.size(hostHeap) {
		return h.Describe(offset)
	}
	if offset := pointer - h.Device.Base; offset <= h.size(deviceHeap) {
		return h.Describe(offset | ring.DeviceBit)
	}
	return fmt.Sprintf("%#x, which is outside the heaps", pointer)
}
