package shmem

import (
	"context"
	"encoding/binary"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/pkg/gpu"
)

// Memory names one of a PE's two heaps.
type Memory int

// The heaps. Kernels can use both; Go can address only the host heap.
const (
	Host   = Memory(memref.Host)
	Device = Memory(memref.Device)
)

// String returns "host" or "device".
func (m Memory) String() string { return memref.Memory(m).String() }

// Array is a symmetric allocation: every PE has one, of the same length. As a launch argument it
// is a T*. It is safe for concurrent use.
type Array[T any] core.Array

func (a *Array[T]) core() *core.Array { return (*core.Array)(a) }

// elements is nil for a nil array.
func (a *Array[T]) elements() *memref.Ref { return a.core().Ref() }

func (a *Array[T]) heaps() *memref.Heaps { return a.core().PE().Heaps() }
func (a *Array[T]) rma() *core.RMA       { return a.core().PE().RMA() }

// Alloc makes an array of n zeroed elements, aligned to 256 bytes. T holds no pointers.
// It is collective and includes a Barrier. If it fails on one PE, it fails on all. The heap grows if
// it must; if it cannot, the error matches ErrOutOfRange.
func Alloc[T any](ctx context.Context, pe *PE, n int, memory Memory) (*Array[T], error) {
	a, err := pe.core().Alloc(ctx, memref.Memory(memory), n, reflect.TypeFor[T]())
	return (*Array[T])(a), err
}

// Free releases the array, which no kernel may still be using. It is collective and includes a
// Barrier. After an error it can be repeated, and after success repeating it does nothing. If it fails
// while it waits for the other PEs, they may have freed the array, so other calls on it then fail with
// ErrClosed. Memory that a PE knew before it was lost is never allocated again.
func (a *Array[T]) Free(ctx context.Context) error { return a.core().Free(ctx) }

// Len returns the number of elements.
func (a *Array[T]) Len() int { return a.elements().Count() }

// Memory returns the heap that the array is in.
func (a *Array[T]) Memory() Memory { return Memory(a.elements().Memory()) }

// Local returns this PE's elements. The slice must not be touched after Free or the PE's Close.
// Local panics then, and for an array in the device heap.
func (a *Array[T]) Local() []T {
	elements := a.elements()
	if elements.OnDevice() {
		panic("shmem: Local on an array in the device heap; use CopyIn and CopyOut")
	}
	if elements.Freed() || a.heaps().Closed() {
		panic("shmem: Local on an array that has been freed, or whose PE is closed")
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(elements.Bytes()))), a.Len())
}

// Ptr returns the elements of the PE with that rank, for plain loads and stores, or nil unless that
// PE is mapped and the array is in the host heap. The slice lives as long as Local's.
func (a *Array[T]) Ptr(rank int) []T {
	if first := a.rma().PeerPointer(rank, a.elements()); first != nil {
		return unsafe.Slice((*T)(first), a.Len())
	}
	return nil
}

// CopyIn copies src to this PE's elements from index on, and returns when they are there.
// It is not ordered with puts or with any stream, and runs beside kernels.
func (a *Array[T]) CopyIn(index int, src []T) error {
	if !a.elements().Holds(index, len(src)) {
		return fmt.Errorf("copy in: %w", a.elements().RangeError(index, len(src)))
	}
	return a.heaps().CopyIn(context.Background(), a.elements(), index, memref.BytesOf(src))
}

// CopyOut fills dst with this PE's elements from index on, on the same terms as CopyIn.
func (a *Array[T]) CopyOut(dst []T, index int) error {
	if !a.elements().Holds(index, len(dst)) {
		return fmt.Errorf("copy out: %w", a.elements().RangeError(index, len(dst)))
	}
	return a.heaps().CopyOut(context.Background(), memref.BytesOf(dst), a.elements(), index)
}

// KernelArg implements gpu.Arg.
func (a *Array[T]) KernelArg(d *gpu.Device) ([]byte, error) {
	if err := a.heaps().Check(a.elements()); err != nil {
		return nil, err
	}
	if err := checkDevice(a.heaps(), d); err != nil {
		return nil, err
	}
	return binary.NativeEndian.AppendUint64(nil, a.core().KernelAddress()), nil
}
