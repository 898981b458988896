package gpu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"unsafe"
)

// Buffer is an array in device memory. As a launch argument it is a T*. T holds no pointers.
type Buffer[T any] struct {
	dev     *Device
	addr    uint64
	n       int
	adopted bool
	life    lifetime
}

// Alloc returns n zeroed elements of device memory. It does not wait for running kernels.
func Alloc[T any](d *Device, n int) (*Buffer[T], error) {
	size, err := sizeOf[T](n)
	if err != nil {
		return nil, fmt.Errorf("allocate device memory: %w", err)
	}
	addr, err := d.ctx.Alloc(uint64(max(size, 1)))
	if err != nil {
		return nil, err
	}
	b := &Buffer[T]{dev: d, addr: addr, n: n}
	if err := d.copier.zero(addr, size); err != nil {
		return nil, errors.Join(err, b.Free())
	}
	return b, nil
}

// Adopt wraps n elements at addr that another library allocated on d, after checking that they are
// d's memory, aligned and within one allocation. They must outlive the result, whose Free leaves them
// alone.
func Adopt[T any](d *Device, addr uintptr, n int) (*Buffer[T], error) {
	size, err := sizeOf[T](n)
	if err == nil {
		err = d.checkRange(uint64(addr), uint64(size), uint64(reflect.TypeFor[T]().Align()))
	}
	if err != nil {
		return nil, fmt.Errorf("adopt device pointer %#x: %w", addr, err)
	}
	return &Buffer[T]{dev: d, addr: uint64(addr), n: n, adopted: true}, nil
}

func (d *Device) checkRange(addr, size, align uint64) error {
	r, ok, err := d.ctx.Locate(addr)
	switch {
	case err != nil:
		return err
	case !ok:
		return fmt.Errorf("%w: it is not device memory", ErrOutOfRange)
	case r.Ordinal != d.Ordinal():
		return fmt.Errorf("%w: it belongs to GPU %d, not GPU %d", ErrOutOfRange, r.Ordinal, d.Ordinal())
	case addr%align != 0:
		return fmt.Errorf("%w: it is not aligned to %d bytes", ErrOutOfRange, align)
	case size > r.Start+r.Size-addr:
		return fmt.Errorf("%w: %d bytes are wanted, and its allocation ends after %d", ErrOutOfRange, size, r.Start+r.Size-addr)
	}
	return nil
}

// Len returns the number of elements.
func (b *Buffer[T]) Len() int { return b.n }

// Addr returns the device address of the first element, for other libraries. It is valid until Free.
func (b *Buffer[T]) Addr() uintptr { return uintptr(b.addr) }

// CopyIn copies src to the elements from index on, and returns when they are there. It is not ordered
// with any stream, and runs beside kernels.
func (b *Buffer[T]) CopyIn(index int, src []T) error {
	return b.access(index, len(src), func(addr uint64) error { return b.dev.copier.in(addr, bytesOf(src)) })
}

// CopyOut fills dst with the elements from index on. It is not ordered with any stream: to read a
// kernel's results, synchronise its stream first.
func (b *Buffer[T]) CopyOut(dst []T, index int) error {
	return b.access(index, len(dst), func(addr uint64) error { return b.dev.copier.out(bytesOf(dst), addr) })
}

// access calls use with the address of n elements at index.
func (b *Buffer[T]) access(index, n int, use func(addr uint64) error) error {
	if err := b.life.enter("buffer"); err != nil {
		return err
	}
	defer b.life.leave()
	if index < 0 || index > b.n || n > b.n-index {
		return fmt.Errorf("copy %d elements at index %d: %w: the buffer has %d", n, index, ErrOutOfRange, b.n)
	}
	return use(b.addr + uint64(index)*uint64(reflect.TypeFor[T]().Size()))
}

// KernelArg implements [Arg].
func (b *Buffer[T]) KernelArg(d *Device) ([]byte, error) {
	if err := d.owns("buffer", b.dev); err != nil {
		return nil, err
	}
	return pointerArg(&b.life, b.addr)
}

// Free releases the memory, which no kernel may still be using. While a PE is open on the GPU, the
// release is put off until the last one closes; otherwise it waits for running kernels. It is safe to
// repeat.
func (b *Buffer[T]) Free() error {
	return b.life.end(func() error {
		if b.adopted {
			return nil
		}
		return b.dev.ctx.Defer(func() error { return b.dev.ctx.Free(b.addr) })
	})
}

// HostBuffer is an array in pinned host memory, which Go and running kernels can both use. As a launch
// argument it is a T*. T holds no pointers.
type HostBuffer[T any] struct {
	dev  *Device
	mem  []byte
	addr uint64
	n    int
	life lifetime
}

// AllocHost returns n zeroed elements of pinned host memory. It does not wait for running kernels.
func AllocHost[T any](d *Device, n int) (*HostBuffer[T], error) {
	size, err := sizeOf[T](n)
	if err != nil {
		return nil, fmt.Errorf("allocate pinned memory: %w", err)
	}
	// Even an empty slice must point at a whole element.
	mem, addr, err := d.ctx.AllocHost(uint64(max(size, int(reflect.TypeFor[T]().Size()), 1)))
	if err != nil {
		return nil, err
	}
	clear(mem)
	return &HostBuffer[T]{dev: d, mem: mem, addr: addr, n: n}, nil
}

// Len returns the number of elements.
func (b *HostBuffer[T]) Len() int { return b.n }

// Addr returns the address that kernels use for the first element. It is valid until Free.
func (b *HostBuffer[T]) Addr() uintptr { return uintptr(b.addr) }

// Slice returns the memory itself, which must not be touched after Free. Use sync/atomic on words that
// a running kernel shares. Slice panics if the buffer has been freed.
func (b *HostBuffer[T]) Slice() []T {
	if err := b.life.enter("buffer"); err != nil {
		panic(fmt.Errorf("gpu: HostBuffer.Slice: %w", err))
	}
	defer b.life.leave()
	return unsafe.Slice((*T)(unsafe.Pointer(&b.mem[0])), b.n)
}

// KernelArg implements [Arg]. Pinned memory serves every GPU.
func (b *HostBuffer[T]) KernelArg(*Device) ([]byte, error) { return pointerArg(&b.life, b.addr) }

// Free releases the memory on the terms of [Buffer.Free].
func (b *HostBuffer[T]) Free() error {
	return b.life.end(func() error {
		return b.dev.ctx.Defer(func() error { return b.dev.ctx.FreeHost(b.mem) })
	})
}

func pointerArg(life *lifetime, addr uint64) ([]byte, error) {
	if err := life.enter("buffer"); err != nil {
		return nil, err
	}
	defer life.leave()
	return binary.NativeEndian.AppendUint64(nil, addr), nil
}

// sizeOf returns the size in bytes of n elements, if a GPU can hold their type.
func sizeOf[T any](n int) (int, error) {
	t := reflect.TypeFor[T]()
	if err := checkPlain(t, false); err != nil {
		return 0, fmt.Errorf("element type %v: %w", t, err)
	}
	size := int(t.Size())
	if n < 0 || n > math.MaxInt/max(size, 1) {
		return 0, fmt.Errorf("%w: %d elements of %d bytes", ErrOutOfRange, n, size)
	}
	return n * size, nil
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(reflect.TypeFor[T]().Size()))
}
