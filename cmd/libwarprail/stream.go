package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/stream"
)

// enqueue queues a call on a stream, under that name.
func enqueue(name *C.char, handle C.uintptr_t, call *stream.Call) C.int {
	p := self
	noteGPUIssues()
	p.streams.used.Store(true)
	call.Name, call.EndsJob, call.Failed = borrowString(name), !bool(C.wr_has_handler()), streamCallFailed
	return status(stream.Enqueue(p.pe, uintptr(handle), call))
}

// borrowString is C.GoString without the copy. The result lasts only as long as s.
func borrowString(s *C.char) string {
	start, n := unsafe.Pointer(s), 0
	for start != nil && *(*byte)(unsafe.Add(start, n)) != 0 {
		n++
	}
	return unsafe.String((*byte)(start), n)
}

// streamCallFailed ends the job for a call that has failed after its return, before the stream can use its result.
func streamCallFailed(name string, err error) {
	if !C.wr_has_handler() {
		exitIfAsked(err)
		fail(fmt.Sprintf("PE %d: %s: %v", self.pe.Rank(), name, err))
	}
}

//export goStreamTransfer
func goStreamTransfer(name *C.char, handle C.uintptr_t, c *C.wr_transfer, gets C.bool) C.int {
	var t transfer
	managed := managedAs(c.count == 1 || inDeviceHeap(c.remote)) // the CPU does a strided transfer to the host heap
	if err := t.resolve(&self.memory, c, bool(gets), managed); err != nil {
		return status(err)
	}
	if t.strided() { // no descriptor has strides
		kept, rma := t, self.pe.RMA() // so that only this case allocates
		return enqueue(name, handle, &stream.Call{Targets: []int{t.rank}, Work: func() error { return kept.run(rma) }})
	}
	call := stream.Call{Descriptor: stream.Descriptor{Verb: stream.Put, Rank: t.rank, Local: t.local}, Remote: t.remote, Blocking: t.blocking}
	if d := &call.Descriptor; t.gets {
		d.Verb = stream.Get
	} else if t.signals {
		d.Verb, d.Signal.Add, d.Value, call.SignalWord = stream.PutSignal, t.adds, t.value, t.word
	}
	return enqueue(name, handle, &call)
}

// goStreamUpdate stores or adds to one element, after the stream's earlier puts to that PE.
//
//export goStreamUpdate
func goStreamUpdate(name *C.char, handle C.uintptr_t, pe C.int, remote, bits C.uint64_t, size C.size_t, adds C.bool) C.int {
	element, err := self.pe.Heaps().At(uint64(remote), 1, int(size))
	if err != nil {
		return status(err)
	}
	return enqueue(name, handle, &stream.Call{
		Descriptor: stream.Descriptor{Verb: stream.WriteValue, Rank: int(pe), Value: uint64(bits), Signal: core.Signal{Add: bool(adds)}},
		Remote:     element,
	})
}

//export goStreamQuiet
func goStreamQuiet(name *C.char, handle C.uintptr_t) C.int {
	return enqueue(name, handle, &stream.Call{Descriptor: stream.Descriptor{Verb: stream.Quiet}})
}

//export goStreamSynchronize
func goStreamSynchronize(handle C.uintptr_t) C.int {
	return status(stream.Synchronize(self.pe, uintptr(handle)))
}

//export goStreamWait
func goStreamWait(name *C.char, handle C.uintptr_t, given *C.warprail_condition, address C.uint64_t) C.int {
	if given.size < 4 || given.count != 1 || given.skip != nil || given.each != 0 {
		return enqueueHostWait(name, handle, *given, address)
	}
	word, err := self.pe.Heaps().At(uint64(address), 1, int(given.size))
	if err != nil {
		return status(err)
	}
	return enqueue(name, handle, &stream.Call{
		Descriptor: stream.Descriptor{Verb: stream.WaitValue, Cmp: core.Cmp(given.cmp), Value: valueOf(given), Signed: given.is_signed != 0},
		Remote:     word,
	})
}

// enqueueHostWait queues a wait that no descriptor can express.
func enqueueHostWait(name *C.char, handle C.uintptr_t, c C.warprail_condition, address C.uint64_t) C.int {
	p := self
	condition, err := newCondition(p.pe.Heaps(), &c, address)
	if err != nil {
		return status(err)
	}
	return enqueue(name, handle, &stream.Call{Work: func() error {
		now := condition // a graph may run this again, and on several streams at once
		if err := p.memory.readArrays(&now, &c); err != nil {
			return err
		}
		_, err := p.pe.Wait(background, &now)
		return err
	}})
}
