package stream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
)

// carrier is the messages that a run of a list advances on its own goroutine, since waking a worker takes many
// times as long as a short message. The run carries them while it starts further messages, and through a Complete
// or a Quiet. Before it does anything else, it hands them over.
type carrier struct {
	queues  [16]*messageQueue
	n       int
	failure error // the first of a message that it has carried to its end, since the last wait
}

const (
	// spinPolls is how often a carrier looks for its mapped peers before it turns to the proxy.
	spinPolls = 4096
	// How long it then waits before it offers its core. A peer that is running has mostly answered by then.
	mappedShare, networkShare = 10 * time.Microsecond, 100 * time.Microsecond
)

// start starts a message.
func (c *carrier) start(st *state, s scope, d direction, local *memref.Ref) error {
	q, err := st.enqueue(s, d, local)
	switch {
	case q == nil || !c.advance(st, q):
	case c.n == len(c.queues):
		st.handOver(q)
	default:
		c.queues[c.n] = q
		c.n++
	}
	return err
}

// advance advances the message of a link that the caller owns, and reports whether the caller still does.
func (c *carrier) advance(st *state, q *messageQueue) bool {
	result, err := q.advance(false)
	switch result {
	case ended:
		c.failure = cmp.Or(c.failure, st.release(q, err, false))
	case needsWorker:
		st.handOver(q)
	}
	return result == awaitsPeer
}

func (c *carrier) drop(i int) {
	c.n--
	c.queues[i] = c.queues[c.n]
}

// handOver gives all the messages to workers.
func (c *carrier) handOver(st *state) {
	for _, q := range c.queues[:c.n] {
		st.handOver(q)
	}
	c.n = 0
}

// complete is state.complete for a run. A wait of another goroutine's may report a failure of the run's messages
// first, and the run must not then take them for successes.
func (c *carrier) complete(ctx context.Context, st *state, s scope, quiet bool) error {
	err := c.finish(ctx, st)
	if err == nil {
		err = st.complete(ctx, s, quiet)
	}
	if err == nil {
		err, c.failure = c.failure, nil
	}
	return err
}

// finish returns once each message has ended or has a worker. A wait that fails ends the messages, unless its
// context was the cause.
func (c *carrier) finish(ctx context.Context, st *state) error {
	for c.n > 0 {
		i, peerGone, err := c.await(ctx, st)
		switch {
		case err != nil && ctx.Err() != nil:
			c.handOver(st)
			return err
		case err != nil:
			c.abandon(st, err)
			return err
		case peerGone: // a worker's wait words that
			st.handOver(c.queues[i])
			c.drop(i)
		case !c.advance(st, c.queues[i]):
			c.drop(i)
		}
	}
	return nil
}

func (c *carrier) abandon(st *state, cause error) {
	for _, q := range c.queues[:c.n] {
		q.abandon(cause)
		_ = st.release(q, cause, true)
	}
	c.n = 0
}

// firstReady returns the index of a message that can advance, or -1.
func (c *carrier) firstReady() int {
	for i, q := range c.queues[:c.n] {
		if q.ready() {
			return i
		}
	}
	return -1
}

// await returns the index of a message that can advance, or else of one whose peer is gone.
func (c *carrier) await(ctx context.Context, st *state) (i int, peerGone bool, err error) {
	engine, carried := st.pe.Engine(), c.queues[:c.n]
	polls, share := 1, networkShare
	if engine.Policy().Spin != 0 && !slices.ContainsFunc(carried, func(q *messageQueue) bool { return !q.mapped }) {
		polls, share = spinPolls/c.n, mappedShare
	}
	for range polls {
		if i := c.firstReady(); i >= 0 {
			return i, false, nil
		}
	}
	err = engine.Waits.ForCallers(ctx, share, func() (bool, error) {
		i = c.firstReady()
		if i < 0 {
			i = slices.IndexFunc(carried, func(q *messageQueue) bool { return engine.RMA.Peer(q.rank).Err() != nil })
			peerGone = i >= 0
		}
		return i >= 0, nil
	}, func() string { return fmt.Sprintf("%v: wait for %v", carried[0].scope, &carried[0].link) })
	return i, peerGone, err
}
