package stream

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
)

// This file queues sends and receives. A queue's link belongs to the caller that has started a message on the
// idle queue (carry.go), or else to a worker, which is a goroutine that lasts until the queue is empty.

// message is a send or a receive that no caller carries.
type message struct {
	direction
	scope    scope
	local    *memref.Ref
	err      error // set before done
	done     atomic.Bool
	reported atomic.Bool // a wait has returned err
}

func (m *message) String() string { return m.describe(m.local.Len()) }

// end records the message's result.
func (m *message) end(err error) {
	if err != nil {
		m.err = fmt.Errorf("%v: %w", m, err)
	}
	m.done.Store(true)
}

// messages is a PE's message queues.
type messages struct {
	mu      sync.Mutex
	queues  []*[2]messageQueue // by rank, from their first use on: the receives, and the sends
	stopped bool
	running int // queues that are busy
	idle    sync.Cond

	stagesTaken atomic.Uint32
}

// messageQueue is the messages of one direction.
type messageQueue struct {
	link
	busy    bool       // a message is under way; under messages.mu
	waiting []*message // those behind it; under messages.mu
}

// queue returns a direction's queue. It needs messages.mu.
func (st *state) queue(d direction) *messageQueue {
	all := &st.messages
	if all.queues == nil {
		all.queues, all.idle.L = make([]*[2]messageQueue, st.pe.Size()), &all.mu
	}
	if all.queues[d.rank] == nil {
		shared := &pair{mapped: isMapped(st.pe, d.rank), eagerLimit: EagerLimit(st.pe.Size()), stagesTaken: &all.stagesTaken}
		all.queues[d.rank] = &[2]messageQueue{
			{link: newLink(st.pe, direction{d.rank, false}, shared)}, {link: newLink(st.pe, direction{d.rank, true}, shared)},
		}
	}
	if d.sends {
		return &all.queues[d.rank][1]
	}
	return &all.queues[d.rank][0]
}

// enqueue starts a message. If its queue is idle, enqueue returns the queue, whose link the caller then owns until
// it calls release or handOver.
func (st *state) enqueue(s scope, d direction, local *memref.Ref) (*messageQueue, error) {
	all := &st.messages
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.stopped {
		return nil, errs.ErrClosed
	}
	q := st.queue(d)
	if q.busy {
		m := &message{direction: d, scope: s, local: local}
		st.pending.addMessage(m)
		q.waiting = append(q.waiting, m)
		return nil, nil //nolint:nilnil // the message waits its turn
	}
	q.busy = true
	all.running++
	q.begin(s, local)
	return q, nil
}

// release gives up a link whose message has ended. It leaves a failure for a wait to report.
func (st *state) release(q *messageQueue, failure error) {
	if failure != nil {
		m := &message{direction: q.direction, scope: q.scope, local: q.local}
		m.end(failure)
		st.pending.addMessage(m)
	}
	if next := st.messages.next(q); next != nil {
		go st.work(q, next)
	}
}

// handOver gives a link whose message has not ended to a worker.
func (st *state) handOver(q *messageQueue) {
	m := &message{direction: q.direction, scope: q.scope, local: q.local}
	st.pending.addMessage(m)
	go st.work(q, m)
}

// work runs the messages of a queue until it is empty. m is the one under way.
func (st *state) work(q *messageQueue, m *message) {
	for m != nil {
		err := q.run()
		m.end(err)
		m = st.messages.next(q)
		st.pe.Engine().Waits.Wake()
	}
}

// next begins the first message that waits in a queue, and returns it. If there is none, the queue becomes idle.
func (all *messages) next(q *messageQueue) *message {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(q.waiting) > 0 {
		m := q.waiting[0]
		q.waiting[0] = nil
		q.waiting = q.waiting[1:]
		q.begin(m.scope, m.local)
		return m
	}
	q.busy, q.local = false, nil
	all.running--
	if all.running == 0 {
		all.idle.Broadcast()
	}
	return nil
}

// awaitIdle returns once no message is under way.
func (all *messages) awaitIdle() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for all.running > 0 {
		all.idle.Wait()
	}
}

func (all *messages) stop() {
	all.mu.Lock()
	all.stopped = true
	all.mu.Unlock()
	all.awaitIdle()
}
