package logs

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// handOffLimit is how long all callers of the logger together wait for the handler, and how long Flush does.
	handOffLimit = 500 * time.Millisecond
	// maxQueued bounds the messages that wait for a handler that is blocked.
	maxQueued = 1 << 16
)

// Queue calls a program's log handler on a goroutine of its own, one message at a time and in order.
// The library logs while it holds locks and serves peers, and a handler may block or call the library.
//
// A caller waits until its message is handled, so that a program which exits on an error has logged
// the cause. Once a handler has kept callers waiting for handOffLimit in all, no caller waits again.
type Queue struct {
	handler slog.Handler

	mu      sync.Mutex
	last    chan struct{} // closed when every message so far is handled
	calls   []func()      // to the handler; the first is under way
	dropped int           // messages that found no room, and that the handler has yet to be told of
	waited  time.Duration // by callers, in all
}

// NewQueue returns a queue for the handler. It needs no closing.
func NewQueue(handler slog.Handler) *Queue {
	q := &Queue{handler: handler, last: make(chan struct{})}
	close(q.last)
	return q
}

// Logger returns a logger whose messages pass through the queue.
func (q *Queue) Logger() *slog.Logger {
	return slog.New(queued{q, func() slog.Handler { return q.handler }})
}

// Flush waits, for a limited time, until the messages so far are handled.
func (q *Queue) Flush() {
	q.mu.Lock()
	last := q.last
	q.mu.Unlock()
	await(last, handOffLimit)
}

func await(handled <-chan struct{}, limit time.Duration) {
	select {
	case <-handled:
	case <-time.After(limit):
	}
}

// handOff queues a call to the handler, and waits for it while callers have time left.
func (q *Queue) handOff(call func()) {
	handled, left := q.add(call)
	if left <= 0 {
		return
	}
	start := time.Now()
	await(handled, left)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waited += time.Since(start)
}

// add queues a call to the handler. It returns a channel that is closed after it, and how long to wait for that.
func (q *Queue) add(call func()) (<-chan struct{}, time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.calls) == maxQueued {
		q.dropped++
		return nil, 0
	}
	handled := make(chan struct{})
	q.last = handled
	q.calls = append(q.calls, func() {
		call()
		q.reportDropped()
		close(handled)
	})
	if len(q.calls) == 1 {
		go q.serve(q.calls[0])
	}
	return handled, handOffLimit - q.waited
}

// serve makes the calls, from the given first one on, until none is left.
func (q *Queue) serve(call func()) {
	for call != nil {
		call()
		call = q.next()
	}
}

func (q *Queue) next() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls = q.calls[1:]
	if len(q.calls) == 0 {
		q.calls = nil
		return nil
	}
	return q.calls[0]
}

func (q *Queue) reportDropped() {
	q.mu.Lock()
	dropped := q.dropped
	q.dropped = 0
	q.mu.Unlock()
	if dropped > 0 {
		slog.New(q.handler).Warn("log messages were dropped while the handler was blocked", "count", dropped)
	}
}

// queued is a slog.Handler that leaves every method of the real one to the queue's goroutine.
type queued struct {
	queue   *Queue
	handler func() slog.Handler
}

func (queued) Enabled(context.Context, slog.Level) bool { return true }

func (h queued) Handle(ctx context.Context, r slog.Record) error {
	r = r.Clone()
	h.queue.handOff(func() {
		if handler := h.handler(); handler.Enabled(ctx, r.Level) {
			_ = handler.Handle(ctx, r) // as slog.Logger does
		}
	})
	return nil
}

func (h queued) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queued{h.queue, sync.OnceValue(func() slog.Handler { return h.handler().WithAttrs(attrs) })}
}

func (h queued) WithGroup(name string) slog.Handler {
	return queued{h.queue, sync.OnceValue(func() slog.Handler { return h.handler().WithGroup(name) })}
}
