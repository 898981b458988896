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
	if q.packer.Room() < body+wire.RecordSize || !q.peer.implies(&q.tail.after, after) {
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
