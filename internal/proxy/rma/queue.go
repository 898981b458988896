package rma

import (
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport/stall"
)

type queueID uint8

// The send queues, which the package's comment describes. The first four are channels.
const (
	hostQueue       = queueID(wire.Host)
	deferredQueue   = queueID(wire.Deferred)
	deviceQueue     = queueID(wire.Device)
	responseQueue   = queueID(wire.Responses)
	channelQueues   = queueID(wire.Channels)
	writeQueue      = channelQueues
	stagedQueue     = writeQueue + 1
	directQueue     = stagedQueue + 1
	readQueue       = directQueue + 1 // no request waits for one of this queue or a later one
	deviceReadQueue = readQueue + 1
	serveQueue      = deviceReadQueue + 1
	queueCount      = serveQueue + 1
)

const (
	maxQueueLength = 1024 // work requests in one queue
	maxFragments   = 4096 // in all peers' queues of one kind
)

// sendQueue is a list of work requests: first those started, then those ready to start, then the rest.
type sendQueue struct {
	packer wire.Packer // fills the tail, while that is an open message
	fences uint64      // the layer's count when this queue last caught up with it
	open   bool

	peer  *Peer
	id    queueID
	local bool // this PE carries out the requests itself, on a mapped peer's heaps

	head, unstarted, unready, tail *request
	issued, started, retired       uint64

	gathering *request // the last fragment, while it can take on later transfers
	signals   int      // in the open message
	awaited   uint64   // the most of its requests that any other must follow
	uncounted uint64   // its requests, up to the last write that the target will not know of
	landed    uint64   // its writes that an acknowledged message followed; their completions may be yet to come

	buffers int // of messages, queued or in flight
	spilled int // messages that have yet to get one
	bounces int // buffers that stand in for callers' host memory, or for a get's destination
}

// channelTo returns the queue that carries records for an address.
func (p *Peer) channelTo(address uint64) *sendQueue {
	if OnDevice(address) {
		return &p.queues[deviceQueue]
	}
	return &p.queues[hostQueue]
}

// sender is the protocol state of a queue that is a channel.
func (q *sendQueue) sender() *channel.Sender { return &q.peer.conn.Send[q.id] }

func (q *sendQueue) length() int { return int(q.issued - q.retired) }

// requestAck asks for a channel to be acknowledged as far as it has been filled.
func (q *sendQueue) requestAck() { q.sender().Want(q.issued) }

// issue appends a new work request, which waits for after.
func (q *sendQueue) issue(route *route, after *counts) *request {
	r := q.peer.layer.requests.get()
	r.queue, r.route, r.after = q, route, *after
	r.noteNeeds()
	q.seal()
	if q.head == nil {
		q.head = r
	} else {
		q.tail.next = r
	}
	if q.unstarted == nil {
		q.unstarted = r
	}
	if q.unready == nil {
		q.unready = r
	}
	q.tail = r
	q.issued++
	q.peer.schedule()
	return r
}

// newMessage issues an empty message, and opens it to records. It returns nil if there is no buffer.
func (q *sendQueue) newMessage(after *counts) *request {
	return q.newMessageOf(q.peer.layer.limits.Message, after)
}

// newMessageOf is newMessage for a message of up to limit bytes.
func (q *sendQueue) newMessageOf(limit int, after *counts) *request {
	l := q.peer.layer
	pool := &l.buffers.messages[q.id]
	size := min(pool.size, limit)
	var buffer uint32
	var ok bool
	if q.spilled == 0 { // or it could take the buffer that an earlier message needs
		buffer, ok = q.takeMessageBuffer()
	}
	if !ok && !q.maySpill(requestSize+size) {
		return nil
	}
	r := q.issue(&q.peer.routes.message[q.id], after)
	r.bytesPut = q.peer.Counters.BytesPut
	q.open, q.signals = true, 0
	if ok {
		r.pool, r.buffer = pool, buffer
		q.packer.Reset(l.buffers.bytes(buffer, size)[headroom:])
	} else {
		r.data = make([]byte, size-headroom)
		r.spill(requestSize + size)
		q.spilled++
		q.packer.Reset(r.data)
	}
	return r
}

// takeMessageBuffer takes a buffer from the channel's pool, unless the peer has had its share.
func (q *sendQueue) takeMessageBuffer() (buffer uint32, ok bool) {
	buffers := &q.peer.layer.buffers
	if pool := &buffers.messages[q.id]; !pool.exceeds(q.buffers, buffers.peerMessages) {
		buffer, ok = pool.get()
	}
	if ok {
		q.buffers++
	}
	return buffer, ok
}

// seal closes the open message to further records.
func (q *sendQueue) seal() {
	if q.open {
		q.tail.length, q.open = uint64(q.packer.Len()), false
		q.packer.Reset(nil)
	}
}

// newFragment issues a fragment of a put or a get, or returns nil if there are too many.
func (q *sendQueue) newFragment(route *route, remote, length uint64) *request {
	l := q.peer.layer
	full := q.length() >= maxQueueLength || !stall.HasRoom(q.length(), maxFragments-l.requests.fragments[q.id], maxFragments/4)
	if full && !q.maySpill(requestSize) {
		return nil
	}
	after := q.fenceFloor()
	r := q.issue(route, &after)
	r.remote, r.length, q.gathering = remote, length, r
	r.fenced, q.fences = q.fences != l.fences, l.fences
	if full {
		r.spill(requestSize)
	} else {
		l.requests.fragments[q.id]++
	}
	l.Quiets.track(r)
	return r
}

// retire removes the head, which has been applied or never will be.
func (q *sendQueue) retire() {
	r, l := q.head, q.peer.layer
	q.head = r.next
	q.retired++
	l.requests.live--
	l.requests.retired++
	if r.epoch != nil {
		r.epoch.pending--
		if r.isProxied() {
			l.cfg.Shared.Proxied.Add(-1)
		}
	}
	q.peer.stall = stallState{}
	l.spilled -= r.spilled
	if !r.isMessage() && r.spilled == 0 {
		l.requests.fragments[q.id]--
	}
	switch {
	case r.pool == nil: // a message's buffer may be the fabric's now
	case r.isMessage():
		q.buffers--
	case r.route.staged:
		q.peer.staged--
	default:
		q.bounces--
	}
	r.release()
	r.dropped = r.busy
	if !r.busy {
		l.requests.recycle(r)
	}
}

// retireDone retires the requests at the head that this PE has seen to their end.
func (q *sendQueue) retireDone() {
	for q.head != nil && q.head.done {
		if q.id == serveQueue {
			q.peer.target.served++
		}
		q.retire()
		q.peer.schedule()
	}
}
