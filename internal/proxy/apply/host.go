package apply

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/wire"
)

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

// host is the Queue of a host heap. A job is done when Submit returns.
type host struct {
	heap []byte
	done uint64
}

// ToHost returns the queue of a host heap.
func ToHost(heap []byte) Queue { return &host{heap: heap} }

// Submit implements Queue.
func (h *host) Submit(job Job) bool {
	Records(h.heap, job.Records, job.Response)
	h.done++
	return true
}

// Done implements Queue.
func (h *host) Done() uint64 { return h.done }

// Err implements Queue.
func (*host) Err() error { return nil }

// Stalled implements Queue.
func (*host) Stalled() time.Duration { return 0 }

// Stop implements Queue.
func (*host) Stop() {}
