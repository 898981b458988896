package main

// #include "calls.h"
// #include "pointer.h"
import "C"

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/shmem"
)

// findDriver lets C tell GPU memory from the host's, also in a PE that takes no GPU.
func findDriver() { C.wr_only_on_gpu = (*[0]byte)(cudrv.PointerTest()) }

// onlyOnGPU reports whether an address is GPU memory that the CPU cannot use.
func onlyOnGPU(address C.uintptr_t) bool {
	inHostHeap := address-C.wr.host.base < C.uintptr_t(C.wr.host.size) // spares a call of C
	return C.wr_only_on_gpu != nil && !inHostHeap && !bool(C.wr_on_host(pointer(address)))
}

// readable reports whether the CPU can load the byte at an address.
//
//go:noinline
func readable(address C.uintptr_t) (ok bool, value byte) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // the fault is the answer
	return true, *(*byte)(pointer(address))
}

// checkReadable refuses host memory of which either end is not mapped. In Go a fault would end the
// process with a dump of every goroutine.
func checkReadable(address C.uintptr_t, bytes uint64) error {
	first, _ := readable(address)
	last, _ := readable(address + C.uintptr_t(bytes-1))
	if !first || !last {
		return fmt.Errorf("%w: the %d bytes at %#x are not all host memory, nor GPU memory that is still allocated", shmem.ErrOutOfRange, bytes, address)
	}
	return nil
}

// writable reports whether the CPU can store to the byte at an address, which it leaves as it is.
func writable(address C.uintptr_t) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // the fault is the answer
	atomic.OrUint32((*uint32)(pointer(address&^3)), 0)
	return true
}

// checkDestination refuses read-only host memory, unless count is 0. Other mistakes are left to locate.
func (p *process) checkDestination(address C.uintptr_t, count C.size_t) error {
	if count == 0 {
		return nil
	}
	l, err := p.locate(address, 1, 1, true)
	if err == nil && !l.inHeap && l.memory == shmem.Host && !writable(address) {
		return fmt.Errorf("%w: the destination at %#x is read-only", shmem.ErrOutOfRange, address)
	}
	return nil
}

//export goIsReadable
func goIsReadable(address C.uintptr_t) C.bool { return checkReadable(address, 1) == nil }

// finishMemops waits for the program's cudaMemset and cudaMemcpy calls on the heaps and on a call's own
// buffers, on the terms of device.Memory.FinishMemops.
func (p *process) finishMemops(buffers ...C.uintptr_t) error {
	if p.gpu == nil {
		return nil
	}
	if err := p.finishMemopsOn(buffers...); err != nil {
		return err
	}
	return p.Memory.FinishMemops()
}

// finishMemopsOn is finishMemops without the heaps.
func (p *process) finishMemopsOn(buffers ...C.uintptr_t) error {
	for _, address := range buffers {
		if p.gpu == nil || address == 0 || p.inHeap(address) || !onlyOnGPU(address) {
			continue
		}
		if err := p.Memory.FinishMemopsOn(uint64(address)); err != nil {
			return err
		}
	}
	return nil
}

//export goExposePeer
func goExposePeer(pe C.int) C.int {
	self.Memory.AddHeap(self.Near[pe].Device)
	return 0
}

// strided is elements of this PE, in any memory, that the CPU reads or fills through a copy.
type strided struct {
	local
	size, stride uint64 // in bytes
}

// strided checks count elements that lie stride elements apart.
func (p *process) strided(address C.uintptr_t, count, size, stride uint64) (strided, error) {
	if count == 0 {
		return strided{size: size, stride: size}, nil
	}
	if _, err := spanBytes(count-1, stride); err != nil { // the sum below could overflow
		return strided{}, err
	}
	l, err := p.locate(address, (count-1)*stride+1, size, false)
	if err == nil && l.memory == shmem.Device {
		err = p.finishMemops(address)
	}
	return strided{l, size, stride * size}, err
}

// read fills packed with the elements, end to end.
func (p *process) read(packed []byte, s strided) error { return p.copyStrided(packed, s, false) }

// write is the reverse of read.
func (p *process) write(s strided, packed []byte) error { return p.copyStrided(packed, s, true) }

func (p *process) copyStrided(packed []byte, s strided, writes bool) error {
	if s.memory == shmem.Device {
		return p.Memory.CopyStrided(background, packed, s.address, s.size, s.stride, writes)
	}
	size := int(s.size)
	if s.stride == s.size {
		size = len(packed)
	}
	for ; len(packed) > 0; packed, s.address = packed[size:], s.address+s.stride {
		if writes {
			copy(elements[byte](s.local, size), packed)
		} else {
			copy(packed, elements[byte](s.local, size))
		}
	}
	return nil
}

//export goCheckBuffer
func goCheckBuffer(address C.uintptr_t, count, size C.size_t) C.int {
	_, err := self.locate(address, uint64(count), uint64(size), false)
	return status(cmp.Or(err, self.checkDestination(address, count)))
}

//export goRead
func goRead(host, from C.uintptr_t, bytes C.size_t) C.int {
	s, err := self.strided(from, uint64(bytes), 1, 1)
	if err == nil {
		err = self.read(elements[byte](local{address: uint64(host)}, int(bytes)), s)
	}
	return status(err)
}

//export goWrite
func goWrite(to, host C.uintptr_t, bytes C.size_t) C.int {
	s, err := self.strided(to, uint64(bytes), 1, 1)
	err = cmp.Or(err, self.checkDestination(to, bytes))
	if err == nil {
		err = self.write(s, elements[byte](local{address: uint64(host)}, int(bytes)))
	}
	return status(err)
}
