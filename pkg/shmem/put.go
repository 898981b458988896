package shmem

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/pkg/gpu"
)

// Signal is an update of one word on the target PE, which follows a put's data.
type Signal struct {
	Word  *Array[uint64] // in either heap
	Index int
	Value uint64
	Add   bool // add Value to the word, in place of storing it
}

func (s Signal) core() core.Signal {
	return core.Signal{Word: s.Word.elements(), Index: s.Index, Value: s.Value, Add: s.Add}
}

// Whether a put or a get returns only when its local end may be used again.
const blocking, nonBlocking = true, false

// Put copies src to the elements from index on, on the PE with that rank. It returns when src may
// change, which can be before the data arrives. src may be any slice; a long one goes without a
// copy if it is part of an array's Local, or of a slice given to Register.
func (a *Array[T]) Put(rank, index int, src []T) error {
	return a.rma().PutSlice(rank, a.elements(), index, memref.BytesOf(src), len(src), blocking)
}

// P is Put for one element.
func (a *Array[T]) P(rank, index int, value T) error {
	if unsafe.Sizeof(value) == 8 && unsafe.Alignof(value) == 8 {
		return a.rma().PutWord(rank, a.elements(), index, *(*uint64)(unsafe.Pointer(&value)))
	}
	return a.rma().PutSlice(rank, a.elements(), index, memref.BytesOf([]T{value}), 1, blocking)
}

// PutNBI is Put, except that src must stay unchanged until a Quiet or Barrier has returned.
// It waits only while the PE's queues are full.
func (a *Array[T]) PutNBI(rank, index int, src []T) error {
	return a.rma().PutSlice(rank, a.elements(), index, memref.BytesOf(src), len(src), nonBlocking)
}

// PutSignal is Put, and then a signal that the target sees only after all of the data.
// With an empty src it sends the signal alone.
func (a *Array[T]) PutSignal(rank, index int, src []T, signal Signal) error {
	then := signal.core()
	return a.rma().Put(rank, a.elements(), index, memref.OfSlice(src), &then, blocking)
}

// PutSignalNBI is PutSignal on the terms of PutNBI.
func (a *Array[T]) PutSignalNBI(rank, index int, src []T, signal Signal) error {
	then := signal.core()
	return a.rma().Put(rank, a.elements(), index, memref.OfSlice(src), &then, nonBlocking)
}

// PutFrom is Put from n of this PE's elements of src, from the index from on. It is the way to send
// from the device heap.
func (a *Array[T]) PutFrom(rank, index int, src *Array[T], from, n int) error {
	return a.putFrom(rank, index, src, from, n, nil, blocking)
}

// PutFromNBI is PutFrom on the terms of PutNBI.
func (a *Array[T]) PutFromNBI(rank, index int, src *Array[T], from, n int) error {
	return a.putFrom(rank, index, src, from, n, nil, nonBlocking)
}

// PutSignalFrom is PutFrom with a signal, as in PutSignal.
func (a *Array[T]) PutSignalFrom(rank, index int, src *Array[T], from, n int, signal Signal) error {
	then := signal.core()
	return a.putFrom(rank, index, src, from, n, &then, blocking)
}

// PutSignalFromNBI is PutSignalFrom on the terms of PutNBI.
func (a *Array[T]) PutSignalFromNBI(rank, index int, src *Array[T], from, n int, signal Signal) error {
	then := signal.core()
	return a.putFrom(rank, index, src, from, n, &then, nonBlocking)
}

func (a *Array[T]) putFrom(rank, index int, src *Array[T], from, n int, signal *core.Signal, blocks bool) error {
	if err := a.heaps().CheckRange(src.elements(), from, n); err != nil {
		return fmt.Errorf("put to PE %d: source: %w", rank, err)
	}
	local := src.elements().Sub(from, n)
	return a.rma().Put(rank, a.elements(), index, &local, signal, blocks)
}

// PutGPU is Put from n elements of a buffer on the PE's GPU, from the index from on. The work that
// fills them must have finished.
func (a *Array[T]) PutGPU(rank, index int, src *gpu.Buffer[T], from, n int) error {
	return a.putGPU(rank, index, OnGPU(src, from, n), blocking)
}

// PutGPUNBI is PutGPU on the terms of PutNBI.
func (a *Array[T]) PutGPUNBI(rank, index int, src *gpu.Buffer[T], from, n int) error {
	return a.putGPU(rank, index, OnGPU(src, from, n), nonBlocking)
}

func (a *Array[T]) putGPU(rank, index int, src Span[T], blocks bool) error {
	local := (*memref.Ref)(&src)
	if err := a.heaps().Check(local); err != nil {
		return fmt.Errorf("put to PE %d: source: %w", rank, err)
	}
	return a.rma().Put(rank, a.elements(), index, local, nil, blocks)
}

// PutStrided is Put for n elements that lie srcStride apart in src, and stride apart from index on.
// A stride is 1 or more.
func (a *Array[T]) PutStrided(rank, index, stride int, src []T, srcStride, n int) error {
	return a.rma().PutStrided(rank, a.elements(), index, memref.OfSlice(src), core.Strides{N: n, Remote: stride, Local: srcStride})
}

// Pages pairs pages of two arrays. Page i of an array is its Len elements from i*Len on.
type Pages struct {
	Len      int   // elements in a page; 1 or more
	To, From []int // page From[i] of the source goes to page To[i]
}

// PutPages copies pages of this PE's src to pages of a on the PE with that rank, and then sends the
// signal, unless that is the zero Signal. The target sees it only after all of the pages. Either
// array may be in either heap. If To names a page twice, its bytes come from either source.
// A bad call changes no memory. PutPages returns when src may change, and does not keep the lists.
func (a *Array[T]) PutPages(rank int, src *Array[T], pages Pages, signal Signal) error {
	return a.putPages(rank, src, pages, signal, blocking)
}

// PutPagesNBI is PutPages on the terms of PutNBI. The lists may change as soon as it returns.
func (a *Array[T]) PutPagesNBI(rank int, src *Array[T], pages Pages, signal Signal) error {
	return a.putPages(rank, src, pages, signal, nonBlocking)
}

func (a *Array[T]) putPages(rank int, src *Array[T], pages Pages, signal Signal, blocks bool) error {
	if signal == (Signal{}) {
		return a.rma().PutPages(rank, a.elements(), src.elements(), core.Pages(pages), nil, blocks)
	}
	then := signal.core()
	return a.rma().PutPages(rank, a.elements(), src.elements(), core.Pages(pages), &then, blocks)
}

// Signal updates a word on the PE with that rank, and is ordered with earlier puts only by Fence.
func (pe *PE) Signal(rank int, signal Signal) error {
	s := signal.core()
	return pe.core().RMA().Signal(rank, &s)
}
