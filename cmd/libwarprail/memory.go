package main

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// heapAligns are the alignments that the heaps have on every PE.
var heapAligns = [2]uint64{shmem.Host: ipc.HeapAlign, shmem.Device: gdrcopy.Page}

// allocation is the elements of an array from skip on.
type allocation struct {
	array       *shmem.Array[byte]
	skip, bytes int
}

// memories are what the program has allocated and registered, by address.
type memories struct {
	allocations   sync.Map
	registrations sync.Map
}

// warn logs why a call has failed that the program is left to handle.
func (p *process) warn(what string, err error) {
	logs.For(p.env.Logger(), logs.Memory).Warn(what, "pe", p.pe.Rank(), "why", err)
}

// alloc returns the address 0 if there is no such memory to be had.
func (p *process) alloc(memory shmem.Memory, bytes, alignment uint64) (C.uintptr_t, error) {
	var slack uint64
	if alignment > heap.Align && alignment <= heapAligns[memory&1] {
		slack = alignment - heap.Align
	}
	if bits.OnesCount64(alignment) > 1 || alignment > heapAligns[memory&1] {
		if p.pe.Rank() == 0 {
			p.warn("an allocation has failed", fmt.Errorf("its alignment is %d, and must be a power of two up to %s", alignment, config.FormatSize(heapAligns[memory&1])))
		}
		return 0, p.pe.Barrier(background)
	}
	array, err := shmem.Alloc[byte](background, p.pe, int(min(bytes, math.MaxInt-slack)+slack), memory)
	if p.refused(err) {
		if p.pe.Rank() == 0 {
			p.warn("an allocation has failed", err)
		}
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	var start uint64
	if memory == shmem.Host {
		start = uint64(uintptr(unsafe.Pointer(&array.Local()[0])))
	} else {
		arg, err := array.KernelArg(p.gpu)
		if err != nil {
			return 0, err
		}
		start = binary.NativeEndian.Uint64(arg)
	}
	skip := -start % max(alignment, 1)
	p.memories.allocations.Store(C.uintptr_t(start+skip), allocation{array, int(skip), int(bytes)})
	return C.uintptr_t(start + skip), nil
}

func (p *process) allocation(address C.uintptr_t) (allocation, error) {
	a, ok := p.memories.allocations.Load(address)
	if !ok {
		return allocation{}, refuse(p.pe.World(), fmt.Errorf("%w: %#x is not a symmetric allocation, or has been freed", shmem.ErrOutOfRange, address))
	}
	return a.(allocation), nil
}

func (p *process) free(address C.uintptr_t) error {
	a, err := p.allocation(address)
	if err == nil {
		err = a.array.Free(background)
	}
	if err == nil {
		p.memories.allocations.Delete(address)
	}
	return err
}

func (p *process) realloc(address C.uintptr_t, bytes uint64) (C.uintptr_t, error) {
	old, err := p.allocation(address)
	if err != nil {
		return 0, err
	}
	moved, err := p.alloc(old.array.Memory(), bytes, 0)
	if moved == 0 {
		return 0, err
	}
	a, _ := p.allocation(moved) // it has just been made
	if err := a.array.PutFrom(p.pe.Rank(), 0, old.array, old.skip, min(old.bytes, a.bytes)); err != nil {
		return 0, err
	}
	return moved, p.free(address) // whose barrier completes the copy
}

//export goAlloc
func goAlloc(memory C.int, bytes, alignment C.size_t, result *C.uintptr_t) C.int {
	var err error
	*result, err = self.alloc(shmem.Memory(memory), uint64(bytes), uint64(alignment))
	return status(err)
}

//export goRealloc
func goRealloc(old C.uintptr_t, bytes C.size_t, result *C.uintptr_t) C.int {
	var err error
	*result, err = self.realloc(old, uint64(bytes))
	return status(err)
}

//export goFree
func goFree(address C.uintptr_t) C.int { return status(self.free(address)) }

func (p *process) register(local C.uintptr_t, bytes int) (r *shmem.Registration, err error) {
	if _, taken := p.memories.registrations.Load(local); taken || local == 0 || bytes < 0 {
		return nil, fmt.Errorf("%w: %#x is null, or is registered already", shmem.ErrOutOfRange, local)
	}
	onGPU, err := p.onGPU(local)
	if err != nil {
		return nil, err
	}
	if !onGPU {
		return shmem.Register(p.pe, unsafe.Slice((*byte)(pointer(local)), bytes))
	}
	buffer, err := gpu.Adopt[byte](p.gpu, uintptr(local), bytes)
	if err != nil {
		return nil, err
	}
	return shmem.RegisterGPU(p.pe, buffer)
}

//export goRegister
func goRegister(local C.uintptr_t, bytes C.size_t) C.int {
	r, err := self.register(local, int(bytes))
	if err != nil {
		self.warn("a registration has failed", err)
	} else {
		self.memories.registrations.Store(local, r)
	}
	return codeOf(err)
}

//export goUnregister
func goUnregister(local C.uintptr_t) C.int {
	err := fmt.Errorf("%w: %#x is not registered", shmem.ErrOutOfRange, local)
	if r, ok := self.memories.registrations.Load(local); ok {
		err = r.(*shmem.Registration).Close(background)
	}
	if err != nil {
		self.warn("a registration could not be ended", err)
	} else {
		self.memories.registrations.Delete(local)
	}
	return codeOf(err)
}
