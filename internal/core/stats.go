package core

import (
	"math/bits"
	"runtime"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/mem/ipc"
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

// mappedCounts counts what the callers on one processor do to one mapped peer without the proxy. It fills a cache line.
type mappedCounts [4]meter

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

// countTable has a mappedCounts for each processor and each mapped peer. If GOMAXPROCS is raised beyond the number
// of cores, processors share them, and may lose counts.
type countTable struct {
	byRank [][]mappedCounts // nil for a PE that is not mapped
	mask   int              // one less than the length of each
}

func (t *countTable) init(mapped []*ipc.Peer) {
	t.mask = 1<<bits.Len(uint(max(runtime.NumCPU(), runtime.GOMAXPROCS(0))-1)) - 1
	t.byRank = make([][]mappedCounts, len(mapped))
	for rank, peer := range mapped {
		if peer != nil {
			t.byRank[rank] = make([]mappedCounts, t.mask+1)
		}
	}
}

func (t *countTable) of(processor, rank int) *mappedCounts { return &t.byRank[rank][processor&t.mask] }

func (t *countTable) addTo(peers []PeerStats) {
	for rank, all := range t.byRank {
		for i := range all {
			p, c := &peers[rank], &all[i]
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
