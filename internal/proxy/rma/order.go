package rma

import (
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// order is what fences and signals have asked of the work for one peer.
type order struct {
	fences   uint64 // the layer's count when floor was taken
	floor    counts // what the last fence puts ahead of every new request
	deferred uint64 // a one-word Bloom filter of the signal words in the deferred queue
	stores   uint64 // the direct queue's requests, up to the last signal among them
}

// Mark is a point in the puts, signals and atomics for one peer.
type Mark struct{ counts }

// Mark returns the point after all that has been admitted.
func (p *Peer) Mark() (m Mark) {
	for id := range m.counts {
		m.counts[id] = p.queues[id].issued
	}
	m.counts[responseQueue] = 0
	return m
}

// Reached reports whether all before a mark is retired.
func (p *Peer) Reached(m *Mark) bool { return p.implies(&counts{}, &m.counts) }

// implies reports whether all that need asks for is retired, or is asked for by have.
func (p *Peer) implies(have, need *counts) bool {
	for id := range need {
		if need[id] > max(p.queues[id].retired, have[id]) {
			return false
		}
	}
	return true
}

// catchUp applies to the peer the fences issued since its last operation.
func (p *Peer) catchUp() {
	if p.order.fences != p.layer.fences {
		p.order.fences, p.order.floor = p.layer.fences, p.Mark().counts
	}
}

// fenceFloor returns what a new request must follow because of fences. A channel keeps its own order.
func (q *sendQueue) fenceFloor() counts {
	q.peer.catchUp()
	after := q.peer.order.floor
	if q.id < channelQueues {
		after[q.id] = 0
	}
	return after
}

// packerFor readies a channel's packer for a record with a body of that length, which follows the fences
// so far. It returns nil if there is no room.
func (q *sendQueue) packerFor(body int) *wire.Packer {
	if q.fences == q.peer.layer.fences && q.packer.Room() >= body+wire.RecordSize { // the open message follows them
		return &q.packer
	}
	after := q.fenceFloor()
	return q.packerAfter(body, &after)
}

// packerAfter is packerFor for a record that must follow after. The first record after a fence is
// preceded by a Fence record.
func (q *sendQueue) packerAfter(body int, after *counts) *wire.Packer {
	l := q.peer.layer
	if q.packer.Room() < body+wire.RecordSize || !q.peer.implies(&q.tail.after, after) && !q.postponeTail(after) {
		r := q.newMessage(after)
		if r == nil {
			return nil
		}
		l.Quiets.track(r)
	}
	if q.fences != l.fences {
		q.fences = l.fences
		q.packer.Record(wire.Fence, 0)
	}
	return &q.packer
}

// postponeTail has the open message follow after as well, so that a burst of puts has one message for
// its signals. It reports whether it could: the message must be waiting for the same queues already, no
// other request may be waiting for it, and it is put off by no more than a bounce buffer's worth of bytes.
func (q *sendQueue) postponeTail(after *counts) bool {
	p, r := q.peer, q.tail
	if q.awaited == q.issued || p.Counters.BytesPut-r.bytesPut > uint64(p.layer.cfg.Sizes.Bounce) {
		return false
	}
	for id, need := range after {
		if other := &p.queues[id]; need > max(other.retired, r.after[id]) && r.after[id] <= other.started {
			return false
		}
	}
	for id, need := range after {
		r.after[id] = max(r.after[id], need)
	}
	r.noteNeeds()
	return true
}

// Signal is the update of a word that follows a put.
type Signal struct {
	Word, Value uint64
	Add         bool
}

// signalFollows gives the queues that each of ring's After bits stands for.
var signalFollows = [...]struct {
	bits  uint64
	queue queueID
}{
	{ring.AfterValues | ring.AfterHostToHost, hostQueue},
	{ring.AfterHostToHost, writeQueue},
	{ring.AfterToDevice, deviceQueue},
	{ring.AfterToDevice, directQueue},
	{ring.AfterDeviceToHost, stagedQueue},
}

// AdmitSignal admits a checked signal, which follows the earlier puts of the kinds in ring's After bits.
func (p *Peer) AdmitSignal(s Signal, afterBits uint64) bool {
	p.catchUp()
	q, after, waitsForGPU := p.channelTo(s.Word), p.order.floor, false
	for _, f := range signalFollows {
		if data := &p.queues[f.queue]; afterBits&f.bits != 0 {
			after[f.queue] = data.issued
			waitsForGPU = waitsForGPU || data.head != nil && f.queue != hostQueue && f.queue != writeQueue
		}
	}
	if p.stores(s) {
		return p.admitStore(s, after)
	}
	if q.id == deviceQueue {
		after[directQueue] = max(after[directQueue], p.order.stores)
		if p.couldStore(s) { // once the channel is acknowledged, the next can be stored
			defer q.requestAck()
		}
	}
	if q.id == hostQueue && p.order.defers(s.Word, waitsForGPU, &p.queues[deferredQueue]) {
		q, after[hostQueue] = &p.queues[deferredQueue], q.issued
	}
	after[q.id] = 0
	packer := q.packerAfter(8, &after)
	if packer == nil {
		return false
	}
	kind := wire.Set
	if s.Add {
		kind = wire.Add
	}
	packer.Record(kind, OffsetOf(s.Word), s.Value)
	q.signals++
	p.Counters.Atomics++
	return true
}

// couldStore reports whether a signal sets a word of a mapped device heap whose channel goes over the network.
func (p *Peer) couldStore(s Signal) bool {
	return !s.Add && OnDevice(s.Word) && p.Mapped != nil && !p.queues[deviceQueue].local
}

// stores reports whether this PE is to store such a signal itself. While the channel holds anything, which
// might be an add to the same word, the signal follows in the channel instead.
func (p *Peer) stores(s Signal) bool { return p.couldStore(s) && p.queues[deviceQueue].head == nil }

// storeRoute is that of the signals which this PE stores itself.
var storeRoute = route{queue: directQueue, method: bySignalStore}

// admitStore admits a signal that this PE stores itself, behind the puts that it copies to the same heap.
func (p *Peer) admitStore(s Signal, after counts) bool {
	q := &p.queues[directQueue]
	r := q.newFragment(&storeRoute, s.Word, 8)
	if r == nil {
		return false
	}
	after[directQueue] = 0 // the copy queue keeps that order
	r.after = after
	r.noteNeeds()
	var packer wire.Packer
	packer.Reset(r.record[:])
	packer.Record(wire.Set, OffsetOf(s.Word), s.Value)
	p.order.stores = q.issued
	p.Counters.Atomics++
	return true
}

// defers reports whether a signal for the host heap takes the deferred queue. One that waits for a GPU
// copy does, so as not to hold up the host queue; and then so must later signals to its word.
func (o *order) defers(word uint64, waitsForGPU bool, deferred *sendQueue) bool {
	if deferred.head == nil {
		o.deferred = 0
	}
	bit := uint64(1) << (word * 0x9e3779b97f4a7c15 >> 58)
	if waitsForGPU {
		o.deferred |= bit
	}
	return o.deferred&bit != 0
}
