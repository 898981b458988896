// Package apply stores what arrives: it runs the records of a checked message, and the copies that go
// with them, on a heap.
//
// Every way of doing so is a Queue, which takes jobs in order and counts those that are done:
//
//	ToHost      stores in a host heap at once
//	ToDevice    stores in device memory, by GDRCopy's window, inline delivery, a burst
//	            kernel or a device.Queue, whichever is quickest for the job
//	FromDevice  copies out of device memory
//
// The device's queues wait for the GPU on goroutines of their own, so that the proxy goes on meanwhile.
package apply

import (
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// Queue runs jobs in order. Its methods never block for long, and one goroutine at a time may call them.
type Queue interface {
	// Submit takes a job, or returns false if the queue is full.
	Submit(job Job) bool
	// Done counts the finished jobs, whose effects are visible to kernels and to the host.
	Done() uint64
	// Err is the driver error that has stopped the queue, if any.
	Err() error
	// Stalled is how long the driver is holding up a job, or has just held one up. It is usually zero.
	Stalled() time.Duration
	// Stop drops the remaining jobs, and returns once the queue uses none of their memory.
	Stop()
}

// Job is work on a heap. Its slices stay the queue's until it is done. ToHost takes only the first
// two fields, and FromDevice only Data, Address and Parts. ToDevice does the Flush, then the Records,
// and then one copy.
type Job struct {
	Records  wire.Records // already checked
	Response []byte       // filled with what the records fetch, in order; exactly that long
	Heap     uint64       // the device address that the records' offsets count from

	Data         []byte // pinned bytes: the source for ToDevice, the destination for FromDevice
	Address      uint64 // where Data, or the copy of From, belongs
	Parts        []Part // if there are any, Data belongs in these, one after another; ToDevice's do not overlap
	From, Length uint64 // device memory to copy, in the place of Data
	Gets         bool   // that is a peer's heap
	Flush        bool   // make a NIC's completed writes visible first
}

// Part is a run of device memory, at an offset from a job's Address.
type Part = device.Part

// runs yields each run of the job's Data, and its address.
func (j *Job) runs(yield func(address uint64, data []byte) bool) {
	if len(j.Parts) == 0 {
		yield(j.Address, j.Data)
	}
	for i, data := 0, j.Data; i < len(j.Parts) && yield(j.Address+j.Parts[i].Offset, data[:j.Parts[i].Length]); i++ {
		data = data[j.Parts[i].Length:]
	}
}
