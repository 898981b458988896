package apply

import (
	"context"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// leastPayload is the shortest data that would leave no store for its signal.
const leastPayload = 24

// tryInline has a waiting kernel apply a short job, and reports whether it did.
// Nothing else may be under way on the queue.
func (in *inbound) tryInline(ctx context.Context, job Job) bool {
	inline := in.own.Inline
	if inline == nil || job.Heap != in.own.Base || len(job.Data) > 0 || job.Length > 0 || job.Flush || !inline.LeaseOpen() {
		return false
	}
	var delivery ring.InlineBatch
	if !compose(&delivery, job.Records, in.own) {
		return false
	}
	inline.Post(&delivery)
	in.err = in.queue.Await(ctx, inline.LeaseClosed)
	return in.err != nil || inline.Applied()
}

// compose turns records into an inline delivery, if they fit in one.
func compose(delivery *ring.InlineBatch, records wire.Records, own DeviceHeap) bool {
	for ordered := false; len(records) > 0; {
		var r wire.Record
		records.Next(&r)
		// An inline delivery's add is a load and a store, which would lose other kernels' atomics.
		fit := r.Kind == wire.Data || r.Kind == wire.Fence || r.Kind == wire.Set || r.Kind == wire.Add && !own.Shared
		if !fit || (r.Offset|uint64(len(r.Body)))%4 != 0 {
			return false
		}
		ordered = ordered || r.Kind != wire.Data
		for offset, data := r.Offset, r.Body; len(data) > 0; ordered = false {
			value, size := device.FirstWord(offset, data)
			if size == 8 && len(data) >= leastPayload {
				size = len(data) &^ 7
				fit = delivery.StorePayload(offset, data[:size])
			} else {
				fit = delivery.Store(offset, value, size, ordered, r.Kind == wire.Add)
			}
			if !fit {
				return false
			}
			offset, data = offset+uint64(size), data[size:]
		}
	}
	return true
}
