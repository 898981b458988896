package logs

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// handOffLimit is how long a message's author, or Flush, waits for the handler.
	handOffLimit = 500 * time.Millisecond
	// maxQueued bounds the messages that wait for a handler that is blocked.
	maxQueued = 1 << 16
)

// Queue calls a program's log handler on a goroutine of its own, one message at a time and in order.
// The library logs while it holds locks and serves peers, and a handler may block or call the library.
//
// An author waits until its message is handled, so that a program which exits on an error has logged
// the cause. Once a handler has kept an author waiting for handOffLimit, no author waits again.
type Queue struct {
	handler slog.Handler

	mu      sync.Mutex
	last    chan struct{} // closed when every message so far is handled
	calls   []func()      // to the handler; the first is under way
	dropped int           // messages that found no room, and that the handler has yet to be told of
	slow    bool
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
	q.await(last)
}

func (q *Queue) await(handled <-chan struct{}) {
	select {
	case <-handled:
	case <-time.After(handOffLimit):
		q.mu.Lock()
		defer q.mu.Unlock()
		q.slow = true
	}
}

// add queues a call to the handler. It returns the channel that its author should wait on, or nil.
func (q *Queue) add(call func()) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.calls) == maxQueued {
		q.dropped++
		return nil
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
	if q.slow {
		return nil
	}
	return handled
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
	handled := h.queue.add(func() {
		if handler := h.handler(); handler.Enabled(ctx, r.Level) {
			_ = handler.Handle(ctx, r) // as slog.Logger does
		}
	})
	if handled != nil {
		h.queue.await(handled)
	}
	return nil
}

func (h queued) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queued{h.queue, sync.OnceValue(func() slog.Handler { return h.handler().WithAttrs(attrs) })}
}

func (h queued) WithGroup(name string) slog.Handler {
	return queued{h.queue, sync.OnceValue(func() slog.Handler { return h.handler().WithGroup(name) })}
}
