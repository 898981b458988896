package shmem

import (
	"context"
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/mem/plain"
	"github.com/warprail/warprail/pkg/gpu"
)

// Registration is memory outside the heaps that puts read and gets fill without a copy. A PE has up
// to 256. The memory must stay allocated until the registration or the PE is closed.
type Registration core.Registration

// Register registers a slice with the PE's NICs, for Go's calls on any part of it. It is not collective.
func Register[T any](pe *PE, s []T) (*Registration, error) {
	if err := plain.Check(reflect.TypeFor[T]()); err != nil {
		return nil, fmt.Errorf("register a slice: %w: %w", ErrNotSupported, err)
	}
	return pe.register(*memref.OfSlice(s), 0)
}

// RegisterPinned is Register for pinned memory, and also for kernels' calls on it.
func RegisterPinned[T any](pe *PE, b *gpu.HostBuffer[T]) (*Registration, error) {
	if b == nil {
		return pe.register(memref.Ref{}, 0)
	}
	if err := (bufferGuard[*gpu.HostBuffer[T]]{b}).Check(pe.core().Heaps()); err != nil {
		return nil, fmt.Errorf("register a buffer: %w", err)
	}
	return pe.register(*memref.OfSlice(b.Slice()), uint64(b.Addr()))
}

// RegisterGPU is Register for device memory, in Go's calls and in kernels'. Without GPUDirect its
// bytes are still staged, but kernels need not carry them.
func RegisterGPU[T any](pe *PE, b *gpu.Buffer[T]) (*Registration, error) {
	if b == nil {
		return pe.register(memref.Ref{}, 0)
	}
	return pe.register(memref.Ref(OnGPU(b, 0, b.Len())), 0)
}

func (pe *PE) register(buffer memref.Ref, kernelAddress uint64) (*Registration, error) {
	r, err := pe.core().Register(&buffer, kernelAddress)
	return (*Registration)(r), err
}

// Close completes the PE's operations, as Quiet does, and ends the registration. No running kernel
// may still use the memory in a call. After an error it can be repeated; after success or the PE's
// Close it does nothing.
func (r *Registration) Close(ctx context.Context) error { return (*core.Registration)(r).Close(ctx) }
