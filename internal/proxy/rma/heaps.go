package rma

import (
	"fmt"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/proxy/ring"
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

// Layout divides a heap. Kernels are told only of the first part, and the gap is out of their range.
type Layout struct {
	Usable  uint64 // the size of the user's part
	Reserve uint64 // where the library's part starts
	Kernels uint64 // where the end of that starts, which kernels' collectives use; the heap's size if they use none
}

// Heaps is a PE's two symmetric heaps.
type Heaps struct {
	Host   device.Mapping
	Device ring.Heap         // zero without a GPU
	Layout [heapCount]Layout // of the host heap and the device heap
}

func (h *Heaps) size(heap heapID) uint64 {
	if heap == deviceHeap {
		return h.Device.Size
	}
	return uint64(len(h.Host.Bytes))
}

// Usable is the size of the user's part of the heap that an address is in.
func (h *Heaps) Usable(address uint64) uint64 { return h.Layout[heapOf(address)].Usable }

// Holds reports whether a kernel may name that range.
func (h *Heaps) Holds(address, length uint64) bool {
	layout := &h.Layout[heapOf(address)]
	size := layout.Usable
	if OffsetOf(address) >= layout.Kernels {
		size = h.size(heapOf(address))
	}
	return span.Within(OffsetOf(address), length, size)
}

// Describe words an address for an error.
func (h *Heaps) Describe(address uint64) string {
	name := [...]string{hostHeap: "host", deviceHeap: "device"}[heapOf(address)]
	return fmt.Sprintf("offset %d of a %s heap of %d bytes", OffsetOf(address), name, h.Usable(address))
}

// DescribePointer places a kernel's pointer in the heap that it is in, or just beyond.
func (h *Heaps) DescribePointer(pointer uint64) string {
	if offset := pointer - h.Host.Address; offset <= h.size(hostHeap) {
		return h.Describe(offset)
	}
	if offset := pointer - h.Device.Base; offset <= h.size(deviceHeap) {
		return h.Describe(offset | ring.DeviceBit)
	}
	return fmt.Sprintf("%#x, which is outside the heaps", pointer)
}
