package team

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/errs"
)

// turns is a first-come, first-served lock, in whose queue a place can be taken without waiting.
type turns struct {
	state   atomic.Int32 // only the holder of mu changes it to or from queued
	mu      sync.Mutex
	waiting []chan struct{}
}

// The states of the turn.
const (
	free   int32 = iota
	held         // and nobody has joined the queue since it was taken
	queued       // its end must look at the queue
)

// join returns a place in the queue, or nil if the turn is the caller's already.
func (q *turns) join() (place chan struct{}) {
	if q.state.CompareAndSwap(free, held) {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.state.Swap(queued) != free {
		place = make(chan struct{})
		q.waiting = append(q.waiting, place)
	}
	return place
}

// awaitPlace returns nil once it is that place's turn. After an error the place is still in the queue.
func awaitPlace(ctx context.Context, place chan struct{}) error {
	if place == nil {
		return nil
	}
	select {
	case <-place:
		return nil
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("wait for another collective call of this PE: %w: %w", errs.ErrTimeout, context.Cause(ctx))
	}
	return context.Cause(ctx)
}

// await is awaitPlace, and gives the place up after an error.
func (q *turns) await(ctx context.Context, place chan struct{}) error {
	err := awaitPlace(ctx, place)
	if err == nil {
		return nil
	}
	q.mu.Lock()
	i := slices.Index(q.waiting, place)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	q.mu.Unlock()
	if i < 0 { // the turn came meanwhile
		q.end()
	}
	return err
}

// end passes the turn to the next place in the queue.
func (q *turns) end() {
	if q.state.CompareAndSwap(held, free) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.state.Store(free)
		return
	}
	close(q.waiting[0])
	q.waiting = q.waiting[1:]
}
