package proxy

import (
	"fmt"
	"time"
)

// A peer's process can be in touch with the job while the fabric no longer reaches it, and a fabric
// need not say so. So a peer that has been silent for a beat is asked for a sign of life, which its
// proxy gives however busy its callers are. Beats are counted, not timed, so that a PE which was
// itself suspended blames nobody.
const beats = 8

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
		if p.silence++; p.silence > beats {
			e.lose(p, lost(fmt.Errorf("it has not answered over %s for %v", e.transport, e.cfg.PeerTimeout)))
		} else if p.silence > 1 {
			p.ping = true
			e.touch(p)
		}
	}
	e.step()
}
