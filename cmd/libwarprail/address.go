package main

// #include "calls.h"
// #include "pointer.h"
import "C"

import (
	"fmt"
	"math"
	"math/bits"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/gpu"
)

// addressSpace turns the program's pointers into memory references. A pointer may be into a heap, the
// globals, any other host memory, or any memory of the PE's GPU.
type addressSpace struct {
	heaps  *memref.Heaps
	gpu    *gpu.Device // nil for none, as is driver
	driver *cudrv.Context
}

// init makes the PE's GPU, if it has one, current on the calling thread. Else the program's kernels would
// start on GPU 0. A call from C stays on its thread.
func (s *addressSpace) init(heaps *memref.Heaps) (err error) {
	s.heaps = heaps
	if heaps.NoGPU != nil {
		return nil
	}
	s.gpu = heaps.GPUHandle.(*gpu.Device)
	s.driver, err = cudrv.Open(s.gpu.Ordinal())
	if err != nil {
		return err
	}
	return s.driver.Select()
}

// managedAs says what managed memory counts as. Both the CPU and the GPU can use it.
type managedAs bool

const (
	managedAsHost   managedAs = false
	managedAsDevice managedAs = true
)

// product saturates, at a length that locate refuses.
func product(a, b uint64) uint64 {
	if high, low := bits.Mul64(a, b); high == 0 {
		return low
	}
	return math.MaxUint64
}

// extent counts the elements from the first to the last of n that lie stride apart. It saturates too.
func extent(n, stride uint64) uint64 {
	if n == 0 {
		return 0
	}
	return min(product(n-1, stride), math.MaxUint64-1) + 1
}

// locate refers to count elements of that size at any address.
func (s *addressSpace) locate(address C.uintptr_t, count, size uint64, managed managedAs) (memref.Ref, error) {
	bytes := product(count, size)
	switch {
	case bytes > math.MaxInt>>8:
		return memref.Ref{}, fmt.Errorf("%w: %d elements of %d bytes", errs.ErrOutOfRange, count, size)
	case bytes == 0:
		return memref.OfHost(nil, 0, int(size)), nil
	case address == 0:
		return memref.Ref{}, fmt.Errorf("%w: a buffer of %d bytes is NULL", errs.ErrOutOfRange, bytes)
	}
	if heapAddress, ok := s.heaps.Find(uint64(address)); ok {
		return s.heaps.At(heapAddress, int(count), int(size))
	}
	if segment := segmentAt(address); segment.pages.size != 0 {
		return s.inGlobals(segment, address, int(count), int(size))
	}
	onGPU, err := s.onGPU(address, managed)
	switch {
	case err != nil:
		return memref.Ref{}, err
	case !onGPU:
		return memref.OfHost(hostBytes(address, int(bytes)), int(count), int(size)), checkReadable(address, bytes)
	case s.gpu == nil:
		return memref.Ref{}, fmt.Errorf("%w: %#x is GPU memory, and this PE has no GPU", errs.ErrNotSupported, address)
	}
	return s.inGPUAllocation(address, int(count), int(size))
}

// inGlobals refers to elements in a segment of the globals, by their place in the host heap.
func (s *addressSpace) inGlobals(segment C.wr_segment, address C.uintptr_t, count, size int) (memref.Ref, error) {
	offset := uint64(address - segment.pages.base)
	if uint64(count*size) > uint64(segment.pages.size)-offset {
		return memref.Ref{}, fmt.Errorf("%w: %d bytes from %#x run past the end of symmetric memory", errs.ErrOutOfRange, count*size, address)
	}
	return s.heaps.At(memref.HeapAddress(memref.Host, uint64(segment.offset)+offset), count, size)
}

// inGPUAllocation refers to elements that must lie within one allocation of the PE's GPU.
func (s *addressSpace) inGPUAllocation(address C.uintptr_t, count, size int) (memref.Ref, error) {
	_, err := gpu.Adopt[byte](s.gpu, uintptr(address), count*size)
	return memref.OfDevice(uint64(address), count, size, nil), err
}

// locateDestination is locate for elements that are to be written. It refuses read-only host memory.
func (s *addressSpace) locateDestination(address C.uintptr_t, count, size uint64, managed managedAs) (memref.Ref, error) {
	ref, err := s.locate(address, count, size, managed)
	if err != nil || ref.Len() == 0 || ref.Symmetric() || ref.OnDevice() {
		return ref, err
	}
	// A trial store would move a page of managed memory to the host.
	if isManaged, _ := s.onGPU(address, managedAsDevice); !isManaged && !writable(address) {
		return ref, fmt.Errorf("%w: the destination at %#x is read-only", errs.ErrOutOfRange, address)
	}
	return ref, nil
}

func (s *addressSpace) onGPU(address C.uintptr_t, managed managedAs) (bool, error) {
	if managed == managedAsHost || s.gpu == nil {
		return onlyOnGPU(address), nil
	}
	_, ok, err := s.driver.Locate(uint64(address))
	return ok, err
}

// wasReset reports whether the program has reset the PE's GPU.
func (s *addressSpace) wasReset() bool { return s.driver != nil && s.driver.WasReset() }

// findDriver lets C tell GPU memory from the host's, also in a PE that takes no GPU.
func findDriver() { C.wr_only_on_gpu = (*[0]byte)(cudrv.PointerTest()) }

// onlyOnGPU reports whether an address is GPU memory that the CPU cannot use.
func onlyOnGPU(address C.uintptr_t) bool {
	inHostHeap := address-C.wr.host.base < C.uintptr_t(C.wr.host.addresses) // spares a call of C
	return C.wr_only_on_gpu != nil && !inHostHeap && !bool(C.wr_on_host(pointer(address)))
}

// pointer is an address that C has given.
func pointer(address C.uintptr_t) unsafe.Pointer { return unsafe.Add(nil, address) }

// addressOf is the reverse of pointer.
func addressOf(p unsafe.Pointer) C.uintptr_t { return C.uintptr_t(uintptr(p)) }

func hostBytes(address C.uintptr_t, n int) []byte { return unsafe.Slice((*byte)(pointer(address)), n) }

// readable reports whether the CPU can load the byte at an address.
//
//go:noinline
func readable(address C.uintptr_t) (ok bool, value byte) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // the fault is the answer
	return true, *(*byte)(pointer(address))
}

// checkReadable refuses host memory of which either end is not mapped. In Go a fault would end the
// process with a dump of every goroutine.
func checkReadable(address C.uintptr_t, bytes uint64) error {
	first, _ := readable(address)
	last, _ := readable(address + C.uintptr_t(bytes-1))
	if !first || !last {
		return fmt.Errorf("%w: the %d bytes at %#x are not all host memory, nor GPU memory that is still allocated", errs.ErrOutOfRange, bytes, address)
	}
	return nil
}

// writable reports whether the CPU can store to the byte at an address, which it leaves as it is.
func writable(address C.uintptr_t) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // the fault is the answer
	atomic.OrUint32((*uint32)(pointer(address&^3)), 0)
	return true
}

//export goIsReadable
func goIsReadable(local C.uintptr_t) C.bool { return checkReadable(local, 1) == nil }
