package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"math"
	"math/bits"
	"reflect"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
)

// heapAligns are the alignments that the heaps have on every PE.
var heapAligns = [2]uint64{memref.Host: ipc.HeapAlign, memref.Device: gdrcopy.Page}

var byteType = reflect.TypeFor[byte]()

// allocation is what the program has been given of an array, which is longer if it had to be aligned.
type allocation struct {
	array *core.Array
	given memref.Ref
}

// warn logs why a call has failed that the program is left to handle.
func (p *process) warn(what string, err error) {
	logs.For(p.env.Logger(), logs.Memory).Warn(what, "pe", p.pe.Rank(), "why", err)
}

// allocArray allocates bytes, and tells C how far the heaps have grown.
func (p *process) allocArray(memory memref.Memory, bytes int) (*core.Array, error) {
	if _, err := p.teamForHost(C.WARPRAIL_WORLD); err != nil {
		return nil, err
	}
	defer p.shared.shareExtents(p.pe.Heaps())
	return p.pe.Alloc(background, memory, bytes, byteType)
}

// alloc returns the address 0 if there is no such memory to be had.
func (p *process) alloc(memory memref.Memory, bytes, alignment uint64) (C.uintptr_t, error) {
	if bits.OnesCount64(alignment) > 1 || alignment > heapAligns[memory&1] {
		if p.pe.Rank() == 0 {
			p.warn("an allocation has failed", fmt.Errorf("its alignment is %d, and must be a power of two up to %s", alignment, config.FormatSize(heapAligns[memory&1])))
		}
		return 0, p.barrier()
	}
	slack := max(alignment, heap.Align) - heap.Align
	array, err := p.allocArray(memory, int(min(bytes, math.MaxInt-slack)+slack))
	if p.refused(err) {
		if p.pe.Rank() == 0 {
			p.warn("an allocation has failed", err)
		}
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	skip := -array.Ref().Address() % max(alignment, 1)
	given := array.Ref().Sub(int(skip), int(bytes))
	address := C.uintptr_t(given.Address())
	p.allocations.Store(address, allocation{array, given})
	return address, nil
}

func (p *process) allocation(address C.uintptr_t) (allocation, error) {
	a, ok := p.allocations.Load(address)
	if !ok {
		return allocation{}, refuse(p.pe.Teams().World(), fmt.Errorf("%w: %#x is not a symmetric allocation, or has been freed", errs.ErrOutOfRange, address))
	}
	return a.(allocation), nil
}

func (p *process) free(address C.uintptr_t) error {
	if _, err := p.teamForHost(C.WARPRAIL_WORLD); err != nil {
		return err
	}
	a, err := p.allocation(address)
	if err == nil {
		err = a.array.Free(background)
	}
	if err == nil {
		p.allocations.Delete(address)
	}
	return err
}

func (p *process) realloc(address C.uintptr_t, bytes uint64) (C.uintptr_t, error) {
	old, err := p.allocation(address)
	if err != nil {
		return 0, err
	}
	moved, err := p.alloc(old.given.Memory(), bytes, 0)
	if moved == 0 {
		return 0, err
	}
	a, _ := p.allocation(moved) // it has just been made
	kept := old.given.Part(0, a.given.Len())
	if err := p.pe.RMA().Put(p.pe.Rank(), &a.given, 0, &kept, nil, true); err != nil {
		return 0, err
	}
	return moved, p.free(address) // whose barrier completes the copy
}

//export goAlloc
func goAlloc(memory C.int, bytes, alignment C.size_t, result *C.uintptr_t) C.int {
	var err error
	*result, err = self.alloc(memref.Memory(memory), uint64(bytes), uint64(alignment))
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

func (p *process) register(local C.uintptr_t, bytes int) (*core.Registration, error) {
	if _, taken := p.registrations.Load(local); taken || local == 0 || bytes < 0 {
		return nil, fmt.Errorf("%w: %#x is null, or is registered already", errs.ErrOutOfRange, local)
	}
	buffer := memref.OfBytes(hostBytes(local, bytes))
	if p.memory.gpu != nil {
		onGPU, err := p.memory.onGPU(local, managedAsDevice)
		if onGPU {
			buffer, err = p.memory.inGPUAllocation(local, bytes, 1)
		}
		if err != nil {
			return nil, err
		}
	}
	return p.pe.Register(&buffer, 0)
}

//export goRegister
func goRegister(local C.uintptr_t, bytes C.size_t) C.int {
	r, err := self.register(local, int(bytes))
	if err != nil {
		self.warn("a registration has failed", err)
	} else {
		self.registrations.Store(local, r)
	}
	return codeOf(err)
}

//export goUnregister
func goUnregister(local C.uintptr_t) C.int {
	err := fmt.Errorf("%w: %#x is not registered", errs.ErrOutOfRange, local)
	if r, ok := self.registrations.Load(local); ok {
		err = r.(*core.Registration).Close(background)
	}
	if err != nil {
		self.warn("a registration could not be ended", err)
	} else {
		self.registrations.Delete(local)
	}
	return codeOf(err)
}
