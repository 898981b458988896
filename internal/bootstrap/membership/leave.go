package membership

import (
	"context"
	"errors"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// leaver lets members leave in good order, this one and, on a hub, the others.
//
// A member that leaves sends its FIN on every connection, and stays until every member has been sent it:
// by itself, or by a hub that is connected to all and acknowledges the FIN. If that takes too long,
// somebody is paused or cut off, and gets the FIN in a one-way message.
type leaver struct {
	mesh *Mesh

	// While the mesh is leaving.
	finish     context.CancelFunc // ends Leave's wait
	departed   int                // how many ranks had departed at the last update
	departedAt time.Time          // when that number last rose
}

// Leave sends note to the other members, and returns when all that the mesh holds is freed. Call it once.
func (m *Mesh) Leave(note []byte) {
	ctx, finish := m.withRunningTimeout(m.scaled(700*time.Millisecond, 100*time.Microsecond))
	defer finish()
	m.locked(func() {
		m.enter(leaving)
		m.leaver.finish, m.leaver.departedAt = finish, time.Now()
		fin := notice(m.Rank, causeLeft, note).Frame()
		m.view.notices[m.Rank] = fin
		for _, p := range m.peers {
			p.send(fin)
		}
		m.requestUpdate()
	})
	<-ctx.Done()
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		m.sendOneWay()
	}
	m.locked(func() {
		m.forwardNotices()
		for _, p := range m.peers {
			for _, c := range p.conns {
				c.Shutdown()
			}
		}
		m.enter(stopped)
	})
	_ = m.Listener.Close()
	m.running.Wait()
}

// acknowledgeFINs runs after the notices have been forwarded. If this member is connected to every live
// one, all have now been sent each FIN that it knows of, its own included, so their senders may go.
func (l *leaver) acknowledgeFINs() {
	m := l.mesh
	if !m.isHub() && m.phase != leaving {
		return
	}
	departed := 0
	for rank, state := range m.view.state {
		if state != rankAlive {
			departed++
		} else if rank != m.Rank && m.peers[rank].syncedConn() == nil {
			return
		}
	}
	for _, p := range m.peers {
		if c := p.syncedConn(); c != nil && !c.finAcked && m.view.state[p.rank] == rankLeft && m.isHub() {
			c.finAcked = true
			c.Send(protocol.Frame(protocol.KindFinAck, nil))
		}
	}
	if m.phase != leaving {
		return
	}
	// A hub stays while others keep leaving, which spares them the search for the next hub.
	if departed > l.departed {
		l.departed, l.departedAt = departed, time.Now()
	}
	if departed == m.Size-1 || m.due(l.departedAt.Add(m.scaled(2*time.Millisecond, 50*time.Microsecond))) {
		l.finish()
	}
}
