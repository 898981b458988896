package shmem

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
)

// Memory names one of a PE's two heaps.
type Memory int

// The heaps. Kernels can use both; Go can address only the host heap.
const (
	Host Memory = iota
	Device
)

// String returns "host" or "device".
func (m Memory) String() string {
	switch m {
	case Host:
		return "host"
	case Device:
		return "device"
	}
	return fmt.Sprintf("Memory(%d)", int(m))
}

func (pe *PE) checkMemory(m Memory) error {
	if m != Host && m != Device {
		return fmt.Errorf("%w: %v is neither Host nor Device", ErrOutOfRange, m)
	}
	if m == Device && pe.noGPU != nil {
		return fmt.Errorf("device memory needs a GPU: %w", pe.noGPU)
	}
	return nil
}

// block is an allocation, without its element type.
type block struct {
	pe      *PE
	memory  Memory
	offset  uint64
	count   int
	size    uint64 // of an element
	group   uint64 // the PEs that allocated it
	freed   atomic.Bool
	inDoubt bool // a Free has failed here that may have succeeded elsewhere; the world's turn guards it
}

// Array is a symmetric allocation: every PE has one, of the same length. As a launch argument it
// is a T*. It is safe for concurrent use.
type Array[T any] struct{ b block }

func (b *block) bytes() uint64 { return uint64(b.count) * b.size }

// Len returns the number of elements.
func (a *Array[T]) Len() int { return a.b.count }

// Memory returns the heap that the array is in.
func (a *Array[T]) Memory() Memory { return a.b.memory }

// Local returns this PE's elements. The slice must not be touched after Free or the PE's Close.
// Local panics then, and for an array in the device heap.
func (a *Array[T]) Local() []T {
	b := &a.b
	if b.memory == Device {
		panic("shmem: Local on an array in the device heap; use CopyIn and CopyOut")
	}
	if b.freed.Load() || b.pe.closed.Load() {
		panic("shmem: Local on an array that has been freed, or whose PE is closed")
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b.pe.hostHeap.Bytes[b.offset])), b.count)
}

// Ptr returns the elements of the PE with that rank, for plain loads and stores, or nil unless that
// PE is mapped and the array is in the host heap. The slice lives as long as Local's.
func (a *Array[T]) Ptr(rank int) []T {
	b := &a.b
	switch {
	case b.memory == Device || b.freed.Load() || b.pe.closed.Load():
	case rank == b.pe.rank:
		return a.Local()
	case uint(rank) < uint(len(b.pe.near)) && b.pe.near[rank] != nil:
		b.pe.pointed.Store(true)
		return unsafe.Slice((*T)(unsafe.Pointer(&b.pe.near[rank].Host.Bytes[b.offset])), b.count)
	}
	return nil
}

// holds reports whether the array is live and has n elements from index on.
func (b *block) holds(index, n int) bool {
	return uint(n) <= uint(b.count) && uint(index) <= uint(b.count-n) && !b.freed.Load()
}

// refuse says why holds is false.
func (b *block) refuse(index, n int) error {
	if b.freed.Load() {
		return fmt.Errorf("%w: the array has been freed", ErrClosed)
	}
	return fmt.Errorf("%w: offset %d, length %d, in an array of %d elements", ErrOutOfRange, index, n, b.count)
}

// at is an element's offset in its heap.
func (b *block) at(index int) uint64 { return b.offset + uint64(index)*b.size }

// place is where an element lies, as the local end of a transfer.
func (b *block) place(index int) proxy.Place { return proxy.InHeap(b.address(index)) }

// address is an element's offset, marked with its heap.
func (b *block) address(index int) uint64 { return b.at(index) | uint64(b.memory)*ring.DeviceBit }

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(*new(T)))
}

// CopyIn copies src to this PE's elements from index on, and returns when they are there.
// It is not ordered with puts or with any stream, and runs beside kernels.
func (a *Array[T]) CopyIn(index int, src []T) error {
	b := &a.b
	if !b.holds(index, len(src)) {
		return fmt.Errorf("copy in: %w", b.refuse(index, len(src)))
	}
	if b.memory == Device && !b.pe.closed.Load() {
		return b.pe.memory.CopyIn(context.Background(), b.pe.deviceHeap.Base+b.at(index), bytesOf(src))
	}
	return b.pe.withHostHeap(func(heap []byte) { copy(heap[b.at(index):], bytesOf(src)) })
}

// CopyOut fills dst with this PE's elements from index on, on the same terms as CopyIn.
func (a *Array[T]) CopyOut(dst []T, index int) error {
	b := &a.b
	if !b.holds(index, len(dst)) {
		return fmt.Errorf("copy out: %w", b.refuse(index, len(dst)))
	}
	if b.memory == Device {
		return b.fromDevice(context.Background(), bytesOf(dst), index)
	}
	return b.pe.withHostHeap(func(heap []byte) { copy(bytesOf(dst), heap[b.at(index):]) })
}

// fromDevice fills dst from an element in the device heap on.
func (b *block) fromDevice(ctx context.Context, dst []byte, index int) error {
	if b.pe.closed.Load() {
		return ErrClosed
	}
	return b.pe.memory.CopyOut(ctx, dst, b.pe.deviceHeap.Base+b.at(index))
}

// KernelArg implements gpu.Arg.
func (a *Array[T]) KernelArg(d *gpu.Device) ([]byte, error) {
	b := &a.b
	if !b.holds(0, 0) {
		return nil, b.refuse(0, 0)
	}
	if err := b.pe.usableOn(d); err != nil {
		return nil, err
	}
	base := b.pe.hostHeap.Address
	if b.memory == Device {
		base = b.pe.deviceHeap.Base
	}
	return binary.NativeEndian.AppendUint64(nil, base+b.offset), nil
}
