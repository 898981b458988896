package staging

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/ring"
	"github.com/warprail/warprail/internal/wire"
)

const (
	arenaSize = 6 << 20
	// maxSpans bounds a merge. A span's index fits in spanBits beside its offset.
	maxSpans = 1 << 16
	spanBits = 24
	// storeLimit is the longest extent that goes as word stores, which are batched, not as a copy.
	storeLimit = 32
	noWord     = ^uint64(0)
)

// span is one record's data, waiting to be merged with its neighbours.
type span struct {
	offset uint64
	data   []byte
	at     int // its place in the arena
}

// extent is a run of heap bytes, every one of which some span names.
type extent struct {
	offset     uint64
	at, length int
}

// inbound applies records. Between two fences their order is free, so it sorts their data and
// makes one copy for each run of adjacent bytes.
type inbound struct {
	queue      *device.Queue
	memory     *device.Memory
	mailbox    *ring.Mailbox
	base, size uint64
	arena      []byte // pinned; reused once the queue is idle
	used       int
	needed     int // the most arena that the spans can take
	taken      int // bytes of jobs in this batch
	spans      []span
	order      []uint64
	extents    []extent
	// The last signal of this job. No kernel can have answered it and caused a later record of
	// the job, so its value stands for the next add.
	word, value uint64
	err         error
}

// Inbound starts a worker that applies jobs to the device heap of that size at base.
func Inbound(m *device.Memory, mailbox *ring.Mailbox, base, size uint64, policy idle.Policy) (*Worker, error) {
	arena, err := m.Map(arenaSize)
	if err != nil {
		return nil, err
	}
	queue, err := m.NewQueue(policy)
	if err != nil {
		return nil, err
	}
	return start(&inbound{queue: queue, memory: m, mailbox: mailbox, base: base, size: size, arena: arena.Bytes}, policy), nil
}

func (in *inbound) add(ctx context.Context, job Job) {
	if in.err != nil || in.taken == 0 && in.mail(ctx, job) {
		return
	}
	// A job that came while the batch was being issued may be the answer to one of its signals.
	in.word = noWord
	in.taken += len(job.Records) + len(job.Data)
	flushed := false // once does for a message, which was sent after all the writes that it covers
	for rest := job.Records; len(rest) > 0 && in.err == nil; {
		var r wire.Record
		if r, rest, in.err = wire.Next(rest, in.size); in.err != nil {
			return
		}
		switch r.Kind {
		case wire.Data:
			in.gather(ctx, r.Offset, r.Body)
		case wire.Fence:
			in.merge()
			in.queue.Barrier()
		case wire.Flush:
			if !flushed {
				in.err, flushed = in.memory.FlushRDMA(), true
			}
		case wire.Set, wire.Add:
			in.signal(ctx, r)
		default: // a Pull, whose bytes are the job's Data
		}
	}
	if len(job.Data) > 0 {
		in.queue.CopyIn(in.base+job.Offset, job.Data)
	}
}

func (in *inbound) gather(ctx context.Context, offset uint64, data []byte) {
	if len(data) == 0 {
		return
	}
	if offset < in.word+8 && in.word < offset+uint64(len(data)) {
		in.word = noWord
	}
	need := len(data) + 8 // with the padding that aligns it as in the heap
	if len(in.spans) == maxSpans {
		in.merge()
	}
	if in.used+in.needed+need > len(in.arena) {
		in.settle(ctx)
	}
	in.spans = append(in.spans, span{offset: offset, data: data})
	in.needed += need
}

// merge queues the gathered spans.
func (in *inbound) merge() {
	in.order, in.extents = in.order[:0], in.extents[:0]
	for i, s := range in.spans {
		in.order = append(in.order, s.offset<<spanBits|uint64(i))
	}
	slices.Sort(in.order)
	var last *extent
	for _, key := range in.order {
		s := &in.spans[key&(1<<spanBits-1)]
		if last == nil || s.offset > last.offset+uint64(last.length) {
			// Aligned alike on both sides, so that no copy splits a word.
			in.extents = append(in.extents, extent{offset: s.offset, at: in.used + (int(s.offset)-in.used)&7})
			last = &in.extents[len(in.extents)-1]
		}
		within := int(s.offset - last.offset)
		s.at = last.at + within
		last.length = max(last.length, within+len(s.data))
		in.used = last.at + last.length
	}
	for _, s := range in.spans { // in order of arrival, so that the later of two puts wins
		copy(in.arena[s.at:], s.data)
	}
	for _, e := range in.extents {
		in.write(in.base+e.offset, in.arena[e.at:e.at+e.length])
	}
	in.spans, in.needed = in.spans[:0], 0
}

func (in *inbound) write(address uint64, data []byte) {
	if len(data) > storeLimit || (address|uint64(len(data)))%4 != 0 {
		in.queue.CopyIn(address, data)
		return
	}
	for len(data) > 0 {
		value, size := firstWord(address, data)
		in.queue.Store(address, value, uint32(size))
		address, data = address+uint64(size), data[size:]
	}
}

func (in *inbound) signal(ctx context.Context, r wire.Record) {
	in.merge()
	in.queue.Barrier()
	value := r.Word(0)
	if r.Kind == wire.Add {
		if in.word != r.Offset {
			if in.used+16 > len(in.arena) {
				in.settle(ctx)
			}
			old := in.arena[(in.used+7)&^7:][:8]
			in.queue.CopyOut(old, in.base+r.Offset)
			if in.settle(ctx); in.err != nil {
				return
			}
			in.value = binary.LittleEndian.Uint64(old)
		}
		value += in.value
	}
	in.queue.Store(in.base+r.Offset, value, 8)
	in.word, in.value = r.Offset, value
}

// settle waits for everything so far, which frees the arena.
func (in *inbound) settle(ctx context.Context) {
	in.merge()
	in.err = cmp.Or(in.err, in.queue.Wait(ctx))
	in.used = 0
}

func (in *inbound) full() bool { return in.taken >= arenaSize*2/3 }

func (in *inbound) finish(ctx context.Context) error {
	if in.taken > 0 {
		in.settle(ctx)
	}
	in.taken = 0
	return in.err
}
