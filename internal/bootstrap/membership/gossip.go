package membership

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// handle acts on a message that p has sent on c. An error closes the connection.
func (m *Mesh) handle(p *peer, c *conn, msg protocol.Message) error {
	if m.dropped(p) {
		return nil
	}
	m.keepalive.heard(p)
	size := uint64(m.Size)
	switch msg.Kind {
	case protocol.KindKnown:
		if len(msg.Blobs[0]) != m.view.bitmapSize() {
			return msg.Unexpected()
		}
		c.Send(m.view.missingFrom(msg.Blobs[0]))
		c.synced = true
		m.requestUpdate()
	case protocol.KindNotice:
		if msg.Nums[0] >= size {
			return msg.Unexpected()
		}
		m.receiveNotice(p, msg)
	case protocol.KindPing:
		c.Send(protocol.Frame(protocol.KindPong, msg.Nums[:1]))
	case protocol.KindPong:
		if msg.Nums[0] > c.echoed {
			c.echoed = msg.Nums[0]
			m.requestUpdate()
		}
	case protocol.KindFinAck:
		if m.phase != leaving {
			return msg.Unexpected()
		}
		m.leaver.finish()
	case protocol.KindQuery, protocol.KindResponse:
		if max(msg.Nums[0], msg.Nums[1]) >= size || len(msg.Blobs[0]) > MaxPayload {
			return msg.Unexpected()
		}
		m.queries.handle(p, c, msg)
	default:
		return msg.Unexpected()
	}
	return nil
}

// receiveNotice decides whether to believe a notice from a peer. A peer that is new, or back from a long
// silence, may itself be the one that was cut off. So if it calls another member silent, the notice is
// deferred until the job would have taken that peer for lost.
func (m *Mesh) receiveNotice(from *peer, msg protocol.Message) {
	rank, cause := int(msg.Nums[0]), msg.Nums[1]
	doubtful := cause != causeLeft && cause != causeDied && m.keepalive.now < from.trustedFrom
	switch {
	case m.view.state[from.rank] == rankLost:
	case rank == m.Rank:
		if cause != causeLeft && m.phase == running {
			m.evictedBy(from.rank, string(msg.Blobs[0]))
		}
	case m.view.notices[rank] != nil:
	case doubtful && m.PeerTimeout > 0:
		if len(from.deferred) < m.Size {
			from.deferred = append(from.deferred, msg)
		}
	default:
		// What one hub has forwarded need not go back to the hubs, unless it is that hub's own FIN.
		m.applyNotice(msg, rank == from.rank || !m.precedes(from.rank))
	}
}

// applyNotice records a departure and reports it, unless the rank has a notice already.
func (m *Mesh) applyNotice(msg protocol.Message, forHubs bool) {
	if !m.view.record(msg, forHubs) {
		return
	}
	rank, cause, text := int(msg.Nums[0]), msg.Nums[1], msg.Blobs[0]
	d := Departure{Rank: rank}
	if cause == causeLeft {
		d.Note = slices.Clone(text)
	} else {
		d.Err, d.Silent = errs.PeerLost(rank, string(text)), cause != causeDied
		m.Logger.Debug("a PE is taken for lost", "pe", m.Rank, "peer", rank, "why", string(text))
	}
	// A member that is leaving keeps its connections until it closes them: it may be a hub.
	if p := m.peers[rank]; p != nil && (d.Err != nil || len(p.conns) == 0) {
		m.dropPeer(p)
	}
	m.queries.rankDeparted(rank)
	m.OnDeparture(d)
	m.requestUpdate()
}

// declareLost records a loss that this member has seen for itself.
func (m *Mesh) declareLost(rank int, cause uint64, why string) {
	m.applyNotice(notice(rank, cause, []byte(why)), true)
}

// forwardNotices sends the new notices to the peers.
func (m *Mesh) forwardNotices() {
	for _, p := range m.peers {
		frames := m.view.unsent
		if m.precedes(p.rank) && !m.isHub() {
			frames = m.view.unsentForHubs
		}
		for _, c := range p.conns {
			if c.synced && len(frames) > 0 {
				c.Send(frames)
			}
		}
	}
	m.view.unsent, m.view.unsentForHubs = nil, nil
}

// evictedBy acts on hearing that another member takes this one for lost: the loss becomes mutual.
func (m *Mesh) evictedBy(rank int, why string) {
	if !m.evicted {
		m.Logger.Warn("this PE has been taken for lost", "pe", m.Rank, "by", rank, "why", m.withShortage(why))
	}
	m.evicted = true
	m.declareLost(rank, causeSilent, m.withShortage(fmt.Sprintf("it has taken rank %d for lost (%.300s)", m.Rank, why)))
}

// withShortage adds to the reason for a loss that this member is short of descriptors, if it is.
func (m *Mesh) withShortage(why string) string {
	if shortage := rlimit.Shortage(); shortage != "" {
		return fmt.Sprintf("%s; on rank %d, %s", why, m.Rank, shortage)
	}
	return why
}

// connEnded acts on the end of a connection. A peer sends its FIN on every synced connection before it
// closes it, so the end of one without a FIN is a loss. The end of any other only leads to a new dial.
func (m *Mesh) connEnded(p *peer, c *conn, err error) {
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	switch {
	case m.dropped(p):
	case m.view.state[p.rank] != rankAlive:
		if len(p.conns) == 0 {
			m.dropPeer(p)
		}
	case !c.synced:
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET):
		m.declareLost(p.rank, causeDied, protocol.WhyEnded(err))
	default:
		m.declareLost(p.rank, causeSilent, protocol.WhyEnded(err))
	}
	m.requestUpdate()
}
