package apply

import (
	"context"
	"slices"
	"sort"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/wire"
)

const (
	// A read's index fits in readBits beside its distance from the round's lowest address.
	readBits = 16
	// maxGap is the most that is read between two reads to join them. A copy costs as much as
	// 128 KiB do, but a few long gaps would use up the view.
	maxGap = 32 << 10
)

// read is what one record needs to see.
type read struct {
	heap, address uint64
	length, at    int // at is its place in the view
}

// view is a copy of the device memory that a round of records reads. They run over it in order,
// and the writes among them are made in it too.
type view struct {
	bytes   []byte // pinned; half for the reads, and the rest for gaps
	reserve uint64 // as in DeviceHeap
	reads   []read
	next    int // the first read not yet taken
	needed  int // the most that the reads can take
	covered interval
	order   []uint64
	extents []extent
}

// open reports whether the round has reads left.
func (v *view) open() bool { return v.next < len(v.reads) }

// take returns the bytes of the next read.
func (v *view) take() []byte {
	r := &v.reads[v.next]
	v.next++
	return v.bytes[r.at:][:r.length]
}

// plan adds a read to the round, if there is room.
func (v *view) plan(heap, address, n uint64) bool {
	covered, needed := v.covered.with(address, n), v.needed+int(n)+8
	if len(v.reads) == 1<<readBits || needed > len(v.bytes)/2 || (covered.end-covered.start)>>(64-readBits) != 0 {
		return false
	}
	v.reads = append(v.reads, read{heap: heap, address: address, length: int(n)})
	v.covered, v.needed = covered, needed
	return true
}

// fetch queues one copy for each run of nearby reads.
func (v *view) fetch(q *device.Queue) {
	v.order, v.extents = v.order[:0], v.extents[:0]
	for i, r := range v.reads {
		v.order = append(v.order, (r.address-v.covered.start)<<readBits|uint64(i))
	}
	slices.Sort(v.order)
	var last *extent
	var heap uint64
	used, spare := 0, uint64(len(v.bytes)-v.needed)
	for _, key := range v.order {
		r := &v.reads[key&(1<<readBits-1)]
		switch {
		case last != nil && r.address < last.end():
		case last != nil && r.heap == heap && r.address-last.end() <= min(maxGap, spare) && (r.address-heap < v.reserve || last.address-heap >= v.reserve):
			// Between two heaps there may be no memory, nor before a heap's reserve.
			spare -= r.address - last.end()
		default:
			v.extents = append(v.extents, extentAt(r.address, used))
			last = &v.extents[len(v.extents)-1]
		}
		within := int(r.address - last.address)
		r.at, heap = last.at+within, r.heap
		last.length = max(last.length, within+r.length)
		used = last.at + last.length
	}
	for _, e := range v.extents {
		q.CopyOut(v.bytes[e.at:][:e.length], e.address)
	}
}

// patch shows a write to the reads that are left.
func (v *view) patch(address uint64, data []byte) {
	if v.open() && v.covered.meets(address, uint64(len(data))) {
		v.overlay(address, data)
	}
}

// from returns the extents that end past an address.
func (v *view) from(address uint64) []extent {
	return v.extents[sort.Search(len(v.extents), func(i int) bool { return v.extents[i].end() > address }):]
}

func (v *view) overlay(address uint64, data []byte) {
	for _, e := range v.from(address) {
		from := max(address, e.address)
		if from-address >= uint64(len(data)) {
			return
		}
		copy(v.bytes[e.at:][from-e.address:e.length], data[from-address:])
	}
}

// readAhead starts a round with the record that here starts with, in the first job.
func (in *inbound) readAhead(ctx context.Context, here wire.Records, jobs []Job) {
	in.launchAtomics()
	in.writes.barrier(in.queue) // this also takes the last round's words out of the view
	v := &in.view
	v.reads, v.next, v.needed, v.covered = v.reads[:0], 0, 0, interval{}
	in.planRound(here, jobs)
	v.fetch(in.queue)
	in.drain(ctx)
}

// planRound gathers reads, up to the first that may not be made yet. Kernels write what gets
// read, so no get moves ahead of a fence, nor any read ahead of a fenced get. An atomic's word
// can be read early: a mapped PE's store that the atomic must follow was made before its job was submitted.
func (in *inbound) planRound(records wire.Records, jobs []Job) {
	var unseen interval // what the round writes without the view
	var fenced, got, fencedGet bool
	for i := range jobs {
		job := &jobs[i]
		if i > 0 {
			records = job.Records
		}
		if job.Flush {
			in.flush()
		}
		for r := range records.All {
			if r.Kind == wire.Fence || r.Kind == wire.Set || r.Kind == wire.Add {
				fenced, fencedGet = true, got
			}
			if r.Kind == wire.Flush {
				in.flush()
			}
			switch address, n := job.Heap+r.Offset, reads(r); {
			case n == 0:
			case in.own.Shared && r.Kind != wire.Get:
				unseen = unseen.with(address, n)
			case fencedGet, fenced && r.Kind == wire.Get, unseen.meets(address, n), !in.view.plan(job.Heap, address, n):
				return
			default:
				got = got || r.Kind == wire.Get
			}
		}
		if job.Length > 0 {
			unseen = unseen.with(job.Address, job.Length)
		}
	}
}

// reads is how many bytes of memory a record depends on.
func reads(r wire.Record) uint64 {
	switch r.Kind {
	case wire.Get:
		return r.Word(0)
	case wire.Atomic:
		return r.Op().Kind.Size()
	case wire.Add:
		return 8
	default:
		return 0
	}
}
