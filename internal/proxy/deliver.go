package proxy

import (
	"cmp"
	"fmt"

	"github.com/warprail/warprail/internal/proxy/staging"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// delivery is one message for the device heap, on its way to the inbound worker.
type delivery struct {
	next    *delivery
	peer    *peer
	job     staging.Job
	end     uint32 // the stream's position after it
	pull    wire.Record
	parts   []staging.Part // where the pull's bytes go
	length  uint64         // of them all
	buffer  uint32
	reading bool
	dropped bool
}

// deliveries is a peer's queue of them. Pulls are read ahead, and all leave in order.
type deliveries struct {
	head, unread, tail *delivery
	slots              int
}

// accept checks a whole message for the device heap, and queues it.
func (e *Engine) accept(p *peer, records []byte, end uint32) error {
	var r, more wire.Record
	var owed uint64
	for rest := records; len(rest) > 0; {
		if n := len(wire.Words(rest, e.heapSize[1])); n > 0 && e.copies.in.worker != nil { // checked, and owed nothing
			r, rest = wire.Record{}, rest[16*n:]
			continue
		}
		var err error
		if r, rest, err = wire.Next(rest, e.heapSize[1]); err != nil {
			return err
		}
		if owed += r.Owed(); r.Kind == wire.Parts {
			more = r
		} else if r.Kind == wire.Vote || r.Kind > wire.Atomic || e.copies.in.worker == nil {
			return fmt.Errorf("it sent a record of kind %d for the device heap", r.Kind)
		}
	}
	if err := p.answers[1].promise(owed); err != nil {
		return err
	}
	d := e.copies.spareDeliveries
	if d == nil {
		d = new(delivery)
	}
	e.copies.spareDeliveries = d.next
	*d = delivery{peer: p, job: staging.Job{Records: records, Heap: e.cfg.DeviceHeap.Base, Answer: e.copies.answerRoom(owed)}, end: end, parts: d.parts[:0]}
	if r.Kind == wire.Pull {
		d.pull = r
		d.length = d.unpackParts(more)
		if r.Word(0) >= regionCount && len(r.Body) == wire.PullSize || r.Word(2) == 0 || r.Offset%8+d.length > uint64(e.sizes.Slot) {
			return fmt.Errorf("it offered %d bytes of region %d", d.length, r.Word(0))
		}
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
		e.copies.in.give(errand{job: d.job, delivery: d, then: thenAcknowledge})
		q.head = d.next
	}
}

func (e *Engine) read(p *peer, d *delivery) bool {
	if e.buffers.pulled.exceeds(p.deliveries.slots, maxLaneSlots) {
		return false
	}
	buffer, ok := e.buffers.pulled.get()
	if !ok {
		e.touch(p)
		return false
	}
	at, length := buffer+uint32(d.pull.Offset%8), d.length // aligned as in the heap
	key, ok := d.pull.Key()
	if !ok {
		key = e.routes[p.rank].keys[d.pull.Word(0)]
	}
	e.op[0] = transport.Op{Kind: transport.Read, ID: opID(tagRead, p.rank, buffer), Length: length, Remote: key, RemoteOffset: d.pull.Word(1)}
	e.op[0].Local, e.op[0].Offset = e.inRegion(at)
	if !e.post(p) {
		e.buffers.pulled.put(buffer)
		return false
	}
	d.buffer, d.reading = buffer, true
	d.job.Data, d.job.Address = e.buffers.bytes(at, int(length)), e.cfg.DeviceHeap.Base+d.pull.Offset
	if len(d.parts) > 1 {
		d.job.Address, d.job.Parts = e.cfg.DeviceHeap.Base, d.parts
	}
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
	e.copies.spare(d.job.Answer)
	d.next, e.copies.spareDeliveries = e.copies.spareDeliveries, d
}

// delivered notes that the inbound worker has applied a message.
func (e *Engine) delivered(d *delivery) {
	p := d.peer
	p.streams[wire.Device].applied = d.end
	if p.gone == nil {
		copy(p.answers[1].extend(uint64(len(d.job.Answer))), d.job.Answer)
	}
	e.touch(p)
	e.discard(d)
}
