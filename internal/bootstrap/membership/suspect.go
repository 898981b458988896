package membership

import (
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// A suspect is declared dead no sooner than minSuspectTime after it refused a connection. Its probe is
// awaited no longer than maxProbeTime.
const (
	minSuspectTime = 100 * time.Millisecond
	maxProbeTime   = 500 * time.Millisecond
)

// suspects decides what has become of a peer at whose address nobody of this job listens. Either it has
// died, or it has left and its FIN is on the way through a hub.
//
// A member keeps listening until its FIN has been sent to all. So after a refusal this member probes: it
// sends a ping with a new epoch on every connection. The FIN, if there is one, arrives before the pongs.
type suspects struct {
	mesh    *Mesh
	epoch   uint64 // counts the refusals
	probed  uint64 // the last epoch that was sent on every connection
	expired uint64 // the last epoch whose pongs are no longer awaited
}

// ping returns a ping for the present epoch. Keepalives use it too.
func (s *suspects) ping() []byte { return protocol.Frame(protocol.KindPing, []uint64{s.epoch}) }

// add makes a suspect of a peer that has refused a connection. A member that is leaving just ignores the
// peer, and lets those that stay decide.
func (s *suspects) add(p *peer) {
	if s.mesh.phase == leaving {
		s.mesh.view.ignore(p.rank)
		s.mesh.dropPeer(p)
		return
	}
	s.epoch++
	p.markRefused(s.epoch)
}

// sendProbes pings every peer, if there is a new suspect.
func (s *suspects) sendProbes() {
	m, epoch := s.mesh, s.epoch
	if s.probed == epoch {
		return
	}
	s.probed = epoch
	ping := s.ping()
	for _, p := range m.peers {
		p.send(ping)
	}
	ctx, cancel := m.withRunningTimeout(maxProbeTime)
	m.running.Go(func() {
		defer cancel()
		<-ctx.Done()
		m.locked(func() { s.expired = max(s.expired, epoch) })
		m.requestUpdate()
	})
}

// echoed returns the last epoch that every connection has returned. It is 0 while a connection is being
// made, since that one too could bring a FIN.
func (s *suspects) echoed() uint64 {
	if s.mesh.connector.handshakes > 0 {
		return 0
	}
	epoch := s.epoch
	for _, p := range s.mesh.peers {
		if p.dial == dialing {
			return 0
		}
		for _, c := range p.conns {
			epoch = min(epoch, c.echoed)
		}
	}
	return epoch
}

// resolve declares dead each suspect whose probe has returned or expired.
func (s *suspects) resolve() {
	m, finished := s.mesh, max(s.echoed(), s.expired)
	for _, p := range m.peers {
		switch {
		case p.dial != dialRefused:
		case len(p.conns) > 0: // it had connected meanwhile; how that connection ends will decide
			p.clearRefused()
		case m.phase == leaving:
			s.add(p)
		case m.due(p.refusedAt.Add(minSuspectTime)) && finished >= p.refusedEpoch:
			m.declareLost(p.rank, causeDied, "its process ended, and it takes no connection")
		}
	}
}
