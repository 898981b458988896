package membership

import (
	"fmt"
	"sync"
	"time"
)

// Silence is counted in ticks of this process. A stopped process has none, so it does not count the
// time of its own pause as the silence of others.
const (
	timeoutTicks = 32 // the peer timeout
	pingTicks    = 2  // a silent peer is pinged this often
	staleTicks   = 6  // a peer that is silent this long no longer counts as a hub
	minDialTicks = 12 // the least time that a new peer gets to answer a member which has lost its hubs
	doubtTicks   = 16 // a peer that was silent this long may have been cut off, and have taken others for lost

	// A peer's last message may precede its real silence by a ping interval and a tick. So when one peer
	// has been silent for lostTicks, all that have been for silentTicks are declared lost with it. A
	// member that is cut off thus drops all its connections at once, and has none left on which to tell
	// some members that the others are lost.
	silentTicks = timeoutTicks + pingTicks + 1
	lostTicks   = silentTicks + pingTicks + 1
)

// keepalive pings quiet peers, and declares lost those that stay silent for the peer timeout. Without a
// peer timeout it never ticks.
type keepalive struct {
	mesh       *Mesh
	now        int // ticks so far
	hubHeardAt int // the last tick at which a member before this one in the hub order was heard
}

// start ticks in the background until the mesh stops. It runs without mu.
func (k *keepalive) start() error {
	m := k.mesh
	t, err := newTicker(max(m.PeerTimeout/timeoutTicks, time.Millisecond))
	if err != nil {
		return err
	}
	m.running.Go(func() { t.closeAfter(m.ctx) })
	m.running.Go(func() {
		for t.wait() {
			m.locked(k.tick)
		}
	})
	return nil
}

// watch starts to count the silence of a new peer. If no hub has been heard lately, this member may be
// cut off. The peer then counts as silent since that time, so that trying one rank after another does
// not take a peer timeout for each.
func (k *keepalive) watch(p *peer) {
	p.heardAt, p.trustedFrom = k.now, k.now+pingTicks
	if silence := k.sinceHubHeard(); silence >= staleTicks {
		p.assumedSilence = min(silence, lostTicks-minDialTicks)
	}
}

// heard notes a message from p.
func (k *keepalive) heard(p *peer) {
	if k.now-p.heardAt >= doubtTicks {
		p.trustedFrom = p.heardAt + lostTicks + minDialTicks
	}
	p.heardAt, p.assumedSilence = k.now, 0
}

func (k *keepalive) sinceHubHeard() int { return k.now - k.hubHeardAt }

func (k *keepalive) silence(p *peer) int { return k.now - p.heardAt + p.assumedSilence }

// responsive reports whether p can serve as a hub.
func (k *keepalive) responsive(p *peer) bool {
	return p.dial != dialRefused && k.now-p.heardAt < staleTicks
}

func (k *keepalive) tick() {
	m := k.mesh
	defer m.requestUpdate()
	k.now++
	k.resetUndialled()
	longest, ping := 0, m.suspects.ping()
	for _, p := range m.peers {
		longest = max(longest, k.silence(p))
		if (k.now-p.heardAt)%pingTicks == 0 {
			p.send(ping)
		}
	}
	if longest >= lostTicks {
		k.declareSilentLost()
	}
	for _, p := range m.peers {
		deferred := p.deferred
		p.deferred = nil
		for _, msg := range deferred {
			m.receiveNotice(p, msg)
		}
	}
}

func (k *keepalive) declareSilentLost() {
	m := k.mesh
	why := sync.OnceValue(func() string {
		return m.withShortage(fmt.Sprintf("it has been silent for %v: paused, or cut off from rank %d", m.PeerTimeout, m.Rank))
	})
	for _, p := range m.peers {
		if k.silence(p) < silentTicks {
			continue
		}
		m.declareLost(p.rank, causeSilent, why())
		if !m.dropped(p) { // it had sent its FIN, and never closed its connection
			m.dropPeer(p)
		}
	}
}

// resetUndialled restarts the silence of the peers that this member cannot dial for want of descriptors.
// Otherwise it would have the whole job take them for lost. It learns of their departure through its
// other connections. If it has none, it would never hear of a loss and can mislead nobody, so their
// silence counts.
func (k *keepalive) resetUndialled() {
	var undialled []*peer
	connected := false
	for _, p := range k.mesh.peers {
		if p.noDescriptor && len(p.conns) == 0 {
			undialled = append(undialled, p)
		}
		connected = connected || p.syncedConn() != nil
	}
	if connected {
		for _, p := range undialled {
			p.heardAt, p.assumedSilence = k.now, 0
		}
	}
}
