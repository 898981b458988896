package shmem

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/plain"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
)

// PutGPU is Put from n elements of a buffer on the PE's GPU, from the index from on. The work that
// fills them must have finished.
func (a *Array[T]) PutGPU(rank, index int, src *gpu.Buffer[T], from, n int) error {
	return a.putGPU(&proxy.Transfer{Rank: rank, Blocking: true}, index, src, from, n)
}

// PutGPUNBI is PutGPU on the terms of PutNBI.
func (a *Array[T]) PutGPUNBI(rank, index int, src *gpu.Buffer[T], from, n int) error {
	return a.putGPU(&proxy.Transfer{Rank: rank}, index, src, from, n)
}

// GetGPU is Get for n elements, into a buffer on the PE's GPU from the index to on.
func (a *Array[T]) GetGPU(ctx context.Context, dst *gpu.Buffer[T], to, rank, index, n int) error {
	return a.getGPU(ctx, &proxy.Transfer{Rank: rank, Blocking: true}, dst, to, index, n)
}

// GetGPUNBI is GetGPU on the terms of GetNBI.
func (a *Array[T]) GetGPUNBI(dst *gpu.Buffer[T], to, rank, index, n int) error {
	return a.getGPU(context.Background(), &proxy.Transfer{Rank: rank}, dst, to, index, n)
}

func (a *Array[T]) putGPU(c *proxy.Transfer, index int, src *gpu.Buffer[T], from, n int) (err error) {
	if c.Local, err = inBuffer(a.b.pe, src, from, n); err != nil {
		return fmt.Errorf("put to PE %d: source: %w", c.Rank, err)
	}
	return a.b.put(c, index, n, nil)
}

func (a *Array[T]) getGPU(ctx context.Context, c *proxy.Transfer, dst *gpu.Buffer[T], to, index, n int) (err error) {
	if c.Local, err = inBuffer(a.b.pe, dst, to, n); err != nil {
		return fmt.Errorf("get from PE %d: destination: %w", c.Rank, err)
	}
	return a.b.get(ctx, c, index, n)
}

var errNoBuffer = fmt.Errorf("%w: the buffer is nil or empty", ErrOutOfRange)

func inBuffer[T any](pe *PE, b *gpu.Buffer[T], index, n int) (at proxy.Place, err error) {
	if b == nil {
		return at, errNoBuffer
	}
	if err := pe.canUse(b); err != nil {
		return at, err
	}
	if uint(n) > uint(b.Len()) || uint(index) > uint(b.Len()-n) {
		return at, fmt.Errorf("%w: offset %d, length %d, in a buffer of %d elements", ErrOutOfRange, index, n, b.Len())
	}
	return proxy.Place{Area: proxy.AnyDevice, Offset: uint64(b.Addr() + uintptr(index)*unsafe.Sizeof(*new(T)))}, nil
}

// canUse checks that a buffer is live, and within reach of the PE's GPU.
func (pe *PE) canUse(buffer gpu.Arg) error {
	if err := pe.checkMemory(Device); err != nil {
		return err
	}
	_, err := buffer.KernelArg(pe.device)
	return err
}

// Registration is memory outside the heaps that puts read and gets fill without a copy. A PE has up
// to 256. The memory must stay allocated until the registration or the PE is closed.
type Registration struct {
	pe     *PE
	area   proxy.Area
	closed bool
}

// Register registers a slice with the PE's NICs, for Go's calls on any part of it. It is not collective.
func Register[T any](pe *PE, s []T) (*Registration, error) {
	if err := plain.Check(reflect.TypeFor[T]()); err != nil {
		return nil, fmt.Errorf("register a slice: %w: %w", ErrNotSupported, err)
	}
	bytes := bytesOf(s)
	return pe.register(bytes, ring.Heap{Size: uint64(len(bytes))})
}

// RegisterPinned is Register for pinned memory, and also for kernels' calls on it.
func RegisterPinned[T any](pe *PE, b *gpu.HostBuffer[T]) (*Registration, error) {
	if b == nil {
		return pe.register(nil, ring.Heap{})
	}
	if err := pe.canUse(b); err != nil {
		return nil, fmt.Errorf("register a buffer: %w", err)
	}
	bytes := bytesOf(b.Slice())
	return pe.register(bytes, ring.Heap{Base: uint64(b.Addr()), Size: uint64(len(bytes))})
}

// RegisterGPU is Register for device memory, in Go's calls and in kernels'. Without GPUDirect its
// bytes are still staged, but kernels need not carry them.
func RegisterGPU[T any](pe *PE, b *gpu.Buffer[T]) (*Registration, error) {
	at, err := inBuffer(pe, b, 0, 0)
	if err != nil {
		return nil, fmt.Errorf("register a buffer: %w", err)
	}
	return pe.register(nil, ring.Heap{Base: at.Offset, Size: uint64(b.Len()) * uint64(unsafe.Sizeof(*new(T)))})
}

func (pe *PE) register(bytes []byte, buffer ring.Heap) (*Registration, error) {
	if buffer.Size == 0 {
		return nil, fmt.Errorf("register a buffer: %w", errNoBuffer)
	}
	pe.registering.Lock()
	defer pe.registering.Unlock()
	area, err := pe.engine.Register(context.Background(), bytes, buffer)
	if err != nil {
		return nil, fmt.Errorf("register a buffer of %d bytes: %w", buffer.Size, err)
	}
	return &Registration{pe: pe, area: area}, nil
}

// Close completes the PE's operations, as Quiet does, and ends the registration. No running kernel
// may still use the memory in a call. After an error it can be repeated; after success or the PE's
// Close it does nothing.
func (r *Registration) Close(ctx context.Context) error {
	r.pe.registering.Lock()
	defer r.pe.registering.Unlock()
	if r.closed {
		return nil
	}
	err := r.pe.engine.Unregister(ctx, r.area)
	if errors.Is(err, ErrClosed) {
		err = r.pe.Close() // waits for the Close that is delivering the last transfers
	}
	if r.closed = err == nil; r.closed {
		return nil
	}
	return fmt.Errorf("close a registration: %w", err)
}
