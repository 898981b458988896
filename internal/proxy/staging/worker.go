// Package staging applies puts, gets, signals and atomics to device memory for the host. Its
// goroutines make every driver call, so one that blocks does not stop the proxy.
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

// Job is work on device memory. Its slices stay the worker's until it is done. An outbound job
// has only Data, Address and Parts. An inbound one does its Flush, then its Records, and then one copy.
type Job struct {
	Records []byte // wire records, already checked
	Heap    uint64 // what their offsets count from: this PE's heap, a mapped one, or any device address
	Answer  []byte // filled with what the records are owed, in order; exactly that long

	Data         []byte // pinned bytes: the source of an inbound job, the destination of an outbound one
	Address      uint64 // where Data, or the copy of From, belongs
	Parts        []Part // if there are any, Data belongs in these, one after another; inbound ones do not overlap
	From, Length uint64 // device memory to copy to another GPU, in the place of Data
	Flush        bool   // make a NIC's completed writes visible first
}

// Part is a run of device memory, at an offset from a job's Address.
type Part = device.Part

// runs yields each run of the job's Data, and its address.
func (j *Job) runs(yield func(address uint64, data []byte) bool) {
	if len(j.Parts) == 0 {
		yield(j.Address, j.Data)
	}
	for i, data := 0, j.Data; i < len(j.Parts) && yield(j.Address+j.Parts[i].Offset, data[:j.Parts[i].Length]); i++ {
		data = data[j.Parts[i].Length:]
	}
}

// batcher turns jobs into work on a queue. It may keep a job back until issue, and finish waits.
type batcher interface {
	add(ctx context.Context, job Job)
	issue(ctx context.Context)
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
		for more := true; more; more = len(w.jobs) > 0 && !b.full() && n < Depth {
			for ; len(w.jobs) > 0 && !b.full() && n < Depth; n++ {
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

// Stop drops the remaining jobs. It returns once the worker has left the driver.
func (w *Worker) Stop() {
	w.cancel()
	<-w.exited
}

// outbound copies from the heap.
type outbound struct {
	queue *device.Queue
	bytes int
}

// Outbound starts a worker that fills each job's Data from its Address.
func Outbound(m *device.Memory, policy idle.Policy) (*Worker, error) {
	queue, err := m.NewQueue(policy)
	if err != nil {
		return nil, err
	}
	return start(&outbound{queue: queue}, policy), nil
}

func (o *outbound) add(_ context.Context, job Job) {
	if len(job.Parts) > 0 {
		o.queue.CopyParts(job.Data, job.Address, job.Parts, false)
	} else {
		o.queue.CopyOut(job.Data, job.Address)
	}
	o.bytes += len(job.Data)
}

func (*outbound) issue(context.Context) {}

// full keeps batches short, so that the fabric can start on the first piece of a long put.
func (o *outbound) full() bool { return o.bytes >= 1<<20 }

func (o *outbound) finish(ctx context.Context) error {
	o.bytes = 0
	return o.queue.Wait(ctx)
}
