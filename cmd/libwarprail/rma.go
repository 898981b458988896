package main

// #include "calls.h"
import "C"

import (
	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// transfer is a wr_transfer in core's terms. One without strides has elements of one byte.
type transfer struct {
	rank          int
	remote, local memref.Ref
	strides       core.Strides // N is 1 if there are none
	gets          bool
	blocking      bool

	// A put's signal. The parts are held by value, so that a put allocates nothing.
	signals, adds bool
	word          memref.Ref
	value         uint64
}

func inDeviceHeap(heapAddress C.uint64_t) bool {
	memory, _ := memref.SplitAddress(uint64(heapAddress))
	return memory == memref.Device
}

// resolve fills in t, which is a get if gets is set.
func (t *transfer) resolve(s *addressSpace, c *C.wr_transfer, gets bool, managed managedAs) (err error) {
	t.rank, t.gets, t.blocking = int(c.pe), gets, bool(c.blocking)
	t.strides = core.Strides{N: int(c.count), Remote: int(c.remote_stride), Local: int(c.local_stride)}
	remoteCount, localCount, size := uint64(c.size), uint64(c.size), uint64(1)
	if c.count > 1 {
		remoteCount, localCount = extent(uint64(c.count), uint64(c.remote_stride)), extent(uint64(c.count), uint64(c.local_stride))
		size = uint64(c.size)
	}
	if gets {
		t.local, err = s.locateDestination(c.local, localCount, size, managed)
	} else {
		t.local, err = s.locate(c.local, localCount, size, managed)
	}
	if err != nil {
		return err
	}
	t.remote, err = s.heaps.At(uint64(c.remote), int(remoteCount), int(size))
	if err != nil || !c.signals {
		return err
	}
	t.signals, t.adds, t.value = true, bool(c.adds), uint64(c.value)
	t.word, err = s.heaps.At(uint64(c.word), 1, 8)
	return err
}

func (t *transfer) signal() core.Signal {
	return core.Signal{Word: &t.word, Value: t.value, Add: t.adds}
}

func (t *transfer) strided() bool { return t.strides.N > 1 }

func (t *transfer) run(rma *core.RMA) error {
	switch {
	case t.strided() && t.gets:
		return rma.GetStrided(background, &t.local, t.rank, &t.remote, 0, t.strides)
	case t.strided():
		return rma.PutStrided(t.rank, &t.remote, 0, &t.local, t.strides)
	case t.gets:
		return rma.Get(background, &t.local, t.rank, &t.remote, 0, t.blocking)
	case t.signals:
		signal := t.signal()
		return rma.Put(t.rank, &t.remote, 0, &t.local, &signal, t.blocking)
	}
	return rma.Put(t.rank, &t.remote, 0, &t.local, nil, t.blocking)
}

// transfer does a put or a get.
func (p *process) transfer(c *C.wr_transfer, gets bool) error {
	if err := p.checkOwnHeap(c.pe, c.remote); err != nil {
		return err
	}
	var t transfer
	managed := managedAs(inDeviceHeap(c.remote)) // the same as the memory at the other end
	if err := t.resolve(&p.memory, c, gets, managed); err != nil {
		return err
	}
	return t.run(p.pe.RMA())
}

// checkOwnHeap refuses a call on this PE's device heap once the program has reset the GPU.
func (p *process) checkOwnHeap(pe C.int, remote C.uint64_t) error {
	if inDeviceHeap(remote) && int(pe) == p.pe.Rank() && p.memory.wasReset() {
		return cudrv.ErrReset
	}
	return nil
}

//export goPut
func goPut(c *C.wr_transfer) C.int { return status(self.transfer(c, false)) }

//export goGet
func goGet(c *C.wr_transfer) C.int { return status(self.transfer(c, true)) }

// word refers to one word on a PE, for an atomic.
func (p *process) word(pe C.int, remote C.uint64_t, size int) (memref.Ref, error) {
	if err := p.checkOwnHeap(pe, remote); err != nil {
		return memref.Ref{}, err
	}
	return p.pe.Heaps().At(uint64(remote), 1, size)
}

//export goAtomic
func goAtomic(pe C.int, remote C.uint64_t, kind C.int, operand, comparand C.uint64_t, old *C.uint64_t) C.int {
	op := amo.Op{Kind: amo.Kind(kind), Operand: uint64(operand), Comparand: uint64(comparand)}
	word, err := self.word(pe, remote, int(op.Kind.Size()))
	if err != nil {
		return status(err)
	}
	bits, err := self.pe.RMA().Atomic(background, int(pe), &word, 0, op, old != nil)
	if old != nil {
		*old = C.uint64_t(bits & (^uint64(0) >> (64 - 8*op.Kind.Size())))
	}
	return status(err)
}

//export goPush
func goPush() C.int { return status(self.pe.Engine().Push()) }

//export goFence
func goFence() C.int { return status(self.pe.RMA().Fence()) }

//export goQuiet
func goQuiet() C.int { return status(self.pe.Quiet(background)) }
