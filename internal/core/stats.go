package core

import (
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/transport"
)

// PeerStats is shmem.PeerStats.
type PeerStats struct {
	Puts, Gets, Atomics            uint64
	BytesPut, BytesGot             uint64
	MessagesSent, MessagesReceived uint64
	Outstanding                    int
	Err                            error
}

// Stats returns the PE's counters for each rank and each rail, and counts the messages that it has
// dropped. It works after an error and after Close.
func (pe *PE) Stats() (peers []PeerStats, rails []transport.Traffic, dropped uint64) {
	all := make([]PeerStats, pe.Size())
	stats := pe.engine.Stats()
	for _, p := range stats.Peers {
		all[p.Rank] = PeerStats{p.Puts, p.Gets, p.Atomics, p.BytesPut, p.BytesGot, p.Sent, p.Received, p.Outstanding, p.Gone}
	}
	pe.rma.counts.addTo(all)
	return all, stats.Rails, stats.Dropped
}

// mappedCounts counts what the callers on one processor do to one mapped peer without the proxy.
type mappedCounts [3]meter

// The indices of a mappedCounts.
const (
	countPuts = iota
	countGets
	countAtomics
)

// meter counts operations and their bytes. Only a goroutine that is pinned to its processor adds to it.
type meter struct{ count, bytes uint64 }

// add counts n operations of that many bytes each.
func (m *meter) add(n, bytes uint64) {
	if race.Enabled {
		atomic.AddUint64(&m.count, n)
		atomic.AddUint64(&m.bytes, n*bytes)
		return
	}
	m.count += n
	m.bytes += n * bytes
}

// maxProcessors is how many processors have counters of their own. Any further ones share them, and may lose counts.
const maxProcessors = 1024

// countTable has the mappedCounts of each processor that has needed them, by rank.
type countTable struct {
	processors *[maxProcessors]atomic.Pointer[[]mappedCounts] // nil unless some PE is mapped
	ranks      int
}

func (t *countTable) init(ranks int) {
	t.processors, t.ranks = new([maxProcessors]atomic.Pointer[[]mappedCounts]), ranks
}

// made is of for a processor that has its counters, and otherwise returns nil. It is short enough to be inlined.
func (t *countTable) made(processor, rank int) *mappedCounts {
	if all := t.processors[uint(processor)%maxProcessors].Load(); all != nil {
		return &(*all)[rank]
	}
	return nil
}

// of returns a processor's counters for a peer, and makes them at first use.
func (t *countTable) of(processor, rank int) *mappedCounts {
	const padding = 3 // keeps two processors' counters out of one cache line
	if slot := &t.processors[uint(processor)%maxProcessors]; slot.Load() == nil {
		slot.CompareAndSwap(nil, new(make([]mappedCounts, t.ranks, t.ranks+padding)))
	}
	return t.made(processor, rank)
}

func (t *countTable) addTo(peers []PeerStats) {
	for i := 0; t.processors != nil && i < maxProcessors; i++ {
		all := t.processors[i].Load()
		for rank := 0; all != nil && rank < t.ranks; rank++ {
			p, c := &peers[rank], &(*all)[rank]
			p.Puts += atomic.LoadUint64(&c[countPuts].count)
			p.BytesPut += atomic.LoadUint64(&c[countPuts].bytes)
			p.Gets += atomic.LoadUint64(&c[countGets].count)
			p.BytesGot += atomic.LoadUint64(&c[countGets].bytes)
			p.Atomics += atomic.LoadUint64(&c[countAtomics].count)
		}
	}
}

// count counts n operations on a mapped peer, of that many bytes each, for a caller that is not pinned.
func (r *RMA) count(rank, kind int, n, bytes uint64) {
	r.counts.of(r.heaps.Pin(), rank)[kind].add(n, bytes)
	r.heaps.Unpin()
}
