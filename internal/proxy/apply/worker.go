package apply

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

// depth is how many jobs a worker holds.
const depth = 1024

// batcher turns jobs into work on a queue. It may keep a job back until issue, and finish waits.
type batcher interface {
	add(ctx context.Context, job Job)
	issue(ctx context.Context)
	full() bool
	finish(ctx context.Context) error
}

// worker is a Queue with a goroutine. While it waits for one batch the next builds up, so that a busy
// worker makes few, large copies.
type worker struct {
	jobs   chan Job
	done   atomic.Uint64
	since  atomic.Int64          // when the present batch began; zero between batches
	stall  atomic.Pointer[stall] // the latest long batch
	err    atomic.Pointer[error]
	cancel context.CancelFunc
	exited chan struct{}
}

// longBatch is far more than any batch's copies take.
const longBatch = 50 * time.Millisecond

type stall struct{ length, end time.Duration }

func start(b batcher, policy idle.Policy) *worker {
	ctx, cancel := context.WithCancel(context.Background())
	w := &worker{jobs: make(chan Job, depth), cancel: cancel, exited: make(chan struct{})}
	go func() {
		defer close(w.exited)
		if err := w.run(ctx, b, policy); ctx.Err() == nil {
			w.err.Store(&err)
		}
	}()
	return w
}

func (w *worker) run(ctx context.Context, b batcher, policy idle.Policy) error {
	for {
		for backoff := (idle.Backoff{Policy: policy}); len(w.jobs) == 0 && ctx.Err() == nil; {
			if !backoff.Pause() {
				break
			}
			idle.Relax()
		}
		select {
		case job := <-w.jobs:
			w.since.Store(int64(idle.Now()))
			b.add(ctx, job)
		case <-ctx.Done():
			return nil
		}
		n := uint64(1)
		for more := true; more; more = len(w.jobs) > 0 && !b.full() && n < depth {
			for ; len(w.jobs) > 0 && !b.full() && n < depth; n++ {
				b.add(ctx, <-w.jobs)
			}
			b.issue(ctx)
		}
		if err := b.finish(ctx); err != nil {
			return err
		}
		if now := idle.Now(); now-time.Duration(w.since.Load()) > longBatch {
			w.stall.Store(&stall{now - time.Duration(w.since.Load()), now})
		}
		w.since.Store(0)
		w.done.Add(n)
	}
}

// Submit implements Queue.
func (w *worker) Submit(job Job) bool {
	select {
	case w.jobs <- job:
		return true
	default:
		return false
	}
}

// Done implements Queue.
func (w *worker) Done() uint64 { return w.done.Load() }

// Err implements Queue.
func (w *worker) Err() error {
	if err := w.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Stalled is the length of a long batch that is running or has just ended, or zero. A kernel that
// gives up waiting for a batch may itself be what lets it end.
func (w *worker) Stalled() time.Duration {
	since, now := time.Duration(w.since.Load()), idle.Now()
	if since != 0 && now-since > longBatch {
		return now - since
	}
	if last := w.stall.Load(); last != nil && now-last.end < time.Second {
		return last.length
	}
	return 0
}

// Stop implements Queue.
func (w *worker) Stop() {
	w.cancel()
	<-w.exited
}
