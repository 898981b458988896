package shmem

import (
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/pkg/gpu"
)

// Span is elements that a collective reads or fills, in any memory. The members of a team need not
// use the same kind. Its range is checked when the collective runs. The zero Span is empty.
type Span[T any] memref.Ref

// Slice is the span of an ordinary slice, which need not be registered.
func Slice[T any](s []T) Span[T] { return Span[T](*memref.OfSlice(s)) }

// Span is n of the array's elements, from index on. Where all members name the same elements, they
// read each other's without a copy in between.
func (a *Array[T]) Span(index, n int) Span[T] {
	if a == nil {
		return Span[T](memref.Invalid(n, core.ErrNoArray))
	}
	return Span[T](a.elements().Sub(index, n))
}

// OnGPU is n elements, from index on, of a buffer on the PE's GPU, which need not be registered.
// The work that uses them must have finished when the collective starts.
func OnGPU[T any](b *gpu.Buffer[T], index, n int) Span[T] {
	if b == nil {
		return Span[T](memref.Invalid(n, core.ErrNoBuffer))
	}
	all := memref.OfDevice(uint64(b.Addr()), b.Len(), int(unsafe.Sizeof(*new(T))), bufferGuard[*gpu.Buffer[T]]{b})
	return Span[T](all.Sub(index, n))
}

// bufferGuard is the memref.Guard of a buffer of package gpu.
type bufferGuard[B gpu.Arg] struct{ buffer B }

// Check checks that the buffer is live, and within reach of the PE's GPU.
func (g bufferGuard[B]) Check(heaps *memref.Heaps) error {
	if err := heaps.CheckMemory(memref.Device); err != nil {
		return err
	}
	_, err := g.buffer.KernelArg(deviceOf(heaps))
	return err
}
