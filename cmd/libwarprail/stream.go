package main

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/warprail/warprail/internal/core/inside"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// onStream is a call that is to be queued.
type onStream struct {
	*process
	call   string
	stream uintptr
}

// legacyStream is CU_STREAM_LEGACY, which a null handle means too. Its work follows cudaMemset's anyway.
const legacyStream = 1

func on(call *C.char, stream C.uintptr_t) onStream {
	return onStream{self, C.GoString(call), uintptr(stream)}
}

// post ends the job if the call fails later, before the stream can go on to use its result.
// buffers are the call's operands.
func (s onStream) post(p inside.Post, buffers ...C.uintptr_t) C.int {
	if s.stream > legacyStream {
		if err := s.finishMemops(buffers...); err != nil {
			return status(err)
		}
	}
	noteForeign()
	s.streams.used.Store(true)
	p.Failed = func(err error) {
		if !C.wr_has_handler() {
			exitIfAsked(err)
			fail(fmt.Sprintf("PE %d: %s: %v", s.pe.Rank(), s.call, err))
		}
	}
	return status(inside.Enqueue(s.pe, s.stream, p))
}

func (s onStream) describe(d shmem.Descriptor) C.int {
	return s.post(inside.Post{Descriptors: []shmem.Descriptor{d}})
}

// remote is n elements at an address from wr_aim.
func remote[T any](p *process, address C.uint64_t, n int) *shmem.Array[T] {
	return view[T](p, shmem.Memory(address/ring.DeviceBit), uint64(address&^ring.DeviceBit), n)
}

//export goStreamTransfer
func goStreamTransfer(call *C.char, stream C.uintptr_t, given *C.wr_transfer, gets C.bool) C.int {
	s, t := on(call, stream), *given
	if gets {
		if err := s.checkDestination(t.local, t.size); err != nil {
			return status(err)
		}
	}
	if t.count > 1 { // no descriptor has strides
		return s.post(inside.Post{Work: func() error {
			return s.transfer(&t, func(c proxy.Transfer) error {
				if gets {
					return s.Engine.Get(background, &c)
				}
				return s.Engine.Put(&c, nil)
			})
		}}, t.local)
	}
	mine, err := span[byte](s.process, t.local, uint64(t.size), true)
	if err != nil {
		return status(err)
	}
	theirs, rank := remote[byte](s.process, t.remote, int(t.size)), int(t.pe)
	d := shmem.Put(theirs, rank, 0, mine)
	if gets {
		d = shmem.Get(mine, theirs, rank, 0)
	} else if t.signals {
		d = shmem.PutSignal(theirs, rank, 0, mine, shmem.Signal{Word: remote[uint64](s.process, t.word, 1), Value: uint64(t.value), Add: bool(t.adds)})
	}
	return s.post(inside.Post{Descriptors: []shmem.Descriptor{d}, Blocking: bool(t.blocking)}, t.local)
}

//export goStreamUpdate
func goStreamUpdate(call *C.char, stream C.uintptr_t, pe C.int, word, bits C.uint64_t, size C.size_t, adds C.bool) C.int {
	s, rank := on(call, stream), int(pe)
	switch {
	case size == 4:
		return s.describe(shmem.WriteValue(remote[uint32](s.process, word, 1), rank, 0, uint32(bits)))
	case size == 8 && !bool(adds):
		return s.describe(shmem.WriteValue(remote[uint64](s.process, word, 1), rank, 0, uint64(bits)))
	}
	return s.post(inside.Post{Work: func() error {
		if err := s.pe.Fence(); err != nil {
			return err
		}
		if adds {
			return s.pe.Signal(rank, shmem.Signal{Word: remote[uint64](s.process, word, 1), Value: uint64(bits), Add: true})
		}
		return remote[byte](s.process, word, int(size)).Put(rank, 0, binary.LittleEndian.AppendUint64(nil, uint64(bits))[:size])
	}})
}

//export goStreamQuiet
func goStreamQuiet(call *C.char, stream C.uintptr_t) C.int {
	return on(call, stream).describe(shmem.Quiet())
}

//export goStreamSynchronize
func goStreamSynchronize(stream C.uintptr_t) C.int {
	return status(inside.Synchronize(self.pe, uintptr(stream)))
}

func waitValue[T shmem.Integer](p *process, c *C.warprail_condition, address C.uint64_t) shmem.Descriptor {
	return shmem.WaitValue(remote[T](p, address, 1), 0, shmem.Cmp(c.cmp), *(*T)(c.values))
}

// waitValues is by size and sign.
var waitValues = map[[2]int]func(*process, *C.warprail_condition, C.uint64_t) shmem.Descriptor{
	{4, 0}: waitValue[uint32], {4, 1}: waitValue[int32], {8, 0}: waitValue[uint64], {8, 1}: waitValue[int64],
}

//export goStreamWait
func goStreamWait(call *C.char, stream C.uintptr_t, given *C.warprail_condition, address C.uint64_t) C.int {
	s, c := on(call, stream), *given
	if describe, ok := waitValues[[2]int{int(c.size), int(c.is_signed)}]; ok && c.count == 1 && c.skip == nil && c.each == 0 {
		return s.describe(describe(s.process, given, address))
	}
	if c.each == 0 { // it lies on the caller's stack
		c.values = unsafe.Pointer(new(uint64))
		copy(unsafe.Slice((*byte)(c.values), 8), unsafe.Slice((*byte)(given.values), c.size))
	}
	return s.post(inside.Post{Work: func() error { return s.waitForAll(c, address&ring.DeviceBit != 0) }},
		C.uintptr_t(uintptr(given.values)), C.uintptr_t(uintptr(unsafe.Pointer(given.skip))))
}

// waitForAll is wait for a condition whose arrays may be on the GPU.
func (p *process) waitForAll(c C.warprail_condition, onDevice C.bool) error {
	var valuesErr error
	if c.each != 0 {
		c.values, valuesErr = p.snapshot(c.values, c.count, c.size)
	}
	skip, skipErr := p.snapshot(unsafe.Pointer(c.skip), c.count, C.sizeof_int)
	if err := errors.Join(valuesErr, skipErr); err != nil {
		return err
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	pins.Pin(c.values)
	pins.Pin(skip)
	c.skip = (*C.int)(skip)
	return p.wait(&c, onDevice, false, new(C.size_t), new(C.uint64_t))
}

// snapshot copies one or more elements from any memory. It gives nil for nil.
func (p *process) snapshot(from unsafe.Pointer, count, size C.size_t) (unsafe.Pointer, error) {
	if from == nil {
		return nil, nil
	}
	l, err := p.locate(C.uintptr_t(uintptr(from)), uint64(count), uint64(size), true)
	if err != nil {
		return nil, err
	}
	n := int(count * size)
	if l.memory == shmem.Host {
		return unsafe.Pointer(&slices.Clone(elements[byte](l, n))[0]), nil
	}
	buffer, err := gpu.Adopt[byte](p.gpu, uintptr(l.address), n)
	if err != nil {
		return nil, err
	}
	bytes := make([]byte, n)
	return unsafe.Pointer(&bytes[0]), buffer.CopyOut(bytes, 0)
}
