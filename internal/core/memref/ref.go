// Package memref has the one way in which the runtime names memory, [Ref], and a PE's [Heaps], from
// which references to symmetric memory come.
package memref

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// Memory is a kind of memory, and names the heap of that kind.
type Memory int

// The kinds of memory.
const (
	Host Memory = iota
	Device
)

func (m Memory) String() string {
	switch m {
	case Host:
		return "host"
	case Device:
		return "device"
	}
	return fmt.Sprintf("Memory(%d)", int(m))
}

// HeapAddress names a byte of a heap on any PE. It is the offset, with ring.DeviceBit for the device heap.
func HeapAddress(memory Memory, offset uint64) uint64 { return offset | uint64(memory)*ring.DeviceBit }

// SplitAddress is the reverse of HeapAddress.
func SplitAddress(address uint64) (memory Memory, offset uint64) {
	return Memory(address / ring.DeviceBit & 1), address &^ ring.DeviceBit
}

// Ref is a run of equal-sized elements in host or device memory. It is symmetric if it lies in a heap,
// and then also names the same elements on every other PE. The zero Ref is empty.
//
// Making a Ref never fails. A Ref can be invalid from the start, or become so when its memory is freed;
// [Heaps.Check] says why, and must have passed before the memory is used.
type Ref struct {
	host        []byte // the elements, if they are in host memory
	device      uint64 // their address in device memory, or zero
	heapAddress uint64 // if symmetric
	count, size int
	allocation  *Allocation // nil unless symmetric
	guard       Guard       // may be nil
}

// Allocation is the lifetime that the references to one part of a heap share.
type Allocation struct {
	heaps *Heaps
	Freed atomic.Bool
}

// Guard knows whether memory outside the heaps can still be used.
type Guard interface {
	// Check is given the heaps of the PE that is to use the memory.
	Check(h *Heaps) error
}

// refusal is the guard of a Ref that has never been valid.
type refusal struct{ err error }

func (r refusal) Check(*Heaps) error { return r.err }

// OfHost refers to host memory that holds count elements of that size.
func OfHost(bytes []byte, count, size int) Ref { return Ref{host: bytes, count: count, size: size} }

// OfBytes refers to host memory as elements of one byte.
func OfBytes(bytes []byte) Ref { return OfHost(bytes, len(bytes), 1) }

// OfSlice refers to the elements of a slice. It is inlined, so the Ref lies on the caller's stack. Returning
// it by value would slow a short put by a quarter.
func OfSlice[T any](s []T) *Ref {
	return &Ref{host: BytesOf(s), count: len(s), size: int(unsafe.Sizeof(*new(T)))}
}

// BytesOf returns the memory of a slice. It is nil for a nil slice.
func BytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(*new(T)))
}

// OfDevice refers to count elements of that size in device memory outside the heaps. With a nil guard,
// the caller answers for the memory being allocated.
func OfDevice(address uint64, count, size int, guard Guard) Ref {
	return Ref{device: address, count: count, size: size, guard: guard}
}

// Invalid returns a Ref of count elements whose check fails with err.
func Invalid(count int, err error) Ref { return Ref{count: count, guard: refusal{err}} }

// Count is the number of elements.
func (r *Ref) Count() int { return r.count }

// ElementSize is the size of one element in bytes.
func (r *Ref) ElementSize() int { return r.size }

// Len is the size of all elements in bytes.
func (r *Ref) Len() int { return r.count * r.size }

// OnDevice reports whether the elements are in device memory.
func (r *Ref) OnDevice() bool { return r.device != 0 }

// Memory is the kind of memory that the elements are in.
func (r *Ref) Memory() Memory {
	if r.OnDevice() {
		return Device
	}
	return Host
}

// Symmetric reports whether the elements are in a heap.
func (r *Ref) Symmetric() bool { return r.allocation != nil }

// Bytes returns the elements if they are in host memory, and otherwise nil.
func (r *Ref) Bytes() []byte { return r.host }

// Address is where the elements start in this process. Host and device memory share one address space.
func (r *Ref) Address() uint64 {
	if r.OnDevice() {
		return r.device
	}
	return addressOf(r.host)
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// HeapAddress is the heap address of an element of a symmetric Ref.
func (r *Ref) HeapAddress(index int) uint64 { return r.heapAddress + uint64(index)*uint64(r.size) }

// Offset is the offset of an element of a symmetric Ref in its heap.
func (r *Ref) Offset(index int) uint64 { return r.HeapAddress(index) &^ ring.DeviceBit }

// Freed reports whether the allocation of a symmetric Ref has been freed.
func (r *Ref) Freed() bool { return r.allocation != nil && r.allocation.Freed.Load() }

// Holds is the range check. It reports whether there are n elements from index on, and they have not been freed.
func (r *Ref) Holds(index, n int) bool { return r.inRange(index, n) && !r.Freed() }

func (r *Ref) inRange(index, n int) bool {
	return span.Within(uint64(index), uint64(n), uint64(r.count))
}

// HoldsStrided is Holds for n elements that lie stride apart. The stride must be 1 or more.
func (r *Ref) HoldsStrided(index, stride, n int) bool {
	if n == 0 {
		return r.Holds(index, 0)
	}
	return r.Holds(index, 1) && (r.count-index-1)/stride >= n-1
}

var errFreed = fmt.Errorf("%w: the array has been freed", errs.ErrClosed)

// RangeError says why Holds is false.
func (r *Ref) RangeError(index, n int) error {
	if r.Freed() {
		return errFreed
	}
	return r.outOfRange(index, n)
}

func (r *Ref) outOfRange(index, n int) error {
	what := "a buffer"
	if r.Symmetric() {
		what = "an array"
	}
	return fmt.Errorf("%w: offset %d, length %d, in %s of %d elements", errs.ErrOutOfRange, index, n, what, r.count)
}

// Sub refers to n of the elements, from index on. The result is invalid if they are out of range.
func (r *Ref) Sub(index, n int) Ref {
	if !r.inRange(index, n) {
		invalid := Invalid(n, r.outOfRange(index, n))
		invalid.allocation = r.allocation
		return invalid
	}
	return r.slice(index*r.size, n, r.size)
}

// Part refers to up to n of the bytes, from the byte at on. It is cut off at the end of r.
func (r Ref) Part(at, n int) Ref {
	at = min(at, r.Len())
	return r.slice(at, min(n, r.Len()-at), 1)
}

// As refers to the same bytes as elements of another size.
func (r *Ref) As(size int) Ref { return r.slice(0, r.Len()/size, size) }

func (r *Ref) slice(at, count, size int) Ref {
	s := *r
	s.count, s.size, s.heapAddress = count, size, r.heapAddress+uint64(at)
	if r.OnDevice() {
		s.device += uint64(at)
	} else {
		s.host = r.host[at:][:count*size]
	}
	return s
}

// LocalEnd returns r as the local end of a proxy.Transfer: its Data and its Local. It is where a Ref becomes
// the proxy's form.
func (r *Ref) LocalEnd() (data []byte, local rma.Ref) {
	switch {
	case r.Symmetric():
		return nil, rma.InHeap(r.heapAddress)
	case r.OnDevice():
		return nil, rma.Ref{Region: rma.AnyDevice, Offset: r.device}
	}
	return r.host, rma.Ref{}
}
