package apply

import (
	"slices"

	"github.com/warprail/warprail/internal/device"
)

const (
	// maxSpans bounds a merge. A span's index fits in spanBits beside its offset.
	maxSpans = 1 << 16
	spanBits = 24
	// storeLimit is the longest extent that goes as word stores, which are batched, not as a copy.
	storeLimit = 32
)

// span is one record's data, waiting to be merged with its neighbours.
type span struct {
	address uint64
	data    []byte
	at      int // its place in the arena
}

// extent is a run of device memory, and its place in a pinned buffer.
type extent struct {
	address    uint64
	at, length int
}

// extentAt starts an extent in a buffer's free part. It is aligned alike on both sides, so that no
// copy splits a word.
func extentAt(address uint64, used int) extent {
	return extent{address: address, at: used + (int(address)-used)&7}
}

func (e extent) end() uint64 { return e.address + uint64(e.length) }

// writes gathers data for one heap. Between two fences its order is free, so it is sorted, with
// one copy for each run of adjacent bytes. No other byte is written.
type writes struct {
	arena     []byte // pinned; reused once the queue is idle
	used      int
	needed    int // the most arena that the spans can take
	heap      uint64
	spans     []span
	order     []uint64
	extents   []extent
	unordered bool // something was queued after the last barrier
}

// fits reports whether the arena has room for n bytes, and the padding that aligns them.
func (w *writes) fits(n int) bool { return w.used+w.needed+n+8 <= len(w.arena) }

// add takes data that fits, and that is not read before the next merge.
func (w *writes) add(q *device.Queue, heap, address uint64, data []byte) {
	if heap != w.heap || len(w.spans) == maxSpans {
		w.merge(q)
		w.heap = heap
	}
	w.spans = append(w.spans, span{address: address, data: data})
	w.needed += len(data) + 8
}

// endsWith reports whether data is the very slice that was added last, and is still to be merged.
func (w *writes) endsWith(data []byte) bool {
	if len(w.spans) == 0 {
		return false
	}
	last := w.spans[len(w.spans)-1].data
	return &last[0] == &data[0] && len(last) == len(data)
}

// follow makes the spans that are still to be merged land after all that is queued.
func (w *writes) follow(q *device.Queue) {
	if w.unordered {
		q.Barrier()
		w.unordered = false
	}
}

// barrier queues the spans, ahead of whatever is queued later.
func (w *writes) barrier(q *device.Queue) {
	w.merge(q)
	q.Barrier()
	w.unordered = false
}

// store queues a word at once.
func (w *writes) store(q *device.Queue, address, value uint64) {
	q.Store(address, value, 8)
	w.unordered = true
}

// merge queues the spans.
func (w *writes) merge(q *device.Queue) {
	if len(w.spans) == 0 {
		return
	}
	w.order, w.extents = w.order[:0], w.extents[:0]
	for i, s := range w.spans {
		w.order = append(w.order, (s.address-w.heap)<<spanBits|uint64(i))
	}
	slices.Sort(w.order)
	var last *extent
	for _, key := range w.order {
		s := &w.spans[key&(1<<spanBits-1)]
		if last == nil || s.address > last.end() {
			w.extents = append(w.extents, extentAt(s.address, w.used))
			last = &w.extents[len(w.extents)-1]
		}
		within := int(s.address - last.address)
		s.at = last.at + within
		last.length = max(last.length, within+len(s.data))
		w.used = last.at + last.length
	}
	for _, s := range w.spans { // in order of arrival, so that the later of two puts wins
		copy(w.arena[s.at:], s.data)
	}
	for _, e := range w.extents {
		write(q, e.address, w.arena[e.at:e.at+e.length])
	}
	w.spans, w.needed, w.unordered = w.spans[:0], 0, true
}

func write(q *device.Queue, address uint64, data []byte) {
	if len(data) > storeLimit || (address|uint64(len(data)))%4 != 0 {
		q.CopyIn(address, data)
		return
	}
	for len(data) > 0 {
		value, size := device.FirstWord(address, data)
		q.Store(address, value, uint32(size))
		address, data = address+uint64(size), data[size:]
	}
}
