// Package staging moves data between pinned buffers and a device heap that the fabric cannot
// reach. Its goroutines make every driver call, so one that blocks does not stop the proxy.
// The same kind of worker can also take bursts of small puts for the host heap.
package staging

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/idle"
)

// Depth is how many jobs a worker holds.
const Depth = 1024

// Job is work on the device heap. Its slices stay the worker's until it is done.
type Job struct {
	Records []byte // inbound: wire records, already checked, to apply before Data
	Data    []byte // pinned bytes: the source of an inbound job, the destination of an outbound one
	Offset  uint64 // where Data belongs in the heap
}

// batcher turns jobs into work on a queue.
type batcher interface {
	add(ctx context.Context, job Job)
	full() bool
	finish(ctx context.Context) error
}

// Worker runs jobs in order. While it waits for one batch the next builds up, so that a busy
// worker makes few, large copies. One goroutine at a time may call Submit.
type Worker struct {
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

func start(b batcher, policy idle.Policy) *Worker {
	ctx, cancel := context.WithCancel(context.Background())
	w := &Worker{jobs: make(chan Job, Depth), cancel: cancel, exited: make(chan struct{})}
	go func() {
		defer close(w.exited)
		if err := w.run(ctx, b, policy); ctx.Err() == nil {
			w.err.Store(&err)
		}
	}()
	return w
}

func (w *Worker) run(ctx context.Context, b batcher, policy idle.Policy) error {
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
		for ; len(w.jobs) > 0 && !b.full(); n++ {
			b.add(ctx, <-w.jobs)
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

// Submit queues a job, and returns false if the worker is full.
func (w *Worker) Submit(job Job) bool {
	select {
	case w.jobs <- job:
		return true
	default:
		return false
	}
}

// Done counts the finished jobs, whose effects are visible to kernels and to the host.
func (w *Worker) Done() uint64 { return w.done.Load() }

// Err is the driver error that has stopped the worker, if any.
func (w *Worker) Err() error {
	if err := w.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Stalled is the length of a long batch that is running or has just ended, or zero. A kernel that
// gives up waiting for a batch may itself be what lets it end.
func (w *Worker) Stalled() time.Duration {
	since, now := time.Duration(w.since.Load()), idle.Now()
	if since != 0 && now-since > longBatch {
		return now - since
	}
	if last := w.stall.Load(); last != nil && now-last.end < time.Second {
		return last.length
	}
	return 0
}

// Stop drops the remaining jobs. The channel is closed once the worker has left the driver.
func (w *Worker) Stop() <-chan struct{} {
	w.cancel()
	return w.exited
}

// outbound copies from the heap.
type outbound struct {
	queue *device.Queue
	base  uint64
	bytes int
}

// Outbound starts a worker that fills each job's Data from the device heap at base.
func Outbound(m *device.Memory, base uint64, policy idle.Policy) (*Worker, error) {
	queue, err := m.NewQueue(policy)
	if err != nil {
		return nil, err
	}
	return start(&outbound{queue: queue, base: base}, policy), nil
}

func (o *outbound) add(_ context.Context, job Job) {
	o.queue.CopyOut(job.Data, o.base+job.Offset)
	o.bytes += len(job.Data)
}

// full keeps batches short, so that the fabric can start on the first piece of a long put.
func (o *outbound) full() bool { return o.bytes >= 1<<20 }

func (o *outbound) finish(ctx context.Context) error {
	o.bytes = 0
	return o.queue.Wait(ctx)
}
