package main

// #include "calls.h"
import "C"

import (
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/shmem"
)

// transfer has move carry out a put or a get.
func (p *process) transfer(t *C.wr_transfer, move func(c proxy.Transfer) error) error {
	c := proxy.Transfer{Rank: int(t.pe), Remote: uint64(t.remote), Length: uint64(t.size), Blocking: bool(t.blocking)}
	more, stride := uint64(t.count-1), uint64(t.local_stride)
	if _, err := spanBytes(more, stride); err != nil { // the sum below could overflow
		return err
	}
	bytes := more*stride + c.Length
	l, err := p.locate(t.local, bytes, 1, c.Remote&ring.DeviceBit != 0)
	switch {
	case err != nil:
		return err
	case l.memory == shmem.Host && (!l.inHeap || more != 0):
		c.Data, c.More, c.Stride, c.DataStride = elements[byte](l, int(bytes)), int(more), uint64(t.remote_stride), stride
		return move(c)
	case l.inHeap:
		c.Local = proxy.InHeap(l.offset | uint64(l.memory)*ring.DeviceBit)
	default:
		c.Local = proxy.Place{Area: proxy.AnyDevice, Offset: l.address}
	}
	if more == 0 {
		return move(c)
	}
	c.Blocking = false // the engine strides only through host memory
	for range more + 1 {
		if err := move(c); err != nil {
			return err
		}
		c.Remote, c.Local.Offset = c.Remote+uint64(t.remote_stride), c.Local.Offset+stride
	}
	return p.Engine.Quiet(background)
}

// finishMemopsFor is finishMemops for a transfer that uses this PE's device memory, or signals a device
// word. As with the program's stores, only a fence orders a memset ahead of other transfers.
func (p *process) finishMemopsFor(t *C.wr_transfer) error {
	signalsDevice := bool(t.signals) && t.word&ring.DeviceBit != 0
	if p.gpu != nil && (signalsDevice || p.ownsDeviceAddress(t.pe, t.remote) || onlyOnGPU(t.local)) {
		return p.finishMemops(t.local)
	}
	return nil
}

func (p *process) ownsDeviceAddress(pe C.int, remote C.uint64_t) bool {
	return remote&ring.DeviceBit != 0 && int(pe) == p.pe.Rank()
}

//export goPut
func goPut(t *C.wr_transfer) C.int {
	if err := self.finishMemopsFor(t); err != nil {
		return status(err)
	}
	return status(self.transfer(t, func(c proxy.Transfer) error {
		if !t.signals {
			return self.Engine.Put(&c, nil)
		}
		return self.Engine.Put(&c, &proxy.Signal{Word: uint64(t.word), Value: uint64(t.value), Add: bool(t.adds)})
	}))
}

//export goGet
func goGet(t *C.wr_transfer) C.int {
	if err := self.checkDestination(t.local, t.size); err != nil {
		return status(err)
	}
	if err := self.finishMemopsFor(t); err != nil {
		return status(err)
	}
	return status(self.transfer(t, func(c proxy.Transfer) error { return self.Engine.Get(background, &c) }))
}

//export goAtomic
func goAtomic(pe C.int, remote C.uint64_t, kind C.int, operand, comparand C.uint64_t, old *C.uint64_t) C.int {
	if self.ownsDeviceAddress(pe, remote) {
		if err := self.finishMemops(); err != nil {
			return status(err)
		}
	}
	op := amo.Op{Kind: amo.Kind(kind), Operand: uint64(operand), Comparand: uint64(comparand)}
	bits, err := self.Engine.Atomic(background, int(pe), uint64(remote), op, old != nil)
	if old != nil {
		*old = C.uint64_t(bits & (^uint64(0) >> (64 - 8*op.Kind.Size())))
	}
	return status(err)
}

//export goPush
func goPush() C.int { return status(self.Engine.Push()) }

//export goFence
func goFence() C.int {
	if err := self.finishMemops(); err != nil {
		return status(err)
	}
	return status(self.pe.Fence())
}

//export goQuiet
func goQuiet() C.int {
	if err := self.finishMemops(); err != nil {
		return status(err)
	}
	return status(self.pe.Quiet(background))
}
