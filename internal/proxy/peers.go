package proxy

import (
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/rma"
)

const (
	// lossGrace is how long a report of a death waits, so that what the peer sent before it exited,
	// such as its part of a last barrier, still counts.
	lossGrace = 250 * time.Millisecond
	// replenishAfter gives a fabric time to fail the transfers of a peer that is gone, before their
	// buffers are replaced.
	replenishAfter = 50 * time.Millisecond
)

// Peers drives the peers' life cycles: it takes the job's events, and keeps the timers.
type Peers struct {
	e         *Engine
	keepalive idle.Timer
	suspected map[int]bool // every PE has been told to try the fabric to these
	closures  closures
}

// unlessClosed runs f under the mutex, unless the engine has been shut.
func (s *Peers) unlessClosed(f func()) {
	s.e.Loop.Lock()
	defer s.e.Loop.Unlock()
	if s.e.Loop.Phase() != progress.Closed {
		f()
	}
}

func (s *Peers) afterGrace(rank int, f func(p *rma.Peer)) {
	s.e.clock.AfterFunc(lossGrace, func() { s.unlessClosed(func() { f(s.e.RMA.Peer(rank)) }) })
}

// Lose reports that a PE has died, or is silent and may yet run. It does not block. cause matches
// errs.ErrPeerLost.
func (s *Peers) Lose(rank int, cause error, silent bool) {
	s.afterGrace(rank, func(p *rma.Peer) {
		p.On(channel.Fail, cause)
		if !silent {
			p.On(channel.Exit, cause)
		}
		if !p.Failed() {
			s.e.teams.PeerLost(rank, true)
		}
	})
}

// Left reports that a PE has closed.
func (s *Peers) Left(rank int) {
	s.unlessClosed(func() { s.e.RMA.Peer(rank).On(channel.Exit, rma.ErrPeerClosed) })
}

// Exclude takes a PE for closed, unless it is gone already, since it may lack the memory of a new array.
// It may wait for the GPU.
func (s *Peers) Exclude(rank int) error {
	var gone []*rma.Peer
	s.unlessClosed(func() {
		if p := s.e.RMA.Peer(rank); !s.e.Errors.acknowledged[rank] {
			s.e.Errors.acknowledged[rank], gone = true, append(gone, p)
			p.On(channel.Close, rma.ErrPeerClosed)
		}
	})
	return s.e.kernels.forget(gone)
}

// Suspected reports that the fabric from one PE does not reach another. Either may be at fault, so this
// PE finds out for itself.
func (s *Peers) Suspected(rank, by int) {
	e := s.e
	if rank == e.cfg.Rank {
		s.afterGrace(by, func(p *rma.Peer) { p.On(channel.Fail, rma.ErrReset) })
		return
	}
	s.unlessClosed(func() {
		if e.RMA.AllMapped() || !e.RMA.Connected() {
			return
		}
		if p := e.RMA.Peer(rank); p.Err() == nil {
			s.suspected[rank] = true
			p.Ping()
			stepper{e}.Step()
		}
	})
}

// Gone says why a PE has closed or is lost, and is nil for any other.
func (s *Peers) Gone(rank int) error {
	s.e.Loop.Lock()
	defer s.e.Loop.Unlock()
	if p := s.e.RMA.Find(rank); p != nil {
		return p.Err()
	}
	return nil
}

// cutOff loses a peer that the fabric does not reach. PEs that have had no traffic with it cannot know.
func (s *Peers) cutOff(p *rma.Peer, cause error) {
	if e := s.e; p.Err() == nil && !s.suspected[p.Rank] && e.cfg.Suspect != nil && e.Loop.Phase() == progress.Running {
		e.cfg.Suspect(p.Rank)
	}
	p.On(channel.Fail, cause)
}

// gone follows a peer's going. A loss ends every wait, since any of them may depend on the peer. Its
// closing is an error only if it has not applied all that was put to it.
func (s *Peers) gone(p *rma.Peer, contacted bool) {
	e := s.e
	s.noteGone(p)
	if p.Failed() || p.LostWork() {
		e.Errors.blame(p, p.LostWork())
		if contacted {
			e.clock.AfterFunc(replenishAfter, func() { s.replenish(p) })
		}
	}
	if p.Failed() {
		e.teams.PeerLost(p.Rank, false)
	}
	e.Loop.Unpark()
}

// replenish replaces the buffers that a peer which is gone still ties up.
func (s *Peers) replenish(p *rma.Peer) {
	e := s.e
	e.memoryMu.Lock()
	defer e.memoryMu.Unlock()
	if e.Loop.Enter() != nil {
		return
	}
	missing := p.Replenishment()
	size := missing.Size()
	e.Loop.Unlock()
	if size == 0 {
		return
	}
	mapping, err := e.cfg.Memory.Map(uint64(size)) // pinning calls the driver
	if e.Loop.Enter() != nil {
		return
	}
	defer e.Loop.Unlock()
	if err == nil {
		err = missing.Add(mapping.Bytes)
	}
	if err != nil {
		logs.For(e.cfg.Logger, logs.Memory).Warn("cannot replace the buffers that a lost PE ties up", "peer", p.Rank, "why", err)
	}
	e.Loop.Unpark()
}

func (s *Peers) startKeepalive() {
	if s.e.cfg.PeerTimeout != 0 && !s.e.RMA.AllMapped() {
		s.unlessClosed(func() { s.keepalive = s.e.clock.AfterFunc(s.tickLength(), func() { s.unlessClosed(s.tick) }) })
	}
}

func (s *Peers) tickLength() time.Duration { return max(s.e.cfg.PeerTimeout/channel.Ticks, 1) }

// tick counts one tick of every peer's keepalive.
func (s *Peers) tick() {
	e := s.e
	s.keepalive.Reset(s.tickLength())
	stepper{e}.Step() // a sign of life may be waiting
	inquire := false
	for _, p := range e.RMA.Known() {
		if p.Rank == e.cfg.Rank {
			continue
		}
		switch p.Tick() {
		case channel.GiveUp:
			silence := s.tickLength() * (channel.LastTick - 1)
			s.cutOff(p, rma.Lost(fmt.Errorf("it has not answered over %s for %v", e.cfg.Endpoint.Info().Transport, silence)))
		case channel.Inquire:
			inquire = true
		}
	}
	if inquire && e.cfg.Inquire != nil {
		e.cfg.Inquire(2 * channel.InquiryTicks * s.tickLength())
	}
	stepper{e}.Step()
}

// LastProgress answers a PE's inquiry with how long ago a transfer between the two was seen to advance.
func (s *Peers) LastProgress(rank int) (ago time.Duration, seen bool) {
	s.e.Loop.Lock()
	defer s.e.Loop.Unlock()
	p := s.e.RMA.Find(rank)
	if p == nil || p.Err() != nil || p.Keepalive().AdvancedAt() == 0 {
		return 0, false
	}
	return s.e.clock.Now() - p.Keepalive().AdvancedAt(), true
}

// Progressed takes a PE's answer to an inquiry.
func (s *Peers) Progressed(rank int, ago time.Duration) {
	s.e.Loop.Lock()
	defer s.e.Loop.Unlock()
	if p := s.e.RMA.Find(rank); p != nil {
		p.Keepalive().Vouch(int(ago / s.tickLength()))
	}
}
