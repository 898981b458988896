package main

// #include "calls.h"
import "C"

import (
	"fmt"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/stream"
)

// streamCall is a call that is to be queued on a stream.
type streamCall struct {
	process *process
	name    string
	stream  uintptr
}

func onStream(name *C.char, handle C.uintptr_t) streamCall {
	return streamCall{self, C.GoString(name), uintptr(handle)}
}

// enqueue ends the job if the call fails later, before the stream can go on to use its result.
func (s streamCall) enqueue(call stream.Call) C.int {
	p := s.process
	noteGPUIssues()
	p.streams.used.Store(true)
	call.Name, call.EndsJob = s.name, !bool(C.wr_has_handler())
	call.Failed = func(err error) {
		if !C.wr_has_handler() {
			exitIfAsked(err)
			fail(fmt.Sprintf("PE %d: %s: %v", p.pe.Rank(), s.name, err))
		}
	}
	return status(stream.Enqueue(p.pe, s.stream, call))
}

func (s streamCall) enqueueDescriptor(d stream.Descriptor) C.int {
	return s.enqueue(stream.Call{Descriptors: []stream.Descriptor{d}})
}

//export goStreamTransfer
func goStreamTransfer(name *C.char, handle C.uintptr_t, given *C.wr_transfer, gets C.bool) C.int {
	s, c, rma := onStream(name, handle), *given, self.pe.RMA()
	var t transfer
	managed := managedAs(c.count == 1 || inDeviceHeap(c.remote)) // the CPU does a strided transfer to the host heap
	if err := t.resolve(&self.memory, &c, bool(gets), managed); err != nil {
		return status(err)
	}
	if t.strided() { // no descriptor has strides
		return s.enqueue(stream.Call{Targets: []int{t.rank}, Work: func() error { return t.run(rma) }})
	}
	d := stream.Descriptor{Verb: stream.Put, Rank: t.rank, Remote: &t.remote, Local: t.local}
	if t.gets {
		d.Verb = stream.Get
	} else if t.signals {
		d.Verb, d.Signal, d.Value = stream.PutSignal, t.signal(), t.value
	}
	return s.enqueue(stream.Call{Descriptors: []stream.Descriptor{d}, Blocking: t.blocking})
}

// goStreamUpdate stores or adds to one element, after the stream's earlier puts to that PE.
//
//export goStreamUpdate
func goStreamUpdate(name *C.char, handle C.uintptr_t, pe C.int, remote, bits C.uint64_t, size C.size_t, adds C.bool) C.int {
	element, err := self.pe.Heaps().At(uint64(remote), 1, int(size))
	if err != nil {
		return status(err)
	}
	return onStream(name, handle).enqueueDescriptor(stream.Descriptor{
		Verb: stream.WriteValue, Rank: int(pe), Remote: &element, Value: uint64(bits), Signal: core.Signal{Add: bool(adds)},
	})
}

//export goStreamQuiet
func goStreamQuiet(name *C.char, handle C.uintptr_t) C.int {
	return onStream(name, handle).enqueueDescriptor(stream.Descriptor{Verb: stream.Quiet})
}

//export goStreamSynchronize
func goStreamSynchronize(handle C.uintptr_t) C.int {
	return status(stream.Synchronize(self.pe, uintptr(handle)))
}

//export goStreamWait
func goStreamWait(name *C.char, handle C.uintptr_t, given *C.warprail_condition, address C.uint64_t) C.int {
	s, p, c := onStream(name, handle), self, *given
	condition, err := newCondition(p.pe.Heaps(), &c, address)
	if err != nil {
		return status(err)
	}
	if c.size >= 4 && c.count == 1 && c.skip == nil && c.each == 0 {
		return s.enqueueDescriptor(stream.Descriptor{
			Verb: stream.WaitValue, Remote: condition.Words, Cmp: condition.Cmp, Value: condition.Value, Signed: condition.Signed,
		})
	}
	return s.enqueue(stream.Call{Work: func() error {
		now := condition // a graph may run this again, and on several streams at once
		if err := p.memory.readArrays(&now, &c); err != nil {
			return err
		}
		_, err := p.pe.Wait(background, &now)
		return err
	}})
}
