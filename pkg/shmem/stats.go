package shmem

import "sync/atomic"

// Stats is a PE's counters since it opened. A kernel's loads and stores on mapped peers are not
// counted, and what else it sends is counted as the commands that carry it.
type Stats struct {
	Peers []PeerStats // by rank
	Rails []RailStats // none in a job that has no network

	// Dropped counts the fabric messages that were discarded: those that did not come from a current
	// member of the job, and those that were malformed or cut short.
	Dropped uint64
}

// PeerStats counts this PE's operations on one PE.
type PeerStats struct {
	Puts, Gets       uint64
	Atomics          uint64 // signals included
	BytesPut         uint64
	BytesGot         uint64
	MessagesSent     uint64 // between the proxies, each with any number of operations
	MessagesReceived uint64
	Outstanding      int   // messages, pieces and answers that a Quiet would wait for
	Err              error // why the PE is gone, or nil
}

// RailStats counts the sends, writes and reads that this PE has posted on one NIC.
type RailStats struct {
	Device            string
	Operations, Bytes uint64
}

// Stats returns the PE's counters. It works after an error and after Close.
func (pe *PE) Stats() Stats {
	s := Stats{Peers: make([]PeerStats, pe.size), Dropped: pe.engine.Dropped()}
	peers, rails := pe.engine.Stats()
	for _, p := range peers {
		s.Peers[p.Rank] = PeerStats{p.Puts, p.Gets, p.Atomics, p.BytesPut, p.BytesGot, p.Sent, p.Received, p.Outstanding, p.Gone}
	}
	for rank := range pe.direct {
		p, t := &s.Peers[rank], &pe.direct[rank]
		t.puts.addTo(&p.Puts, &p.BytesPut)
		t.gets.addTo(&p.Gets, &p.BytesGot)
		p.Atomics += t.atomics.Load()
	}
	for _, rail := range rails {
		s.Rails = append(s.Rails, RailStats(rail))
	}
	return s
}

// tally counts what callers do to a mapped PE without the engine.
type tally struct {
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
		m.settle()
	}
}

func (m *meter) settle() {
	both := m.both.Swap(0)
	m.count.Add(both & (1<<24 - 1))
	m.size.Add(both >> 24)
}

func (m *meter) addTo(count, bytes *uint64) {
	m.settle()
	*count += m.count.Load()
	*bytes += m.size.Load()
}
