package shmem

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
	Outstanding      int   // messages, fragments and responses that a Quiet would wait for
	Err              error // why the PE is gone, or nil
}

// RailStats counts the sends, writes and reads that this PE has posted on one NIC.
type RailStats struct {
	Device            string
	Operations, Bytes uint64
}

// Stats returns the PE's counters. It works after an error and after Close.
func (pe *PE) Stats() Stats {
	peers, rails, dropped := pe.core().Stats()
	s := Stats{Peers: make([]PeerStats, pe.Size()), Dropped: dropped}
	for rank, peer := range peers {
		s.Peers[rank] = PeerStats(peer)
	}
	for _, rail := range rails {
		s.Rails = append(s.Rails, RailStats(rail))
	}
	return s
}
