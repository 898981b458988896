package rma

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
)

// This file carries out what the life cycle and the keepalive of package channel decide.

// finTime is how long to try to answer or reset a peer that may have exited already.
const finTime = time.Second

// Lost returns an error with that cause which matches errs.ErrPeerLost.
func Lost(cause error) error { return fmt.Errorf("%w: %w", errs.ErrPeerLost, cause) }

// Why a peer is gone.
var (
	ErrPeerClosed = Lost(errors.New("it has closed"))
	ErrReset      = Lost(errors.New("it has given up on this PE after a failure or a long silence"))
)

// Err says why the peer is gone, and is nil while it is not. It carries an *errs.PeerError.
func (p *Peer) Err() error { return p.conn.Err() }

// Failed reports whether the peer is gone other than by closing.
func (p *Peer) Failed() bool { return p.conn.Failed() }

// AwaitsContact reports whether the peer is not gone, and the fabric has yet to be used between the two.
func (p *Peer) AwaitsContact() bool { return p.conn.State() == channel.Idle }

// LostWork reports whether operations were outstanding when the peer went.
func (p *Peer) LostWork() bool { return p.lostWork }

// On applies an event to the peer's life cycle. If the peer is gone because of it, cause says why, and
// all work to and from the peer is dropped.
func (p *Peer) On(event channel.Event, cause error) {
	contacted := !p.AwaitsContact()
	if p.Err() == nil {
		cause = rlimit.Diagnose(cause) // a provider that cannot accept the peer's connection reports nothing
		if !errors.As(cause, new(*errs.PeerError)) {
			cause = &errs.PeerError{Rank: p.Rank, Err: cause}
		}
	}
	l := p.layer
	if p.conn.On(event, cause) {
		p.drop()
		if p.Failed() { // it may be alive, and waiting for this PE on a rail that still works
			p.conn.QueueFIN(l.cfg.Clock.Now() + finTime)
		}
		l.cfg.Events.PeerGone(p, contacted)
	}
	if event == channel.Exit { // its endpoint reads and writes nothing more
		for _, r := range p.exposed {
			l.requests.recycle(r)
		}
		p.exposed = nil
	}
}

// drop forgets the work to and from a peer that is gone. One that has closed may have seen the effect of
// what this PE is doing to its mapped heaps, so that is left to finish, unless a signal there could then
// outlive its data in the device channel.
func (p *Peer) drop() {
	l, device := p.layer, &p.queues[deviceQueue]
	l.reachable[p.Rank].Store(nil)
	p.schedule()
	keepLocal := !p.Failed() && (device.local || device.head == nil)
	for id := range p.queues {
		if q := &p.queues[id]; !q.local || !keepLocal {
			q.drop()
		}
	}
	for p.rendezvousGets.Len() > 0 {
		p.exposed = append(p.exposed, p.rendezvousGets.Pop())
	}
	p.target.drop()
	l.link.cancelOutbox(p)
	if endpoint, ok := l.cfg.Endpoint.(transport.Abandoner); ok {
		endpoint.Abandon(l.link.remotes[p.Rank].peer)
	}
}

// drop retires every request of the queue, and cancels the pending reads of its records.
func (q *sendQueue) drop() {
	p := q.peer
	if q.id == hostQueue || q.id == deviceQueue {
		cancelled := p.reads[heapOfChannel(wire.Channel(q.id))].cancel(p.layer)
		p.lostWork = p.lostWork || cancelled
	}
	q.seal()
	for q.head != nil {
		r := q.head
		p.lostWork = p.lostWork || r.epoch != nil && q.retired >= q.landed
		if r.route.method == byRendezvousPut && q.retired < q.started {
			r.busy = true
			p.exposed = append(p.exposed, r)
		}
		for _, c := range r.completions {
			if r.isGet() && !r.done {
				c.fail()
			}
		}
		q.retire()
	}
	q.unstarted, q.unready, q.gathering = nil, nil, nil
	q.started, q.spilled = q.issued, 0
}

// Part starts taking leave of the peer, and reports whether that is over. A peer that was never contacted
// gets no FIN: it is owed no acknowledgement, and libfabric's rxm can crash if it makes a connection while
// another peer closes.
func (p *Peer) Part(deadline time.Duration) bool {
	responding := p.target.owesResponses() || p.queues[responseQueue].head != nil // a FIN could overtake that
	if p.conn.State() == channel.Connected && !responding {
		p.conn.QueueFIN(deadline)
	}
	if _, due := p.conn.DueFIN(); due {
		p.schedule()
	}
	return p.conn.Parted(p.posted.sends > 0)
}

// Keepalive returns the peer's keepalive, to read it or to vouch for the peer.
func (p *Peer) Keepalive() *channel.Keepalive { return &p.conn.Keepalive }

// Ping asks the peer for a sign of life, which also makes the connection.
func (p *Peer) Ping() {
	p.conn.Keepalive.Ping()
	p.schedule()
}

// Tick counts one tick of the keepalive. It watches only peers that are connected.
func (p *Peer) Tick() channel.Action {
	if p.conn.State() != channel.Connected {
		return channel.Wait
	}
	k := &p.conn.Keepalive
	if !k.Advanced() && p.linkAdvanced() {
		k.Advance()
	}
	action := k.Tick(p.layer.cfg.Clock.Now())
	if _, due := k.Due(); due {
		p.schedule()
	}
	return action
}

// linkAdvanced reports whether bytes of unfinished work have crossed the link since it last said so.
func (p *Peer) linkAdvanced() bool {
	// This is more bytes than keepalives come to, which a host accepts even if its PE is stuck.
	const least = 4 << 10
	meter, metered := p.layer.cfg.Endpoint.(transport.Meter)
	busy := p.target.head != nil || slices.ContainsFunc(p.queues[:], func(q sendQueue) bool { return q.head != nil })
	if !metered || !busy {
		return false
	}
	carried := meter.Carried(p.layer.link.remotes[p.Rank].peer)
	if carried < p.posted.carried+least {
		return false
	}
	p.posted.carried = carried
	return true
}
