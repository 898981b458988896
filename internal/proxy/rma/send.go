package rma

import (
	"slices"
	"time"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// serve does all that can be done for the peer now.
func (p *Peer) serve() {
	link := &p.layer.link
	if flags, due := p.conn.Keepalive.Due(); due && p.Err() == nil {
		link.sendHeader(p, wire.Host, flags) // first, or a stream of transfers would take every free transmit slot
	}
	p.target.respond()
	for id := range p.queues {
		if q := &p.queues[id]; q.unstarted != nil {
			q.prepare()
			q.startReady()
		}
	}
	if p.layer.AllMapped() {
		return
	}
	p.target.deliver()
	if flag, due := p.conn.DueFIN(); due {
		p.conn.TriedFIN(link.sendHeader(p, wire.Host, flag), p.layer.cfg.Clock.Now())
	}
	for c := range wire.Channel(wire.Channels) {
		if p.conn.Send[c].MustAsk() && p.Err() == nil {
			link.sendHeader(p, c, wire.WantAck)
		}
	}
	if p.conn.OwesAck() && p.Err() == nil {
		link.sendHeader(p, wire.Host, 0)
	}
}

// prepare passes the requests that no longer wait for others, and starts their copies from the GPU.
func (q *sendQueue) prepare() {
	for q.unready != nil && q.peer.implies(&counts{}, &q.unready.after) {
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
	r.pool, r.buffer, r.busy = r.route.bounce, buffer, true
	p.staged++
	job := apply.Job{Data: r.buffered(), Address: r.localAddress()}
	if len(r.sources) > 0 {
		job.Address, job.Parts = l.Regions.address(Ref{Region: r.local.Region}), r.sources
	}
	l.Copies.FromDevice.submit(copyJob{Job: job, request: r, then: thenStart})
	return true
}

// startReady starts the prepared requests in order, until one has to wait.
func (q *sendQueue) startReady() {
	for q.unstarted != q.unready && !q.unstarted.busy && q.unstarted.start() {
		q.unstarted = q.unstarted.next
		q.started++
	}
	q.retireDone()
}

// start starts a request by its route's method, unless it has to wait for a buffer or the fabric. After
// false the caller must leave the peer's requests alone: they may have been dropped.
func (r *request) start() bool {
	if r.isGet() {
		if !r.completion.wanted() {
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
	length, open := int(r.length), q.open && r == q.tail
	if open {
		length = q.packer.Len()
	}
	var flags wire.Flags
	if q.sender().ShouldAsk(length, r.next == q.unready) {
		flags = wire.WantAck
	}
	t := tagMessage + tag(q.id)
	if r.epoch == nil && q.id == hostQueue {
		t = tagSync
	}
	if !q.sender().HasRoom(length) || !r.layer().link.send(q.peer, wire.Channel(q.id), flags, t, r.buffer, length) {
		return false
	}
	if open {
		q.seal()
	}
	r.pool = nil // the send's completion frees the buffer
	return true
}

// offerRendezvous asks the peer to read a put's fragment.
func (r *request) offerRendezvous() bool {
	q, l := r.queue, r.layer()
	if !q.sender().HasRoom(controlSize) {
		return false
	}
	buffer, ok := l.link.controlBuffer(q.peer)
	if !ok {
		return false
	}
	var packer wire.Packer
	packer.Reset(l.buffers.bytes(buffer, controlSize)[wire.HeaderSize:])
	if r.fenced {
		packer.Record(wire.Fence, 0)
	}
	length := r.length
	if len(r.targets) > 1 {
		parts := l.body[:0]
		for _, part := range r.targets[1:] {
			parts = append(parts, wire.Part(part.Offset, part.Length))
		}
		packer.Record(wire.Parts, 0, parts...)
		length = r.targets[0].Length
	}
	region, offset := r.registered()
	body := append(l.body[:0], regionCount, offset, length)
	if known := slices.Index(l.link.regions[:], region); known >= 0 {
		body[0] = uint64(known)
	} else {
		body = wire.AppendKey(body, region.Key())
	}
	packer.Record(wire.RendezvousPut, OffsetOf(r.remote), body...)
	return l.link.sendControl(q.peer, wire.Device, wire.WantAck, buffer, packer.Len())
}

// transfer posts a fragment as an RDMA write or read.
func (r *request) transfer() bool {
	p, link := r.queue.peer, &r.layer().link
	if link.keepsAwake && !link.keepAwake(p, r.length) {
		return false
	}
	op := &link.op[0]
	*op = transport.Op{Kind: transport.Write, Flags: transport.Delivered, ID: opID(tagWrite, p.Rank, r.id), Length: r.length, RemoteOffset: r.remote}
	op.Local, op.Offset = r.registered()
	switch {
	case r.key != nil:
		op.Remote = *r.key
	case r.queue.id == serveQueue:
		op.Remote = link.remotes[p.Rank].keys[bufferRegion]
	default:
		op.RemoteOffset = p.layer.Segments.remote(p.Rank, r.remote, &op.Remote)
	}
	if r.route.method == byRead {
		op.Kind, op.Flags, op.ID = transport.Read, 0, opID(tagRead, p.Rank, r.id)
	}
	link.from = rebase(link.from[:0], r.sources, r.local.Offset-op.Offset)
	link.to = rebase(link.to[:0], r.targets, OffsetOf(r.remote)-op.RemoteOffset)
	if !link.post(p, link.from, link.to) {
		return false
	}
	r.busy = true
	return true
}

// keepAwake precedes a transfer of that length with a message now and then, and returns false if it could
// not. The target sees no completion for a transfer, and would sleep while it has to poll.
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
