package proxy

import (
	"slices"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// closurePeriod is how often the closures are reviewed, once a PE has closed.
const closurePeriod = 20 * time.Millisecond

// closures tracks the PEs that have closed, for the waits that depend on them.
type closures struct {
	draining  []*rma.Peer   // closed, with messages that a copy queue has yet to apply
	closed    []int         // the ranks of the rest, in the order in which they closed
	isolated  bool          // as abi.h defines it
	work      uint64        // a count that grows with the proxy's work, at the last review
	idleSince time.Duration // the last review that found any
	timer     idle.Timer    // nil until a PE closes
}

// noteGone records that a peer has closed or is lost. One that is lost may have been the last that had
// not closed.
func (s *Peers) noteGone(p *rma.Peer) {
	c := &s.closures
	closed := !p.Failed() && p.Rank != s.e.cfg.Rank
	if closed {
		c.draining, c.idleSince = append(c.draining, p), s.e.clock.Now()
		s.reviewClosures()
	}
	if c.timer != nil {
		c.timer.Reset(closurePeriod)
	} else if closed {
		c.timer = s.e.clock.AfterFunc(closurePeriod, func() { s.unlessClosed(s.closureTick) })
	}
}

func (s *Peers) closureTick() {
	s.reviewClosures()
	if len(s.closures.draining) > 0 || s.othersGone() {
		s.closures.timer.Reset(closurePeriod)
	}
}

// reviewClosures tells kernels of the closed PEs whose messages have all been applied, and whether this PE
// is isolated.
func (s *Peers) reviewClosures() {
	e, c, r := s.e, &s.closures, s.e.kernels.ring
	c.draining = slices.DeleteFunc(c.draining, func(p *rma.Peer) bool {
		if e.RMA.Copies.Applying(p) {
			return false
		}
		c.closed = append(c.closed, p.Rank)
		if r != nil {
			r.SetClosed(p.Rank)
		}
		return true
	})
	copies := &e.RMA.Copies.ToDevice
	work := e.RMA.Retired() + copies.Given()
	if r != nil {
		work += r.Tail()
	}
	if work != c.work || copies.Done() != copies.Given() || e.RMA.Laggard() != nil {
		c.work, c.idleSince = work, e.clock.Now()
	}
	c.isolated = len(c.draining) == 0 && s.othersGone() && e.clock.Now()-c.idleSince >= ring.IsolationTime
	if r != nil {
		r.SetIsolated(c.isolated)
	}
}

// othersGone reports whether every other PE has closed or is lost.
func (s *Peers) othersGone() bool {
	gone := 0
	for _, p := range s.e.RMA.Known() {
		if p.Err() != nil && p.Rank != s.e.cfg.Rank {
			gone++
		}
	}
	return gone == s.e.cfg.Size-1
}
