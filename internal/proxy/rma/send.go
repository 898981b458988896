package rma

import (
	"time"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// serve does all that can be done for the peer now.
func (p *Peer) serve() {
	link := &p.layer.link
	if flags, due := p.conn.Keepalive.Due(); due && p.Err() == nil {
		link.sendHeader(p, wire.Host, flags) // first, or a stream of transfers would take every free transmit slot
	}
	link.flush(p)
	if err := p.target.resume(); err != nil {
		p.On(channel.Fail, Lost(err))
	}
	p.target.respond()
	p.startRequests()
	if p.layer.AllMapped() {
		return
	}
	p.target.deliver()
	if !p.outbox.refused {
		link.flush(p)
	}
	if flag, due := p.conn.DueFIN(); due {
		p.conn.TriedFIN(link.sendHeader(p, wire.Host, flag), p.layer.cfg.Clock.Now())
	}
	for c := range wire.Channel(wire.Channels) {
		if p.conn.Send[c].MustAsk() && p.Err() == nil {
			link.sendHeader(p, c, wire.WantAck)
		}
	}
	if p.conn.Tally.OwesCredit() && p.Err() == nil {
		link.sendHeader(p, wire.Host, wire.Credit)
	}
	if p.conn.OwesAck() && p.Err() == nil {
		link.sendHeader(p, wire.Host, 0)
	}
}

// startRequests goes round the queues until none can start more. Starting one request may free another.
func (p *Peer) startRequests() {
	for again := true; again; {
		before, waiting := p.layer.started, false
		for id := range p.queues {
			if q := &p.queues[id]; q.unstarted != nil {
				q.prepare()
				q.startReady()
				waiting = waiting || q.unstarted != nil
			}
		}
		again = p.layer.started != before && (waiting || p.queues[responseQueue].unstarted != nil)
	}
}

// prepare passes the requests that no longer wait for others, and starts their copies from the GPU.
func (q *sendQueue) prepare() {
	for q.unready != nil && q.unready.mayStart() {
		if q.unready.route.staged && !q.unready.stage() {
			return
		}
		q.unready = q.unready.next
	}
}

// stage starts copying a put's fragment out of the GPU, unless it has to wait for a buffer.
func (r *request) stage() bool {
	p, l := r.queue.peer, r.layer()
	buffer, ok := p.takeBuffer(r.route.bounce, p.staged, maxPeerBounces)
	if !ok {
		return false
	}
	r.stopGathering()
	r.pool, r.buffer, r.busy = r.route.bounce, buffer, true
	p.staged++
	job := apply.Job{Data: r.buffered(), Address: r.localAddress()}
	if len(r.localParts) > 0 {
		job.Address, job.Parts = l.Regions.address(Ref{Region: r.local.Region}), r.localParts
	}
	l.Copies.FromDevice.submit(copyJob{Job: job, request: r, then: thenStart})
	return true
}

// startReady starts the prepared requests in order, until one has to wait or has freed a message.
func (q *sendQueue) startReady() {
	for q.unstarted != q.unready && !q.unstarted.busy && q.unstarted.start() {
		q.unstarted.stopGathering()
		q.unstarted = q.unstarted.next
		q.started++
		if !q.local && q.releasesMessage() {
			break
		}
	}
	q.retireDone()
}

// start starts a request by its route's method, unless it has to wait for a buffer or the fabric. After
// false the caller must leave the peer's requests alone: they may have been dropped.
func (r *request) start() bool {
	if r.isGet() {
		if !r.wanted() {
			r.done = true
			return true
		}
		if !r.takeBounce() {
			return false
		}
	}
	switch r.route.method {
	case bySend:
		return r.send()
	case byWrite, byRead:
		return r.transfer()
	case byRendezvousPut:
		return r.offerRendezvous()
	case byRendezvousGet:
		return r.askRendezvous()
	default:
		r.startMapped()
		return true
	}
}

// send posts a message.
func (r *request) send() bool {
	q := r.queue
	if r.data != nil && !r.unspill() {
		return false
	}
	length, open := int(r.length), q.open && r == q.tail
	if open {
		length = q.packer.Len()
	}
	t := tagMessage + tag(q.id)
	if r.epoch == nil && q.id == hostQueue {
		t = tagSync
	}
	if !r.sendRecords(t, r.buffer, length, 0) {
		return false
	}
	if open {
		q.seal()
	}
	r.pool = nil // the send's completion frees the buffer
	return true
}

// sendRecords posts the request's message, which has that many bytes of records after the headroom of a
// buffer, unless the channel's window or the fabric has no room.
func (r *request) sendRecords(t tag, buffer uint32, length int, flags wire.Flags) bool {
	q, awaits := r.queue, r.awaits(buffer)
	length += awaits
	if q.sender().ShouldAsk(length, r.next == q.unready) {
		flags |= wire.WantAck
	}
	m := outgoing{channel: wire.Channel(q.id), flags: flags, tag: t, buffer: buffer, start: headroom - awaits - wire.HeaderSize, length: length}
	m.anyRail = r.epoch != nil // no other is sure to be acknowledged before a FIN, which could overtake it
	return q.sender().HasRoom(length) && r.layer().link.send(q.peer, &m)
}

// transfer posts a fragment as an RDMA write or read.
func (r *request) transfer() bool {
	q, p, link := r.queue, r.queue.peer, &r.layer().link
	op := transport.Op{Kind: transport.Write, Flags: transport.Delivered, ID: opID(tagWrite, p.Rank, r.id), Length: r.length, RemoteOffset: r.remote}
	op.Local, op.Offset = r.registered()
	switch {
	case r.key != nil:
		op.Remote = *r.key
	case q.id == serveQueue:
		op.Remote = link.remotes[p.Rank].keys[bufferRegion]
	default:
		op.RemoteOffset = p.layer.Segments.remote(p.Rank, r.remote, &op.Remote)
	}
	if r.route.method == byRead {
		op.Kind, op.Flags, op.ID = transport.Read, 0, opID(tagRead, p.Rank, r.id)
	}
	counted := op.Kind == transport.Write && q.count(&op)
	if link.keepsAwake && !link.keepAwake(p, r.length) {
		return false
	}
	if len(r.remoteParts) > 0 {
		link.from = rebase(link.from[:0], r.localParts, r.local.Offset-op.Offset)
		link.to = rebase(link.to[:0], r.remoteParts, OffsetOf(r.remote)-op.RemoteOffset)
		if !link.postParts(p, &op, link.from, link.to) {
			return false
		}
	} else if !link.post(p, &op) {
		return false
	}
	if counted {
		p.conn.Writer.Posted()
	}
	r.busy = true
	return true
}

// keepAwake precedes a transfer of that length with a message now and then, and returns false if it could
// not. The target sees no completion until a transfer is over, if then, and would sleep while it has to poll.
func (k *link) keepAwake(p *Peer, length uint64) bool {
	const everyBytes, every = 1 << 20, 500 * time.Microsecond
	s := &p.posted
	if now := k.layer.cfg.Clock.Now(); s.sinceWake >= everyBytes || now-s.wokenAt > every {
		if s.controls == 0 && !k.sendHeader(p, wire.Host, 0) {
			return false
		}
		s.wokenAt, s.sinceWake = now, 0
	}
	s.sinceWake += length
	return true
}
