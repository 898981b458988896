package rma

import "time"

// Kernels' commands for all peers share one ring, which stops at a command that finds no room. So a peer that
// has stalled, with its queues full, gets room beyond its share: its further work requests spill into the Go heap.

const (
	// stallAfter is how long a peer with full queues must retire nothing to count as stalled.
	stallAfter = 10 * time.Millisecond
	// spillShares bounds the spilled bytes of all peers, as a multiple of what one may hold of a channel's buffers.
	spillShares = 40
	// requestSize is about what a work request takes.
	requestSize = 320
	// runSize is the most that a further run adds to a fragment: a part at each end and a completion, in
	// slices that grow by doubling.
	runSize = 2 * (2*16 + 8)
)

// stallState says whether a peer has stalled. Retiring a request resets it.
type stallState struct {
	since   time.Duration // when a command first found no room
	stalled bool
}

// NoRoom notes that a command for the peer cannot be admitted, and holds up those for other peers.
func (p *Peer) NoRoom(now time.Duration) {
	if p.stall.since == 0 {
		p.stall.since = now
	}
	p.stall.stalled = now-p.stall.since >= stallAfter
}

// maySpill reports whether the queue may take that many bytes beyond its share.
func (q *sendQueue) maySpill(bytes int) bool {
	l := q.peer.layer
	return q.peer.stall.stalled && !q.local && l.spilled+bytes <= l.spillLimit()
}

func (l *Layer) spillLimit() int { return spillShares * l.buffers.peerMessages * l.limits.Message }

// spill charges a request with that many more bytes, until it is retired.
func (r *request) spill(bytes int) {
	r.spilled += bytes
	r.layer().spilled += bytes
}

// unspill moves a message that has spilled into a buffer that the NIC reaches, unless there is none.
func (r *request) unspill() bool {
	q, l := r.queue, r.layer()
	pool := &l.buffers.messages[q.id]
	buffer, ok := q.takeMessageBuffer()
	if !ok {
		q.peer.schedule()
		return false
	}
	if r == q.tail {
		q.seal()
	}
	copy(l.buffers.bytes(buffer+headroom, int(r.length)), r.data)
	r.pool, r.buffer, r.data = pool, buffer, nil
	q.spilled--
	return true
}
