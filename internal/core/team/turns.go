package team

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/warprail/warprail/internal/errs"
)

// turns is a first-come, first-served lock, in whose queue a place can be taken without waiting.
type turns struct {
	mu      sync.Mutex
	held    bool
	waiting []chan struct{}
}

// join returns a place in the queue, or nil if the turn is the caller's already.
func (q *turns) join() (place chan struct{}) {
	q.mu.Lock()
	if q.held {
		place = make(chan struct{})
		q.waiting = append(q.waiting, place)
	}
	q.held = true
	q.mu.Unlock()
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
	q.mu.Lock()
	q.held = len(q.waiting) > 0
	if q.held {
		close(q.waiting[0])
		q.waiting = q.waiting[1:]
	}
	q.mu.Unlock()
}
