package shmem

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/mem/plain"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
)

// Span is elements that a collective reads or fills, in any memory. The members of a team need not
// use the same kind. Its range is checked when the collective runs. The zero Span is empty.
type Span[T any] struct{ s span }

// span is a Span without its element type. It is in an array, a GPU buffer, or else bytes.
type span struct {
	bytes    []byte
	array    *block
	buffer   gpu.Arg
	address  uint64 // of the buffer
	length   int    // of the buffer
	index, n int
	err      error
}

// Slice is the span of an ordinary slice, which need not be registered.
func Slice[T any](s []T) Span[T] { return Span[T]{span{bytes: bytesOf(s), n: len(s)}} }

// Span is n of the array's elements, from index on. Where all members name the same elements, they
// read each other's without a copy in between.
func (a *Array[T]) Span(index, n int) Span[T] {
	if a == nil {
		return Span[T]{span{n: n, err: errNoArray}}
	}
	return Span[T]{span{array: &a.b, index: index, n: n}}
}

// OnGPU is n elements, from index on, of a buffer on the PE's GPU, which need not be registered.
// The work that uses them must have finished when the collective starts.
func OnGPU[T any](b *gpu.Buffer[T], index, n int) Span[T] {
	if b == nil {
		return Span[T]{span{n: n, err: errNoBuffer}}
	}
	return Span[T]{span{buffer: b, address: uint64(b.Addr()), length: b.Len(), index: index, n: n}}
}

func (s *span) onGPU() bool { return s.buffer != nil || s.array != nil && s.array.memory == Device }

func (pe *PE) inHeap(memory Memory, offset uint64, n int) collective.Buffer {
	if memory == Device {
		return collective.Buffer{Device: pe.deviceHeap.Base + offset, Len: n, Symmetric: true, Heap: offset | ring.DeviceBit}
	}
	return collective.Buffer{Host: pe.hostHeap.Bytes[offset:][:n], Len: n, Symmetric: true, Heap: offset}
}

// locate checks a span of elements of that size.
func (s *span) locate(pe *PE, size int, b *collective.Buffer) error {
	switch {
	case s.err != nil:
		return s.err
	case s.array != nil && s.array.pe != pe:
		return fmt.Errorf("%w: the array is not one of PE %d's", ErrOutOfRange, pe.rank)
	case s.array != nil && !s.array.holds(s.index, s.n):
		return s.array.refuse(s.index, s.n)
	case s.array != nil:
		*b = pe.inHeap(s.array.memory, s.array.at(s.index), s.n*size)
	case s.buffer != nil:
		if err := pe.canUse(s.buffer); err != nil {
			return err
		}
		if uint(s.n) > uint(s.length) || uint(s.index) > uint(s.length-s.n) {
			return fmt.Errorf("%w: offset %d, length %d, in a buffer of %d elements", ErrOutOfRange, s.index, s.n, s.length)
		}
		*b = collective.Buffer{Device: s.address + uint64(s.index*size), Len: s.n * size}
	default:
		*b = collective.Buffer{Host: s.bytes, Len: len(s.bytes)}
		heap := pe.hostHeap.Bytes
		if at := uintptr(b.Address()) - uintptr(unsafe.Pointer(&heap[0])); at < uintptr(len(heap)) { // part of an array's Local
			b.Symmetric, b.Heap = true, uint64(at)
		}
	}
	return nil
}

// element is the kind of a collective's elements: a reflect.Kind, or one of these.
type element uint8

const (
	elementFloat16 element = 64 + iota
	elementBFloat16
)

func (e element) String() string {
	switch e {
	case elementFloat16:
		return "float16"
	case elementBFloat16:
		return "bfloat16"
	}
	return reflect.Kind(e).String()
}

func elementOf[T any]() (element, error) {
	switch any((*T)(nil)).(type) {
	case *Float16:
		return elementFloat16, nil
	case *BFloat16:
		return elementBFloat16, nil
	}
	t := reflect.TypeFor[T]()
	if t.Kind() > reflect.Complex128 {
		if err := plain.Check(t); err != nil {
			return element(t.Kind()), fmt.Errorf("%w: %w", ErrNotSupported, err)
		}
	}
	return element(t.Kind()), nil
}
