package shmem

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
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

// await returns nil once it is that place's turn.
func (q *turns) await(ctx context.Context, place chan struct{}) error {
	return q.awaitOr(ctx, place, nil)
}

// awaitOr is await, and calls quit, unless that is nil, before it gives up the place.
func (q *turns) awaitOr(ctx context.Context, place chan struct{}, quit func(error)) error {
	if place == nil {
		return nil
	}
	select {
	case <-place:
		return nil
	case <-ctx.Done():
	}
	err := context.Cause(ctx)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("wait for another collective call of this PE: %w: %w", ErrTimeout, err)
	}
	if quit != nil {
		quit(err)
	}
	q.mu.Lock()
	i := slices.Index(q.waiting, place)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	if q.mu.Unlock(); i < 0 {
		q.end()
	}
	return err
}

func (q *turns) end() {
	q.mu.Lock()
	if q.held = len(q.waiting) > 0; q.held {
		close(q.waiting[0])
		q.waiting = q.waiting[1:]
	}
	q.mu.Unlock()
}
