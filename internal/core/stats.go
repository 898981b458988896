package core

import (
	"sync/atomic"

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
	for rank := range pe.rma.counts {
		p, counts := &all[rank], &pe.rma.counts[rank]
		counts.puts.addTo(&p.Puts, &p.BytesPut)
		counts.gets.addTo(&p.Gets, &p.BytesGot)
		p.Atomics += counts.atomics.Load()
	}
	return all, stats.Rails, stats.Dropped
}

// mappedCounts counts what callers do to a mapped peer without the proxy.
type mappedCounts struct {
	puts, gets meter
	atomics    atomic.Uint64
}

// meter counts operations and their bytes. A short one takes a single atomic add, since that is a
// good part of its cost.
type meter struct {
	both        atomic.Uint64 // bytes << 24 | operations, moved on long before either overflows
	count, size atomic.Uint64
}

func (m *meter) add(n, bytes uint64) {
	if n > 1 || bytes >= 1<<16 {
		m.count.Add(n)
		m.size.Add(n * bytes)
	} else if m.both.Add(bytes<<24|1)&(1<<23) != 0 {
		m.carry()
	}
}

func (m *meter) carry() {
	both := m.both.Swap(0)
	m.count.Add(both & (1<<24 - 1))
	m.size.Add(both >> 24)
}

func (m *meter) addTo(count, bytes *uint64) {
	m.carry()
	*count += m.count.Load()
	*bytes += m.size.Load()
}
