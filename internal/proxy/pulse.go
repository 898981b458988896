package proxy

import (
	"fmt"
	"time"
)

// A peer's process can be in touch with the job while the fabric no longer reaches it, and a fabric
// need not say so. So a peer that has been silent for a beat is asked for a sign of life, which its
// proxy gives however busy its callers are. Beats are counted, not timed, so that a PE which was
// itself suspended blames nobody.
const (
	beats = 8 // in the peer timeout
	// lastBeat leaves a paused PE to the job's own watch, whose finding all PEs share.
	lastBeat = 14
)

func (e *Engine) startPulse() {
	if e.cfg.PeerTimeout == 0 || e.whole() {
		return
	}
	e.lock()
	defer e.mu.Unlock()
	e.pulse = time.AfterFunc(e.cfg.PeerTimeout/beats, e.beat)
}

func (e *Engine) beat() {
	e.lock()
	defer e.mu.Unlock()
	if e.closed {
		return
	}
	e.pulse.Reset(e.cfg.PeerTimeout / beats)
	e.step() // its answer may be waiting
	for _, p := range e.known {
		if p.gone != nil || !p.contacted || p.rank == e.cfg.Rank {
			continue
		}
		if p.silence++; p.silence > lastBeat {
			e.cutOff(p, lost(fmt.Errorf("it has not answered over %s for %v", e.transport, e.cfg.PeerTimeout/beats*(lastBeat-1))))
		} else if p.silence > 1 {
			p.ping = true
			e.touch(p)
		}
	}
	e.step()
}

// cutOff loses a peer that the fabric does not reach. PEs that have had no traffic with it cannot know.
func (e *Engine) cutOff(p *peer, cause error) {
	if p.gone == nil && !p.accused && e.cfg.Accuse != nil && !e.closing.Load() {
		e.cfg.Accuse(p.rank)
	}
	e.lose(p, cause)
}

// Accused reports that the fabric from one PE does not reach another. Either may be at fault, so this
// PE finds out for itself.
func (e *Engine) Accused(rank, by int) {
	if rank == e.cfg.Rank {
		e.later(by, func(p *peer) { e.lose(p, errGivenUp) })
		return
	}
	e.lock()
	defer e.mu.Unlock()
	if p := e.peer(rank); !e.closed && !e.whole() && p.gone == nil {
		p.accused, p.ping = true, true
		e.touch(p)
		e.step()
	}
}
