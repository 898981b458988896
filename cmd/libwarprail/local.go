package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/warprail/warprail/internal/core/inside"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// local is memory of this PE that C has named.
type local struct {
	address uint64 // a global's is that of its place in the host heap
	inHeap  bool
	memory  shmem.Memory
	offset  uint64 // in the heap
}

func (p *process) onGPU(address C.uintptr_t) (bool, error) {
	if p.gpu == nil {
		return false, nil
	}
	_, ok, err := p.driver.Locate(uint64(address))
	return ok, err
}

// inHeap reports whether an address is in either heap.
func (p *process) inHeap(address C.uintptr_t) bool {
	return slices.ContainsFunc(p.Heaps[:], func(h inside.Heap) bool { return uint64(address)-h.Base < h.Size })
}

// spanBytes is the length of count elements, if memory can be that long.
func spanBytes(count, size uint64) (uint64, error) {
	high, bytes := bits.Mul64(count, size)
	if high != 0 || bytes > math.MaxInt>>8 {
		return 0, fmt.Errorf("%w: %d elements of %d bytes", shmem.ErrOutOfRange, count, size)
	}
	return bytes, nil
}

// locate checks count elements at any address. Managed memory counts as the GPU's with preferGPU, and
// otherwise as the host's.
func (p *process) locate(address C.uintptr_t, count, size uint64, preferGPU bool) (local, error) {
	bytes, err := spanBytes(count, size)
	switch {
	case err != nil || bytes == 0:
		return local{}, err
	case address == 0:
		return local{}, fmt.Errorf("%w: a buffer of %d bytes is NULL", shmem.ErrOutOfRange, bytes)
	}
	segment := segmentAt(address)
	for i, r := range [...]C.wr_range{C.wr.host, C.wr.device, segment.pages} {
		memory, offset := shmem.Memory(i%2), uint64(address-r.base)
		if offset >= uint64(r.size) {
			continue
		}
		if bytes > uint64(r.size)-offset {
			return local{}, fmt.Errorf("%w: %d bytes from %#x run past the end of symmetric memory", shmem.ErrOutOfRange, bytes, address)
		}
		if r == segment.pages {
			offset += uint64(segment.offset)
		}
		return local{p.Heaps[memory].Base + offset, true, memory, offset}, nil
	}
	var onGPU bool
	if preferGPU && p.gpu != nil {
		onGPU, err = p.onGPU(address)
	} else {
		onGPU = onlyOnGPU(address)
	}
	switch {
	case err != nil:
		return local{}, err
	case !onGPU:
		return local{address: uint64(address)}, checkReadable(address, bytes)
	case p.gpu == nil:
		return local{}, fmt.Errorf("%w: %#x is GPU memory, and this PE has no GPU", shmem.ErrNotSupported, address)
	}
	_, err = gpu.Adopt[byte](p.gpu, uintptr(address), int(bytes))
	return local{address: uint64(address), memory: shmem.Device}, err
}

// elements is host memory as a slice.
func elements[T any](l local, n int) []T {
	return unsafe.Slice((*T)(pointer(C.uintptr_t(l.address))), n)
}

// view is n elements at an offset of a heap, which has been checked.
func view[T any](p *process, memory shmem.Memory, offset uint64, n int) *shmem.Array[T] {
	return (*shmem.Array[T])(p.View(int(memory), offset, n, uint64(unsafe.Sizeof(*new(T)))))
}

// span is n elements at any address, on the terms of locate.
func span[T any](p *process, address C.uintptr_t, n uint64, preferGPU bool) (shmem.Span[T], error) {
	l, err := p.locate(address, n, uint64(unsafe.Sizeof(*new(T))), preferGPU)
	switch {
	case err != nil:
		return shmem.Span[T]{}, err
	case l.inHeap:
		return view[T](p, l.memory, l.offset, int(n)).Span(0, int(n)), nil
	case l.memory == shmem.Host:
		return shmem.Slice(elements[T](l, int(n))), nil
	}
	buffer, err := gpu.Adopt[T](p.gpu, uintptr(address), int(n))
	return shmem.OnGPU(buffer, 0, int(n)), err
}
