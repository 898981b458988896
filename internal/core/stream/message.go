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

// message is the record by which a wait follows a send or a receive. One that its caller carries to its end has
// none, unless it fails or another wait covers it.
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
	running atomic.Int32 // queues that are busy; it changes under mu
	idle    sync.Cond

	stagesTaken atomic.Uint32
}

// messageQueue is the messages of one direction.
type messageQueue struct {
	link

	// These are under messages.mu.
	busy    bool       // a message is under way
	current *message   // its record, or nil
	waiting []*message // those behind it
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
	all.running.Add(1)
	q.begin(s, local)
	return q, nil
}

// record returns the record of a queue's message under way, and makes it if need be. It needs messages.mu.
func (st *state) record(q *messageQueue) *message {
	if q.current == nil {
		q.current = &message{direction: q.direction, scope: q.scope, local: q.local}
		st.pending.addMessage(q.current)
	}
	return q.current
}

// recordAll gives every message under way a record.
func (st *state) recordAll() {
	all := &st.messages
	if all.running.Load() == 0 {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, both := range all.queues {
		for i := 0; both != nil && i < len(both); i++ {
			if both[i].busy {
				st.record(&both[i])
			}
		}
	}
}

// release ends the message of a link that the caller owns, and gives the link up. It returns a failure as waits word
// it, and leaves that for one of them to report unless the caller will.
func (st *state) release(q *messageQueue, failure error, callerReports bool) error {
	more, failure := st.endMessage(q, failure, callerReports)
	if more {
		go st.work(q)
	}
	return failure
}

// handOver gives a link whose message has not ended to a worker.
func (st *state) handOver(q *messageQueue) {
	st.messages.mu.Lock()
	defer st.messages.mu.Unlock()
	st.record(q)
	go st.work(q)
}

// work runs the messages of a queue until it is empty.
func (st *state) work(q *messageQueue) {
	for more := true; more; {
		more, _ = st.endMessage(q, q.run(), false) // the record has the error
	}
}

// endMessage is release, but leaves the caller the link if it has begun the next message.
func (st *state) endMessage(q *messageQueue, failure error, callerReports bool) (more bool, err error) {
	all := &st.messages
	all.mu.Lock()
	if failure != nil && !callerReports {
		st.record(q)
	}
	ended := q.current
	if ended != nil {
		ended.end(failure)
		failure = ended.err
	}
	more = len(q.waiting) > 0
	if more {
		q.current, q.waiting[0] = q.waiting[0], nil
		q.waiting = q.waiting[1:]
		q.begin(q.current.scope, q.current.local)
	} else {
		q.busy, q.current, q.local = false, nil, nil
		if all.running.Add(-1) == 0 {
			all.idle.Broadcast()
		}
	}
	all.mu.Unlock()
	if ended != nil {
		st.pe.Engine().Waits.Wake()
	}
	return more, failure
}

// awaitIdle returns once no message is under way.
func (all *messages) awaitIdle() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for all.running.Load() > 0 {
		all.idle.Wait()
	}
}

func (all *messages) stop() {
	all.mu.Lock()
	all.stopped = true
	all.mu.Unlock()
	all.awaitIdle()
}
