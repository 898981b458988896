package rma

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/fifo"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// action is what follows a copy job.
type action uint8

const (
	thenNothing     action = iota
	thenAcknowledge        // a peer's message has been applied
	thenStart              // a put's fragment is in its bounce buffer
	thenLand               // a get's fragment is in its bounce buffer
	thenFinish             // a request is complete
)

// copyJob is a job and its completion action.
type copyJob struct {
	apply.Job
	then     action
	request  *request
	delivery *delivery
}

func (j *copyJob) complete() {
	switch r := j.request; j.then {
	case thenAcknowledge:
		j.delivery.applied()
	case thenStart:
		r.release()
		r.queue.peer.schedule()
		r.busy = false
		if r.dropped {
			r.layer().requests.recycle(r)
		}
	case thenLand:
		r.land()
	case thenFinish:
		r.applied(j.Response)
		r.finish(true)
	}
}

// CopyQueue is an apply.Queue and its unfinished jobs, of which it may not have room for all.
type CopyQueue struct {
	// Queue is set before the layer is used. It stays nil for a heap or a GPU that this PE lacks.
	Queue apply.Queue

	jobs                   fifo.Queue[copyJob]
	given, submitted, done uint64
}

// Given counts the jobs so far.
func (q *CopyQueue) Given() uint64 { return q.given }

// Done counts those whose completion actions have run.
func (q *CopyQueue) Done() uint64 { return q.done }

func (q *CopyQueue) submit(job copyJob) {
	q.jobs.Push(job)
	q.given++
	q.refill()
}

func (q *CopyQueue) refill() {
	for q.submitted != q.given && q.Queue.Submit(q.jobs.At(int(q.submitted-q.done)).Job) {
		q.submitted++
	}
}

// collect runs the completion actions of the jobs that are done, and reports whether there were any.
func (q *CopyQueue) collect() (worked bool) {
	if q.given == q.done {
		return false
	}
	for done := q.Queue.Done(); q.done != done; worked = true {
		q.done++
		job := q.jobs.Pop()
		job.complete()
	}
	q.refill()
	return worked
}

// Copies is the queues that store in this PE's heaps, and that copy to and from its GPU.
type Copies struct {
	ToHost, ToDevice, FromDevice CopyQueue

	spareDeliveries *delivery
	spareResponses  [][]byte
}

func (c *Copies) all() [3]*CopyQueue { return [...]*CopyQueue{&c.ToDevice, &c.FromDevice, &c.ToHost} }

func (c *Copies) pending() bool {
	return c.ToHost.jobs.Len()+c.ToDevice.jobs.Len()+c.FromDevice.jobs.Len() > 0
}

// Collect handles the copy jobs that are done, and reports whether there were any.
func (l *Layer) Collect() (worked bool) {
	c := &l.Copies
	if !c.pending() {
		return false
	}
	for _, q := range c.all() {
		worked = q.collect() || worked
	}
	if c.FromDevice.Queue == nil {
		return worked
	}
	if err := cmp.Or(c.ToDevice.Queue.Err(), c.FromDevice.Queue.Err()); err != nil {
		l.cfg.Events.Broken(fmt.Errorf("copy to or from the device heap: %w", err))
	}
	return worked
}

// Stalled is how long the driver is holding up a copy, or has just held one up. It is usually zero.
func (c *Copies) Stalled() (longest time.Duration) {
	for _, q := range c.all() {
		if q.Queue != nil {
			longest = max(longest, q.Queue.Stalled())
		}
	}
	return longest
}

// Applying reports whether a message from a peer has yet to be applied.
func (c *Copies) Applying(p *Peer) bool {
	for _, q := range c.all() {
		for i := range q.jobs.Len() {
			if d := q.jobs.At(i).delivery; d != nil && d.peer == p {
				return true
			}
		}
	}
	return false
}

// StoreOnDevice queues the store of a word at a device address, and returns the count that ToDevice's Done
// has once kernels see it.
func (c *Copies) StoreOnDevice(address, value uint64) (done uint64) {
	c.ToDevice.submit(copyJob{Job: apply.Job{Records: oneRecord(wire.Set, value), Heap: address}})
	return c.ToDevice.given
}

// Stop stops the queues, which may wait for the driver. It needs no mutex once nothing steps the layer.
func (c *Copies) Stop() {
	for _, q := range c.all() {
		if q.Queue != nil {
			q.Queue.Stop()
		}
	}
}

func (c *Copies) newDelivery() *delivery {
	d := c.spareDeliveries
	if d == nil {
		return new(delivery)
	}
	c.spareDeliveries = d.next
	*d = delivery{parts: d.parts[:0]}
	return d
}

// responseRoom returns n bytes for a job's response, to be given to recycleResponse afterwards.
func (c *Copies) responseRoom(n uint64) (room []byte) {
	if last := len(c.spareResponses) - 1; last >= 0 && n > 0 {
		room, c.spareResponses = c.spareResponses[last], c.spareResponses[:last]
	}
	return slices.Grow(room[:0], int(n))[:n]
}

func (c *Copies) recycleResponse(room []byte) {
	if cap(room) > 0 && len(c.spareResponses) < 64 {
		c.spareResponses = append(c.spareResponses, room)
	}
}
