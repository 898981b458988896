package proxy

import (
	"cmp"
	"fmt"

	"github.com/warprail/warprail/internal/staging"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/wire"
)

// delivery is one message for the device heap, on its way to the inbound worker.
type delivery struct {
	next    *delivery
	peer    *peer
	job     staging.Job
	end     uint32 // the stream's position after it
	pull    wire.Record
	buffer  uint32
	reading bool
	dropped bool
}

// deliveries is a peer's queue of them. Pulls are read ahead, and all leave in order.
type deliveries struct {
	head, unread, tail *delivery
	slots              int
}

// fifo is a queue that stops allocating once it has grown.
type fifo[T any] struct {
	items []T
	first int
}

func (f *fifo[T]) len() int { return len(f.items) - f.first }

func (f *fifo[T]) push(item T) {
	if len(f.items) == cap(f.items) && f.first > len(f.items)/2 {
		f.items, f.first = f.items[:copy(f.items, f.items[f.first:])], 0
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pop() T {
	f.first++
	return f.items[f.first-1]
}

// copies tracks the staging workers' jobs.
type copies struct {
	in, out         *staging.Worker // nil without a GPU
	arriving        fifo[*delivery]
	leaving         fifo[*item]
	arrived, left   uint64
	reads           []*delivery
	spareDeliveries *delivery
}

// accept checks a whole message for the device heap, and queues it.
func (e *Engine) accept(p *peer, records []byte, end uint32) error {
	var r wire.Record
	for rest := records; len(rest) > 0; {
		var err error
		if r, rest, err = wire.Next(rest, e.heapSize[1]); err != nil {
			return err
		}
		if r.Kind == wire.Vote || e.copies.in == nil {
			return fmt.Errorf("it sent a record of kind %d for the device heap", r.Kind)
		}
	}
	if r.Kind == wire.Pull && (r.Word(0) >= regionCount || r.Word(2) == 0 || r.Offset%8+r.Word(2) > slotSize) {
		return fmt.Errorf("it offered %d bytes of region %d", r.Word(2), r.Word(0))
	}
	d := e.copies.spareDeliveries
	if d == nil {
		d = new(delivery)
	}
	e.copies.spareDeliveries = d.next
	*d = delivery{peer: p, job: staging.Job{Records: records}, end: end}
	if r.Kind == wire.Pull {
		d.pull = r
	}
	q := &p.deliveries
	if q.head == nil {
		q.head = d
	} else {
		q.tail.next = d
	}
	q.unread, q.tail = cmp.Or(q.unread, d), d
	return nil
}

func (e *Engine) deliver(p *peer) {
	q := &p.deliveries
	for q.unread != nil && (q.unread.pull.Kind != wire.Pull || e.read(p, q.unread)) {
		q.unread = q.unread.next
	}
	for d := q.head; d != q.unread && !d.reading; d = q.head {
		if !e.copies.in.Submit(d.job) {
			e.touch(p)
			return
		}
		e.copies.arriving.push(d)
		q.head = d.next
	}
}

func (e *Engine) read(p *peer, d *delivery) bool {
	if p.deliveries.slots >= maxLaneSlots {
		return false
	}
	buffer, ok := e.buffers.pulled.get()
	if !ok {
		e.touch(p)
		return false
	}
	at, length := buffer+uint32(d.pull.Offset%8), d.pull.Word(2) // aligned as in the heap
	e.op[0] = transport.Op{
		Kind: transport.Read, ID: opID(tagRead, p.rank, buffer),
		Local: e.regions[bufferRegion], Offset: uint64(at), Length: length,
		Remote: e.routes[p.rank].keys[d.pull.Word(0)], RemoteOffset: d.pull.Word(1),
	}
	if !e.post(p) {
		e.buffers.pulled.put(buffer)
		return false
	}
	d.buffer, d.reading = buffer, true
	d.job.Data, d.job.Offset = e.buffers.bytes(at, int(length)), d.pull.Offset
	p.deliveries.slots++
	e.copies.reads = append(e.copies.reads, d)
	return true
}

// pulled notes that the read into a buffer has ended.
func (e *Engine) pulled(p *peer, buffer uint32) {
	reads := e.copies.reads
	for i, d := range reads {
		if d.buffer == buffer {
			reads[i] = reads[len(reads)-1]
			e.copies.reads = reads[:len(reads)-1]
			if d.reading = false; d.dropped {
				e.discard(d)
			}
			break
		}
	}
	e.touch(p)
}

func (e *Engine) discard(d *delivery) {
	if d.job.Data != nil {
		e.buffers.pulled.put(d.buffer)
		d.peer.deliveries.slots--
	}
	d.next, e.copies.spareDeliveries = e.copies.spareDeliveries, d
}

// collect handles the jobs that the workers have finished, and reports whether there were any.
func (e *Engine) collect() (worked bool) {
	c := &e.copies
	if c.arriving.len()+c.leaving.len() == 0 {
		return false
	}
	for done := c.in.Done(); c.arrived != done; c.arrived++ {
		d := c.arriving.pop()
		d.peer.streams[wire.Device].applied = d.end
		e.touch(d.peer)
		e.discard(d)
		worked = true
	}
	for done := c.out.Done(); c.left != done; c.left++ {
		it := c.leaving.pop()
		e.sourceRead(it)
		e.touch(it.peer)
		if it.busy = false; it.dropped {
			e.recycle(it)
		}
		worked = true
	}
	if err := cmp.Or(c.in.Err(), c.out.Err()); err != nil {
		e.stop(fmt.Errorf("copy to or from the device heap: %w", err))
	}
	return worked
}
