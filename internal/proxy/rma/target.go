package rma

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// target is what this PE does for one peer: it applies the peer's messages, and responds to them.
type target struct {
	peer *Peer
	// Messages for the device heap wait here. Rendezvous puts are read ahead, and all leave in order.
	head, unread, tail *delivery
	buffers            int // that those reads hold

	responses [heapCount]responseStream
	served    uint64 // fragments of rendezvous gets that are written, of which the peer has yet to hear
}

// delivery is one checked message on its way to a heap.
type delivery struct {
	next    *delivery
	peer    *Peer
	job     apply.Job
	channel wire.Channel
	end     uint32 // the channel's position after it
	kinds   wire.Kinds

	// These are for a message that ends in a rendezvous put.
	put     wire.Record
	parts   []apply.Part // where its bytes go
	length  uint64       // of them all
	buffer  uint32       // that they are read into
	reading bool
	dropped bool
}

// receive takes a message's records, which are valid until it returns, and passes on all that are now in
// order and due.
func (t *target) receive(h *wire.Header, records wire.Records) error {
	arrived := t.peer.conn.Arrived()
	rest, due := records.PastAwaits(&arrived)
	// A GPU copy may take long, so its records are copied out of the receive buffer.
	records, err := t.peer.conn.Receive[h.Channel].Receive(h.Position, records, due, h.Channel == wire.Device)
	if records != nil {
		err = t.accept(h.Channel, records[len(records)-len(rest):])
	}
	if err != nil {
		return err
	}
	return t.resume()
}

// resume passes on the messages that have been kept, as far as they are now in order and due.
func (t *target) resume() error {
	conn := &t.peer.conn
	for again := true; again; {
		again = false
		for c := range wire.Channel(wire.Channels) {
			records := conn.Receive[c].Peek()
			if records == nil || conn.Err() != nil {
				continue
			}
			arrived := conn.Arrived()
			rest, due := records.PastAwaits(&arrived)
			if !due {
				continue
			}
			conn.Receive[c].Pass()
			if err := t.accept(c, rest); err != nil {
				return err
			}
			again = true
		}
	}
	return nil
}

// accept checks the whole of a channel's next message, and only then sets about applying it.
func (t *target) accept(c wire.Channel, records wire.Records) error {
	l, heap, receiver := t.peer.layer, heapOfChannel(c), &t.peer.conn.Receive[c]
	summary, err := records.Check(c, l.cfg.Heaps.bounds(heap))
	if err != nil {
		return err
	}
	if c == wire.Responses {
		receiver.Applied(receiver.End())
		return t.receiveResponses(records)
	}
	if heap == deviceHeap && l.cfg.Heaps.Device.Size == 0 {
		return errors.New("it sent a message for the device heap, and this PE has none")
	}
	if err := t.responses[heap].promise(summary.ResponseSize); err != nil {
		return err
	}
	d := l.Copies.newDelivery()
	d.peer, d.channel, d.end, d.kinds = t.peer, c, receiver.End(), summary.Kinds
	d.job.Records, d.job.Response = records, l.Copies.responseRoom(summary.ResponseSize)
	if heap == hostHeap {
		l.Copies.ToHost.submit(copyJob{Job: d.job, delivery: d, then: thenAcknowledge})
		l.Copies.ToHost.collect() // it is done
		return nil
	}
	d.job.Heap = l.cfg.Heaps.Device.Base
	if d.kinds.Has(wire.RendezvousPut) {
		if err := d.parseRendezvous(l); err != nil {
			return err
		}
	}
	if t.head == nil {
		t.head = d
	} else {
		t.tail.next = d
	}
	t.unread, t.tail = cmp.Or(t.unread, d), d
	return nil
}

// parseRendezvous lists the runs of the heap that a rendezvous put fills.
func (d *delivery) parseRendezvous(l *Layer) error {
	var more wire.Record
	for r := range d.job.Records.All {
		if r.Kind == wire.Parts {
			more = r
		}
		d.put = r // it ends the message
	}
	d.parts = appendRuns(d.parts, apply.Part{Offset: d.put.Offset, Length: d.put.Word(2)}, more)
	for _, part := range d.parts {
		d.length += part.Length
	}
	_, hasKey := d.put.Key()
	if d.put.Word(0) >= regionCount && !hasKey || d.put.Word(2) == 0 || d.put.Offset%8+d.length > uint64(l.cfg.Sizes.Bounce) {
		return fmt.Errorf("it offered %d bytes of region %d", d.length, d.put.Word(0))
	}
	return nil
}

// deliver starts the reads of rendezvous puts, and gives the copy queue the messages that are complete.
func (t *target) deliver() {
	for t.unread != nil && (!t.unread.kinds.Has(wire.RendezvousPut) || t.read(t.unread)) {
		t.unread = t.unread.next
	}
	for t.head != t.unread && !t.head.reading {
		d := t.head
		t.head = d.next
		t.peer.layer.Copies.ToDevice.submit(copyJob{Job: d.job, delivery: d, then: thenAcknowledge})
	}
}

// read posts the read of a rendezvous put, unless it has to wait for a buffer or the fabric.
func (t *target) read(d *delivery) bool {
	p, l := t.peer, t.peer.layer
	buffer, ok := p.takeBuffer(&l.buffers.rendezvous, t.buffers, maxPeerBounces)
	if !ok {
		return false
	}
	start := buffer + uint32(d.put.Offset%8) // aligned as in the heap
	key, hasKey := d.put.Key()
	if !hasKey {
		key = l.link.remotes[p.Rank].keys[d.put.Word(0)]
	}
	op := transport.Op{Kind: transport.Read, ID: opID(tagRendezvousRead, p.Rank, buffer), Length: d.length, Remote: key, RemoteOffset: d.put.Word(1)}
	op.Local, op.Offset = l.buffers.registered(start)
	if !l.link.post(p, &op) {
		l.buffers.rendezvous.put(buffer)
		return false
	}
	d.buffer, d.reading = buffer, true
	d.job.Data, d.job.Address = l.buffers.bytes(start, int(d.length)), d.job.Heap+d.put.Offset
	if len(d.parts) > 1 {
		d.job.Address, d.job.Parts = d.job.Heap, d.parts
	}
	t.buffers++
	l.link.reading = append(l.link.reading, d)
	return true
}

// readEnded notes that the read of a rendezvous put into that buffer has ended.
func (k *link) readEnded(p *Peer, buffer uint32) {
	i := slices.IndexFunc(k.reading, func(d *delivery) bool { return d.buffer == buffer })
	d := k.reading[i]
	k.reading = slices.Delete(k.reading, i, i+1)
	d.reading = false
	if d.dropped {
		d.discard()
	}
	p.schedule()
}

// applied notes that a message is in the heap.
func (d *delivery) applied() {
	p, events := d.peer, d.peer.layer.cfg.Events
	if d.channel == wire.Device {
		events.DeviceApplied(d.job.Records)
	}
	if d.kinds.Has(wire.Sync) {
		for r := range d.job.Records.All {
			if r.Kind == wire.Sync {
				events.SyncMessage(p.Rank, r)
			}
		}
	}
	p.conn.Receive[d.channel].Applied(d.end)
	if len(d.job.Response) > 0 && p.Err() == nil {
		p.target.responses[heapOfChannel(d.channel)].append(d.job.Response)
	}
	p.schedule()
	d.discard()
}

// discard frees a delivery and its buffers.
func (d *delivery) discard() {
	l := d.peer.layer
	if d.job.Data != nil {
		l.buffers.rendezvous.put(d.buffer)
		d.peer.target.buffers--
	}
	l.Copies.recycleResponse(d.job.Response)
	d.next, l.Copies.spareDeliveries = l.Copies.spareDeliveries, d
}

// serve queues a fragment of the device heap that the peer has asked for in a rendezvous get. more is the
// Parts record before that, or zero.
func (t *target) serve(get, more wire.Record) error {
	p := t.peer
	q, offset, length := &p.queues[serveQueue], get.Word(0), get.Word(1)
	for _, n := range more.Parts {
		length += n
	}
	gathers := len(more.Body) > 0
	if q.local || offset >= 1<<32 || length > p.routes.serve.fragment || q.length() >= maxPeerBounces || gathers && !p.routes.serve.staged {
		return fmt.Errorf("it asked for %d bytes at %d, with %d fragments under way", length, offset, q.length())
	}
	r := q.issue(&p.routes.serve, &counts{})
	r.remote, r.local, r.length = offset, Ref{DeviceHeap, get.Offset}, length
	if gathers {
		r.localParts = appendRuns(r.localParts, apply.Part{Offset: get.Offset, Length: get.Word(1)}, more)
	}
	if key, ok := get.Key(); ok {
		r.key = new(key)
	}
	p.layer.requests.fragments[serveQueue]++
	return nil
}

// appendRuns adds to list a rendezvous's first run, and those of its Parts record.
func appendRuns(list []apply.Part, first apply.Part, more wire.Record) []apply.Part {
	list = append(list, first)
	for offset, n := range more.Parts {
		list = append(list, apply.Part{Offset: offset, Length: n})
	}
	return list
}

// drop forgets what a peer that is gone has asked for.
func (t *target) drop() {
	t.responses, t.served = [heapCount]responseStream{}, 0
	for t.head != nil {
		d := t.head
		t.head, d.dropped = d.next, true
		if !d.reading {
			d.discard()
		}
	}
	t.unread = nil
}
