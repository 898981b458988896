package membership

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// peer is another member to which this one has a connection, or wants one.
type peer struct {
	rank  int
	conns []*conn // two if each has dialled the other
	added time.Time

	dial         dialState
	dials        int                // how many have begun
	cancelDial   context.CancelFunc // while dialing
	noDescriptor bool               // the last dial failed for want of a descriptor, and the next has not begun
	refusedAt    time.Time          // while dialRefused
	refusedEpoch uint64             // while dialRefused: the epoch of the probe that followed the refusal

	// For keepalive, in ticks.
	heardAt        int                // its last message
	assumedSilence int                // silence counted from before it was added, if no hub was heard in that time
	trustedFrom    int                // from then on it is believed when it calls others silent
	deferred       []protocol.Message // its notices that wait for trustedFrom
}

// dialState is the state of this member's attempts to connect to a peer. The peer may connect to this
// member in any of them. The four methods below are the only transitions.
//
//	dialIdle ──beginDial──► dialing ──endDial──► dialIdle
//	dialIdle ──markRefused──► dialRefused ──clearRefused──► dialIdle
type dialState byte

const (
	dialIdle    dialState = iota // the next update dials, unless there is a connection
	dialing                      // a dial is in progress
	dialRefused                  // nobody of this job listens at the peer's address, so the peer is a suspect
)

func (p *peer) beginDial(cancel context.CancelFunc) {
	p.dial, p.cancelDial = dialing, cancel
	p.dials++
}

func (p *peer) endDial() { p.dial, p.cancelDial = dialIdle, nil }

func (p *peer) markRefused(epoch uint64) {
	p.dial, p.refusedAt, p.refusedEpoch = dialRefused, time.Now(), epoch
}

func (p *peer) clearRefused() { p.dial = dialIdle }

// conn is one authenticated connection to a peer.
type conn struct {
	*protocol.Link
	socket   *net.TCPConn
	synced   bool   // the peer has said which notices it has, and been sent the rest
	echoed   uint64 // the highest epoch that the peer has returned in a pong
	finAcked bool   // the peer has been told that every member was sent its FIN
}

// syncedConn returns a connection that is ready for use, or nil. p may be nil.
func (p *peer) syncedConn() *conn {
	if p != nil {
		if i := slices.IndexFunc(p.conns, func(c *conn) bool { return c.synced }); i >= 0 {
			return p.conns[i]
		}
	}
	return nil
}

// send queues frames on every connection to the peer.
func (p *peer) send(frames []byte) {
	for _, c := range p.conns {
		c.Send(frames)
	}
}

// addPeer returns the peer of a rank, adding it if there is none. The next update dials a new peer.
func (m *Mesh) addPeer(rank int) *peer {
	p := m.peers[rank]
	if p == nil {
		p = &peer{rank: rank, added: time.Now()}
		m.keepalive.watch(p)
		m.peers[rank] = p
	}
	return p
}

// dropped reports whether dropPeer has removed p.
func (m *Mesh) dropped(p *peer) bool { return m.peers[p.rank] != p }

// dropPeer removes a peer that has departed, and closes its connections. One that is taken for lost is
// told so first.
func (m *Mesh) dropPeer(p *peer) {
	delete(m.peers, p.rank)
	if p.dial == dialing {
		p.cancelDial()
	}
	for _, c := range p.conns {
		if m.view.state[p.rank] == rankLost {
			c.Send(m.view.notices[p.rank])
		}
		c.Shutdown()
	}
}
