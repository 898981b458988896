package proxy

import (
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/transport"
)

// Stats is a snapshot of an engine's traffic.
type Stats struct {
	Peers   []PeerStats // of those that have been used
	Rails   []transport.Traffic
	Dropped uint64 // messages that were malformed, cut short, or not from a current member of the job
}

// PeerStats is a peer's counters, and what is under way.
type PeerStats struct {
	rma.Counters
	Rank        int
	Outstanding int
	Gone        error
}

// Stats takes a snapshot.
func (e *Engine) Stats() (s Stats) {
	e.Loop.Lock()
	defer e.Loop.Unlock()
	for _, p := range e.RMA.Known() {
		o := p.Outstanding()
		s.Peers = append(s.Peers, PeerStats{p.Counters, p.Rank, o.Requests + o.Reads, p.Err()})
	}
	s.Rails, s.Dropped = e.RMA.Traffic()
	return s
}
