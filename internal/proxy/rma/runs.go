package rma

import (
	"slices"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// This file has the quick ways for runs of a grid's atomics and gets. Each stops at a command that it cannot take,
// which the decoder then admits, or refuses, by itself.

// AdmitAdds is AdmitValues for integer adds of size bytes.
func (p *Peer) AdmitAdds(slots []ring.Slot, size uint64) (n int, filled bool) {
	l, to := p.layer, slots[0].Address()
	q, extent := p.channelTo(to), l.cfg.Heaps.extent(to)
	if q.fences != l.fences || extent < size {
		return 0, false
	}
	n = q.packer.Adds(ring.Pairs(slots), ring.Marks, slots[0].Header&^ring.Marks-OffsetOf(to), size, extent-size)
	p.Counters.Atomics += uint64(n)
	return n, n > 0 && q.packer.Room() < 8
}

// AdmitUpdates is the quick way for a run of atomics that want no response, each an atomic's command and its request.
// It takes those that are like the first in kind, peer and heap, are aligned within the heap's extent, and fit in the
// open message. It returns the number of their slots, which may be zero, and whether they have filled the message.
func (p *Peer) AdmitUpdates(slots []ring.Slot) (n int, filled bool) {
	l, first, request := p.layer, slots[0], slots[1]
	q, extent, kind := p.channelTo(first.Address()), l.cfg.Heaps.extent(first.Address()), amo.Kind(request.Address())
	if q.fences != l.fences || !kind.Valid() || kind&^amo.Wide == amo.CompareSwap || ring.Request(request.Value).WantsResponse() {
		return 0, false
	}
	// The key keeps the "more" mark, which an atomic's first command must have.
	key, size := first.Header&^ring.LapMark-OffsetOf(first.Address()), kind.Size()
	for ; n+2 <= len(slots) && q.packer.Room() >= wire.MaxAtomicBody; n += 2 {
		pair := (*[2]ring.Slot)(slots[n:])
		offset := pair[0].Header&^ring.LapMark - key
		if offset >= extent&^7 || offset&(size-1) != 0 || (pair[1].Header^request.Header)&^ring.Marks != 0 || pair[1].Value != request.Value {
			break
		}
		q.packer.Atomic(offset, amo.Op{Kind: kind, Operand: pair[0].Value}, false)
	}
	p.Counters.Atomics += uint64(n / 2)
	return n, n > 0 && q.packer.Room() < wire.MaxAtomicBody
}

// WordRequests is a run of fetching atomics and gets of a word, which await their responses together.
type WordRequests struct {
	Completion
	Requests []WordRequest
	Results  []byte // one after another
}

// WordRequest is one of them.
type WordRequest struct {
	ring.Request
	Size uint64
}

// AdmitRequests takes leading commands of that kind for the first one's peer and heap, as far as they lie within the
// heap's extent and fit in one message. It puts them in run, and returns the number of their slots, which may be zero.
func (p *Peer) AdmitRequests(slots []ring.Slot, run *WordRequests) (n int) {
	l, address := p.layer, slots[0].Address()
	key, extent, reads := slots[0].Place()-OffsetOf(address), l.cfg.Heaps.extent(address), &p.reads[heapOf(address)]
	if !reads.hasRoom(l, 8*uint64(len(slots))) {
		return 0
	}
	var packer *wire.Packer
	var bytes, gets, bytesGot uint64
	for run.Requests = run.Requests[:0]; n < len(slots); {
		first, offset := slots[n], slots[n].Place()-key
		taken, kind, comparand := requestAt(slots[n:])
		if taken == 0 {
			break
		}
		request, size := ring.Request(slots[n+taken-1].Value), kind.Size()
		if taken == 1 {
			size = request.Length()
		}
		if !request.WantsResponse() || size-1 >= 8 || offset >= extent || offset+size > extent || taken > 1 && offset&(size-1) != 0 {
			break
		}
		if packer == nil {
			packer = p.channelTo(address).packerFor(wire.MaxAtomicBody)
		}
		if packer == nil || packer.Room() < wire.MaxAtomicBody {
			break
		}
		if taken == 1 {
			packer.Record(wire.Get, offset, size)
			gets, bytesGot = gets+1, bytesGot+size
		} else {
			packer.Atomic(offset, amo.Op{Kind: kind, Operand: first.Value, Comparand: comparand}, true)
		}
		run.Requests = append(run.Requests, WordRequest{request, size})
		n, bytes = n+taken, bytes+size
	}
	if n > 0 {
		run.Results = slices.Grow(run.Results[:0], int(bytes)+8)[:bytes] // so that each can be loaded as a word
		reads.add(l, run.Results, &run.Completion)
		p.Counters.Gets, p.Counters.BytesGot = p.Counters.Gets+gets, p.Counters.BytesGot+bytesGot
		p.Counters.Atomics += uint64(len(run.Requests)) - gets
	}
	return n
}

// requestAt returns how many slots the first command has: one for the get of a word, more for a whole atomic of a
// valid kind, and otherwise zero.
func requestAt(slots []ring.Slot) (n int, kind amo.Kind, comparand uint64) {
	if slots[0].Op() == ring.OpFetchWord {
		return 1, 0, 0
	}
	if slots[0].Op() != ring.OpAtomic || !slots[0].More() || len(slots) < 2 {
		return 0, 0, 0
	}
	n = 2
	if slots[1].Op() == ring.OpComparand && len(slots) > 2 {
		n, comparand = 3, slots[1].Value
	}
	if kind = amo.Kind(slots[n-1].Address()); slots[n-1].Op() != ring.OpRequest || !kind.Valid() {
		return 0, 0, 0
	}
	return n, kind, comparand
}
