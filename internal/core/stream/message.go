package stream

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
)

// This file queues sends and receives. Each direction between two PEs has one message under way, which a
// goroutine runs by the protocol in rendezvous.go.

// message is a send or a receive.
type message struct {
	direction
	scope    scope
	local    *memref.Ref
	err      error // set before done
	done     atomic.Bool
	reported atomic.Bool // a wait has returned err
}

func (m *message) length() uint64 { return uint64(m.local.Len()) }

func (m *message) String() string {
	if m.sends {
		return fmt.Sprintf("send of %d bytes to PE %d", m.length(), m.rank)
	}
	return fmt.Sprintf("receive of %d bytes from PE %d", m.length(), m.rank)
}

// direction is one of the two between this PE and another.
type direction struct {
	rank  int
	sends bool
}

// messages is a PE's message queues.
type messages struct {
	mu      sync.Mutex
	queues  map[direction]*messageQueue
	stopped bool
	running int // queues that are not empty
	idle    sync.Cond

	stagesTaken atomic.Uint32 // a bit for each staging buffer
}

// messageQueue is the messages of one direction.
type messageQueue struct {
	waiting []*message // under messages.mu; the first is under way
	link    link       // used by the goroutine that drains the queue
}

func (st *state) startMessage(s scope, d direction, local *memref.Ref) error {
	all, m := &st.messages, &message{direction: d, scope: s, local: local}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.stopped {
		return errs.ErrClosed
	}
	if all.queues == nil {
		all.queues, all.idle.L = map[direction]*messageQueue{}, &all.mu
	}
	q := all.queues[d]
	if q == nil {
		q = &messageQueue{link: newLink(st.pe, d, &all.stagesTaken)}
		all.queues[d] = q
	}
	st.pending.addMessage(m)
	q.waiting = append(q.waiting, m)
	if len(q.waiting) == 1 {
		all.running++
		go st.drain(q, m)
	}
	return nil
}

// drain runs the messages of a queue, from m on, until it is empty.
func (st *state) drain(q *messageQueue, m *message) {
	for ; m != nil; m = st.messages.next(q) {
		if err := q.link.run(m); err != nil {
			m.err = fmt.Errorf("%v: %w", m, err)
		}
		m.done.Store(true)
		st.pe.Engine().Waits.Wake()
	}
}

// next removes the first message of a queue, and returns the one that follows, or nil.
func (all *messages) next(q *messageQueue) *message {
	all.mu.Lock()
	defer all.mu.Unlock()
	q.waiting[0] = nil
	q.waiting = q.waiting[1:]
	if len(q.waiting) > 0 {
		return q.waiting[0]
	}
	all.running--
	all.idle.Broadcast()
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
