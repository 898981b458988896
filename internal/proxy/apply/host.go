package apply

import (
	"context"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/fifo"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// offloadFrom is the least length of records that go to a worker.
const offloadFrom = 12 << 10

// Records runs checked records on a host heap, in order, and fills response with what they fetch.
func Records(heap []byte, records wire.Records, response []byte) {
	base := unsafe.Pointer(unsafe.SliceData(heap))
	var r wire.Record
	for len(records) > 0 {
		records.Next(&r)
		switch r.Kind {
		case wire.Data:
			words.Store(heap[r.Offset:], r.Body)
		case wire.Scatter:
			storeScatter(heap, r)
		case wire.Fence:
			Fence()
		case wire.Set:
			atomic.StoreUint64((*uint64)(unsafe.Add(base, r.Offset)), r.Word(0))
		case wire.Add:
			atomic.AddUint64((*uint64)(unsafe.Add(base, r.Offset)), r.Word(0))
		case wire.Get:
			words.Load(response[:r.ResponseSize()], heap[r.Offset:])
			response = response[r.ResponseSize():]
		case wire.Atomic:
			old := r.Op().Apply(unsafe.Add(base, r.Offset))
			if n := r.ResponseSize(); n != 0 {
				putWord(response[:n], old)
				response = response[n:]
			}
		default: // a sync message, which names no memory
		}
	}
}

// Fence orders the calling thread's earlier loads and stores before its later ones.
func Fence() {
	var word atomic.Uint32
	word.Add(1)
}

// IsScattered reports whether a job's Scattered may be set for records of that length and summary.
func IsScattered(length int, s wire.Summary) bool {
	return s.Kinds&^(1<<wire.Data|1<<wire.Scatter) == 0 && length-s.ScatterSize <= offloadFrom/4
}

// host is the Queue of a host heap. Storing scattered words costs a cache miss each, which takes longer
// than receiving them, so long jobs of those go to workers. Such jobs hold no fence, and may be stored in
// any order among themselves. Any other job waits for the workers, and is done when Submit returns.
type host struct {
	heap       []byte
	workers    []scatterWorker
	pending    fifo.Queue[offloaded]
	maxPending int
	done       uint64
}

type scatterWorker struct {
	*worker
	submitted uint64
}

func (w *scatterWorker) backlog() uint64 { return w.submitted - w.Done() }

// offloaded is a job that is done once its worker has finished that many.
type offloaded struct {
	worker *scatterWorker
	count  uint64
}

// ToHost returns the queue of a host heap. It has that many workers, perhaps none, which together hold
// about maxPending jobs at most.
func ToHost(heap []byte, workers, maxPending int, policy idle.Policy) Queue {
	h := &host{heap: heap, maxPending: maxPending}
	for range workers {
		h.workers = append(h.workers, scatterWorker{worker: start(scatterer{heap}, policy)})
	}
	return h
}

// Submit implements Queue.
func (h *host) Submit(job Job) bool {
	if job.Scattered && len(h.workers) > 0 && len(job.Records) >= offloadFrom {
		h.offload(job)
		return true
	}
	h.awaitWorkers(0)
	Records(h.heap, job.Records, job.Response)
	h.done++
	return true
}

func (h *host) offload(job Job) {
	h.awaitWorkers(h.maxPending)
	w := &h.workers[0]
	for i := 1; i < len(h.workers) && w.backlog() > 1; i++ { // the others sleep until the first falls behind
		if h.workers[i].backlog() < w.backlog() {
			w = &h.workers[i]
		}
	}
	w.Submit(job)
	w.submitted++
	h.pending.Push(offloaded{w, w.submitted})
}

// awaitWorkers waits until at most n jobs are pending. The workers wait for nothing, so this is brief.
func (h *host) awaitWorkers(n int) {
	for h.Done(); h.pending.Len() > n; h.Done() {
		idle.Yield()
	}
}

// Done implements Queue.
func (h *host) Done() uint64 {
	for h.pending.Len() > 0 && h.pending.At(0).worker.Done() >= h.pending.At(0).count {
		h.pending.Pop()
		h.done++
	}
	return h.done
}

// Err implements Queue.
func (*host) Err() error { return nil }

// Stalled implements Queue.
func (*host) Stalled() time.Duration { return 0 }

// Stop implements Queue.
func (h *host) Stop() {
	for _, w := range h.workers {
		w.Stop()
	}
}

// scatterer is the batcher of a host heap's worker.
type scatterer struct{ heap []byte }

func (s scatterer) add(_ context.Context, job Job) { Records(s.heap, job.Records, nil) }
func (scatterer) issue(context.Context)            {}
func (scatterer) full() bool                       { return true }
func (scatterer) finish(context.Context) error     { return nil }
