package rma

import (
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/fifo"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// Counters is what has passed between this PE and one other.
type Counters struct {
	Puts, Gets, Atomics uint64
	BytesPut, BytesGot  uint64
	Sent, Received      uint64 // messages
}

// AddPuts counts n puts of that many bytes each.
func (c *Counters) AddPuts(n, bytes uint64) { c.Puts, c.BytesPut = c.Puts+n, c.BytesPut+n*bytes }

// AddGets counts n gets of that many bytes each.
func (c *Counters) AddGets(n, bytes uint64) { c.Gets, c.BytesGot = c.Gets+n, c.BytesGot+n*bytes }

// Peer is everything that passes between this PE and one other, or itself.
type Peer struct {
	queues [queueCount]sendQueue

	Rank     int
	Mapped   *ipc.Peer // nil unless it is
	Counters Counters

	layer  *Layer
	routes *routeTable
	conn   channel.Conn
	order  order
	target target // what this PE does for the peer

	reads          [heapCount]pendingReads
	rendezvousGets fifo.Queue[*request] // fragments that the peer has been asked to write here
	staged         int                  // buffers of fragments that are staged out of the GPU
	posted         posted
	stall          stallState
	outbox         outbox

	ready bool // it is in the layer's ready list
	dirty bool // it is in the quiets' dirty list

	lostWork bool       // operations were outstanding when it went
	exposed  []*request // fragments that it may still read or write, though it is gone
}

func (l *Layer) newPeer(rank int) *Peer {
	p := &Peer{Rank: rank, layer: l, conn: channel.NewConn(l.limits.Limits)}
	remote := &l.link.remotes[rank]
	reach := reach{direct: remote.keys[deviceRegion].Length != 0, flush: remote.flush}
	if l.cfg.Mapped != nil && l.cfg.Mapped[rank] != nil {
		p.Mapped = l.cfg.Mapped[rank]
		reach.mapped = true
	}
	p.routes, p.target.peer = l.routesTo(reach), p
	for id := range queueCount {
		q := &p.queues[id]
		q.peer, q.id, q.local = p, id, reach.mapped
		if id < channelQueues {
			q.local = p.routes.message[id].method != bySend
		}
	}
	l.peers[rank], l.known = p, append(l.known, p)
	return p
}

// schedule has the next Flush serve the peer.
func (p *Peer) schedule() {
	if !p.ready {
		p.ready = true
		p.layer.ready = append(p.layer.ready, p)
	}
}

// Scheduled reports whether the next Flush has something to try for the peer.
func (p *Peer) Scheduled() bool { return p.ready }

// takeBuffer takes a buffer for a peer that holds some of the pool already. If the pool is empty, the
// peer is served again; if the peer has had its share, it is once one of its own comes back.
func (p *Peer) takeBuffer(pool *pool, held, limit int) (buffer uint32, ok bool) {
	if pool.exceeds(held, limit) {
		return 0, false
	}
	buffer, ok = pool.get()
	if !ok {
		p.schedule()
	}
	return buffer, ok
}

// RequestAcks asks for every channel of puts to be acknowledged as far as it has been filled.
func (p *Peer) RequestAcks() {
	for id := range responseQueue {
		p.queues[id].requestAck()
	}
	p.schedule()
}

// Outstanding is what a quiet would wait for.
type Outstanding struct {
	Requests, Reads int    // work requests, and pending reads
	Bytes           uint64 // of the work requests
}

// Outstanding counts the peer's share of that.
func (p *Peer) Outstanding() (o Outstanding) {
	for id := range p.queues {
		for r := p.queues[id].head; r != nil; r = r.next {
			if r.epoch != nil {
				o.Requests++
				o.Bytes += r.length
			}
		}
	}
	o.Reads = p.reads[hostHeap].Len() + p.reads[deviceHeap].Len()
	return o
}

// HasGets reports whether any get or fetching atomic has yet to complete.
func (p *Peer) HasGets() bool {
	return p.queues[readQueue].length()+p.queues[deviceReadQueue].length()+p.reads[hostHeap].Len()+p.reads[deviceHeap].Len() > 0
}

// ChannelLoad is the state of one channel's send queue.
type ChannelLoad struct {
	Issued    uint64 // work requests ever
	Unstarted uint64
	Pending   bool // some are not retired
}

// Load returns the state of a channel's send queue.
func (p *Peer) Load(c wire.Channel) ChannelLoad {
	q := &p.queues[c]
	return ChannelLoad{q.issued, q.issued - q.started, q.head != nil}
}
