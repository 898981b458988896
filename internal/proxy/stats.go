package proxy

import (
	"slices"

	"github.com/warprail/warprail/internal/transport"
)

// Counters is what has passed between this PE and one other.
type Counters struct {
	Puts, Gets, Atomics uint64
	BytesPut, BytesGot  uint64
	Sent, Received      uint64 // messages
}

// PeerState is a peer's counters, and what is under way.
type PeerState struct {
	Counters
	Rank        int
	Outstanding int
	Gone        error
}

func (c *Counters) put(n, bytes uint64) { c.Puts, c.BytesPut = c.Puts+n, c.BytesPut+n*bytes }
func (c *Counters) get(n, bytes uint64) { c.Gets, c.BytesGot = c.Gets+n, c.BytesGot+n*bytes }

// outstanding counts the items and answers that a quiet would wait for, and the pieces' bytes.
func (p *peer) outstanding() (items, answers int, bytes uint64) {
	for id := range p.lanes {
		for it := p.lanes[id].head; it != nil; it = it.next {
			if it.generation != nil {
				items, bytes = items+1, bytes+it.length
			}
		}
	}
	return items, p.debts[0].len() + p.debts[1].len(), bytes
}

// Gone says why a PE has closed or is lost, and is nil for any other.
func (e *Engine) Gone(rank int) error {
	e.lock()
	defer e.mu.Unlock()
	if uint(rank) >= uint(len(e.peers)) || e.peers[rank] == nil {
		return nil
	}
	return e.peers[rank].gone
}

// Stats returns the state of the peers that have been used, and the traffic on each rail.
func (e *Engine) Stats() (peers []PeerState, rails []transport.Traffic) {
	e.lock()
	defer e.mu.Unlock()
	for _, p := range e.known {
		items, answers, _ := p.outstanding()
		peers = append(peers, PeerState{p.counters, p.rank, items + answers, p.gone})
	}
	if counter, ok := e.cfg.Endpoint.(transport.Counter); ok {
		return peers, slices.Clone(counter.Traffic())
	}
	if e.whole() {
		return peers, nil
	}
	return peers, []transport.Traffic{e.traffic}
}
