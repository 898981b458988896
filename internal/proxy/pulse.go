package proxy

import (
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/transport"
)

// A peer's process can be in touch with the job while the fabric no longer reaches it, and a fabric
// need not say so. So a peer that has been silent for a beat is asked for a sign of life, which its
// proxy gives however busy its callers are. Beats are counted, not timed, so that a PE which was
// itself suspended blames nobody.
//
// On a busy link the question and the answer can queue behind transfers for any length of time, and
// only the transfers' origin sees them advance. So an origin sends keepalives unasked while they do,
// and a PE that still hears nothing asks outside the fabric before it gives a peer up.
const (
	beats = 8 // in the peer timeout
	// lastBeat leaves a paused PE to the job's own watch, whose finding all PEs share.
	lastBeat = 14
	// A silence is inquired about outside the fabric from beat firstInquiry on, every inquiryBeats.
	firstInquiry, inquiryBeats = 6, 3
	// leastProgress is more bytes than keepalives come to, which a host accepts even if its PE is stuck.
	leastProgress = 4 << 10
)

// progress is the evidence that transfers between this PE and a peer advance.
type progress struct {
	fresh   bool          // there has been some since the last beat
	at      time.Duration // the last beat that found some; zero if none has
	carried uint64        // the endpoint's count of bytes at that time
}

func (e *Engine) startPulse() {
	if e.cfg.PeerTimeout == 0 || e.whole() {
		return
	}
	e.lock()
	defer e.mu.Unlock()
	e.pulse = e.clock.AfterFunc(e.beatLength(), e.beat)
}

func (e *Engine) beatLength() time.Duration { return max(e.cfg.PeerTimeout/beats, 1) }

func (e *Engine) beat() {
	e.lock()
	defer e.mu.Unlock()
	if e.closed {
		return
	}
	e.pulse.Reset(e.beatLength())
	e.step() // its answer may be waiting
	inquire := false
	for _, p := range e.known {
		if p.gone != nil || !p.contacted || p.rank == e.cfg.Rank {
			continue
		}
		e.noteProgress(p)
		p.silence++
		switch {
		case p.silence > lastBeat:
			e.cutOff(p, lost(fmt.Errorf("it has not answered over %s for %v", e.transport, e.beatLength()*(lastBeat-1))))
		case p.silence > 1:
			p.ping = true
			e.touch(p)
			inquire = inquire || p.silence >= firstInquiry && (p.silence-firstInquiry)%inquiryBeats == 0
		}
	}
	if inquire && e.cfg.Inquire != nil {
		e.cfg.Inquire(2 * inquiryBeats * e.beatLength())
	}
	e.step()
}

// noteProgress takes transfers that have advanced since the last beat as the peer's sign of life, and
// sends it one in return.
func (e *Engine) noteProgress(p *peer) {
	if !p.progress.fresh && !e.linkAdvanced(p) {
		return
	}
	p.progress.fresh, p.progress.at = false, e.clock.Now()
	p.silence, p.pinged = 0, true
	e.touch(p)
}

// linkAdvanced reports whether bytes of unfinished work have crossed the link since it last said so.
func (e *Engine) linkAdvanced(p *peer) bool {
	meter, metered := e.cfg.Endpoint.(transport.Meter)
	if !metered || !p.busy() {
		return false
	}
	carried := meter.Carried(e.routes[p.rank].peer)
	if carried < p.progress.carried+leastProgress {
		return false
	}
	p.progress.carried = carried
	return true
}

// busy reports whether this PE has work under way to or from the peer.
func (p *peer) busy() bool {
	return p.deliveries.head != nil || slices.ContainsFunc(p.lanes[:], func(l lane) bool { return l.head != nil })
}

// LastProgress answers a PE's inquiry with how long ago a transfer between the two was seen to advance.
func (e *Engine) LastProgress(rank int) (ago time.Duration, seen bool) {
	e.lock()
	defer e.mu.Unlock()
	p := e.peers[rank]
	if p == nil || p.gone != nil || p.progress.at == 0 {
		return 0, false
	}
	return e.clock.Now() - p.progress.at, true
}

// Progressed takes a PE's answer to an inquiry.
func (e *Engine) Progressed(rank int, ago time.Duration) {
	e.lock()
	defer e.mu.Unlock()
	if p := e.peers[rank]; p != nil {
		p.silence = min(p.silence, int(ago/e.beatLength())+1)
	}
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
