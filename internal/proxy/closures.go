package proxy

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// closurePeriod is how often the closures are reviewed, once a PE has closed.
const closurePeriod = 20 * time.Millisecond

// closures tracks the PEs that have closed, for the waits that depend on them.
type closures struct {
	draining  []*peer       // closed, with messages that a worker has yet to apply
	closed    []int         // the ranks of the rest, in the order in which they closed
	isolated  bool          // as abi.h defines it
	work      uint64        // a count that grows with the proxy's work, at the last review
	idleSince time.Duration // the last review that found any
	timer     idle.Timer
}

// noteClosure records that a peer has closed.
func (e *Engine) noteClosure(p *peer) {
	if p.rank == e.cfg.Rank {
		return
	}
	c := &e.kernels.closures
	c.draining, c.idleSince = append(c.draining, p), e.clock.Now()
	e.reviewClosures()
	if c.timer == nil {
		c.timer = e.clock.AfterFunc(closurePeriod, e.closureTick)
	} else {
		c.timer.Reset(closurePeriod)
	}
}

func (e *Engine) closureTick() {
	e.lock()
	defer e.mu.Unlock()
	if e.closed {
		return
	}
	e.reviewClosures()
	c := &e.kernels.closures
	if len(c.draining) > 0 || e.othersGone() {
		c.timer.Reset(closurePeriod)
	}
}

// reviewClosures announces the closed PEs whose messages have all been applied, and whether this PE is isolated.
func (e *Engine) reviewClosures() {
	c, r := &e.kernels.closures, e.kernels.ring
	c.draining = slices.DeleteFunc(c.draining, func(p *peer) bool {
		if e.applying(p) {
			return false
		}
		c.closed = append(c.closed, p.rank)
		if r != nil {
			r.SetClosed(p.rank)
		}
		return true
	})
	work := e.items.retired + e.copies.in.given
	if r != nil {
		work += r.Tail()
	}
	if work != c.work || e.copies.in.len() > 0 || e.laggard() != nil {
		c.work, c.idleSince = work, e.clock.Now()
	}
	c.isolated = len(c.draining) == 0 && e.othersGone() && e.clock.Now()-c.idleSince >= ring.IsolationTime
	if r != nil {
		r.SetIsolated(c.isolated)
	}
}

// applying reports whether a worker still has messages from a peer.
func (e *Engine) applying(p *peer) bool {
	for i := range e.copies.in.len() {
		if d := e.copies.in.errands.at(i).delivery; d != nil && d.peer == p {
			return true
		}
	}
	for i := range e.offload.pending.len() {
		if e.offload.pending.at(i).peer == p {
			return true
		}
	}
	return false
}

// othersGone reports whether every other PE has closed or is lost.
func (e *Engine) othersGone() bool {
	gone := 0
	for _, p := range e.known {
		if p.gone != nil && p.rank != e.cfg.Rank {
			gone++
		}
	}
	return gone == e.cfg.Size-1
}

// closedError words a wait that has ended because the PE with that rank has closed.
func closedError(what string, rank int) error {
	return fmt.Errorf("%s: %w", what, &errs.PeerError{Rank: rank, Err: errPeerClosed})
}

// isolatedError words a wait that has ended because this PE is isolated. It names the first PEs to close.
func (e *Engine) isolatedError(what string) error {
	closed := e.kernels.closures.closed
	var each []error
	for _, rank := range closed[:min(len(closed), maxSticky)] {
		each = append(each, &errs.PeerError{Rank: rank, Err: errPeerClosed})
	}
	return fmt.Errorf("%s: no other PE is left: %w", what, errors.Join(each...))
}
