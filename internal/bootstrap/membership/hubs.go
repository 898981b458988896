package membership

import "time"

// hubs is how many responsive hubs each member connects to.
const hubs = 3

func (m *Mesh) isHub() bool { return !m.hubSince.IsZero() }

// precedes reports whether rank comes before this member in the hub order.
func (m *Mesh) precedes(rank int) bool { return m.Roster.position[rank] < m.Roster.position[m.Rank] }

// chooseHubs adds this member's hubs to its peers. If too few ranks before it in the hub order respond,
// this member is a hub itself.
func (m *Mesh) chooseHubs() {
	found := m.findHubs()
	// A member that seems cut off dials all others at once, so that their silences run side by side.
	isolated := m.evicted || m.keepalive.sinceHubHeard() >= silentTicks
	if found == hubs && !isolated {
		m.hubSince = time.Time{}
		return
	}
	if !m.isHub() {
		m.hubSince = time.Now()
		m.Logger.Debug("this PE is now a hub, which forwards the departures of the others", "pe", m.Rank)
	}
	// The others will dial a new hub. After a while it dials those that have not.
	if isolated || m.due(m.hubSince.Add(m.scaled(50*time.Millisecond, 100*time.Microsecond))) {
		for rank, state := range m.view.state {
			if state == rankAlive && rank != m.Rank {
				m.addPeer(rank)
			}
		}
	}
}

// findHubs walks the ranks before this member in the hub order, adding each as a peer, until enough
// respond or may yet. It returns how many do. A hub that is leaving serves while its connection lasts.
func (m *Mesh) findHubs() (found int) {
	slow, tried, connected := 0, false, false
	for _, rank := range m.Roster.order[:m.Roster.position[m.Rank]] {
		if m.view.state[rank] != rankAlive && m.peers[rank] == nil {
			continue
		}
		p := m.addPeer(rank)
		tried = true
		if p.syncedConn() != nil {
			m.keepalive.hubHeardAt = max(m.keepalive.hubHeardAt, p.heardAt)
		}
		// The more dials go unanswered, the longer the wait before trying further ranks: the cause may
		// be overload, which more dials make worse.
		dialTime := m.scaled(200*time.Millisecond, 2*time.Millisecond) << min(slow/hubs*3, 20)
		switch {
		case !m.keepalive.responsive(p):
		case p.syncedConn() != nil:
			found++
			connected = true
		case connected || !m.due(p.added.Add(dialTime)):
			found++
		default:
			slow++
		}
		if found == hubs {
			break
		}
	}
	if !tried { // this member is the first that is left, so it has no hub to miss
		m.keepalive.hubHeardAt = m.keepalive.now
	}
	return found
}
