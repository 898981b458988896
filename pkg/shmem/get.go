package shmem

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/pkg/gpu"
)

// Get fills dst with the elements from index on of the PE with that rank, and returns when they are
// there. dst may be any slice; a long one is filled without a copy if it is part of an array's Local,
// or of a slice given to Register. Only then can data still arrive after an error.
func (a *Array[T]) Get(ctx context.Context, dst []T, rank, index int) error {
	return a.rma().GetSlice(ctx, memref.BytesOf(dst), len(dst), rank, a.elements(), index, blocking)
}

// GetNBI is Get, except that dst is filled, and must be left alone, until a Quiet or Barrier has
// returned nil. It waits only while the PE's queues are full.
func (a *Array[T]) GetNBI(dst []T, rank, index int) error {
	return a.rma().GetSlice(context.Background(), memref.BytesOf(dst), len(dst), rank, a.elements(), index, nonBlocking)
}

// G is Get for one element.
func (a *Array[T]) G(ctx context.Context, rank, index int) (value T, err error) {
	err = a.rma().GetElement(ctx, unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)), rank, a.elements(), index)
	return value, err
}

// GetInto is Get for n elements, into this PE's elements of dst from the index to on. It is the way
// to fill the device heap.
func (a *Array[T]) GetInto(ctx context.Context, dst *Array[T], to, rank, index, n int) error {
	return a.getInto(ctx, dst, to, rank, index, n, blocking)
}

// GetIntoNBI is GetInto on the terms of GetNBI.
func (a *Array[T]) GetIntoNBI(dst *Array[T], to, rank, index, n int) error {
	return a.getInto(context.Background(), dst, to, rank, index, n, nonBlocking)
}

func (a *Array[T]) getInto(ctx context.Context, dst *Array[T], to, rank, index, n int, blocks bool) error {
	if err := a.heaps().CheckRange(dst.elements(), to, n); err != nil {
		return fmt.Errorf("get from PE %d: destination: %w", rank, err)
	}
	local := dst.elements().Sub(to, n)
	return a.rma().Get(ctx, &local, rank, a.elements(), index, blocks)
}

// GetGPU is Get for n elements, into a buffer on the PE's GPU from the index to on.
func (a *Array[T]) GetGPU(ctx context.Context, dst *gpu.Buffer[T], to, rank, index, n int) error {
	return a.getGPU(ctx, OnGPU(dst, to, n), rank, index, blocking)
}

// GetGPUNBI is GetGPU on the terms of GetNBI.
func (a *Array[T]) GetGPUNBI(dst *gpu.Buffer[T], to, rank, index, n int) error {
	return a.getGPU(context.Background(), OnGPU(dst, to, n), rank, index, nonBlocking)
}

func (a *Array[T]) getGPU(ctx context.Context, dst Span[T], rank, index int, blocks bool) error {
	local := (*memref.Ref)(&dst)
	if err := a.heaps().Check(local); err != nil {
		return fmt.Errorf("get from PE %d: destination: %w", rank, err)
	}
	return a.rma().Get(ctx, local, rank, a.elements(), index, blocks)
}

// GetStrided is Get for n elements that lie stride apart from index on, and dstStride apart in dst.
// A stride is 1 or more.
func (a *Array[T]) GetStrided(ctx context.Context, dst []T, dstStride, rank, index, stride, n int) error {
	return a.rma().GetStrided(ctx, memref.OfSlice(dst), rank, a.elements(), index, core.Strides{N: n, Remote: stride, Local: dstStride})
}
