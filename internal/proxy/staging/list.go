package staging

import (
	"context"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/amo"
)

const atomicSize = uint64(unsafe.Sizeof(device.Atomic{}))

// list gathers atomics for the GPU. Writes that need not follow them go first, so that one launch
// takes many.
type list struct {
	ops      []device.Atomic // pinned; reused once the queue is idle
	address  uint64
	launched int      // how many of ops are on the queue
	covered  interval // by the rest
	sealed   bool     // a fence follows one of the rest
	ordered  bool     // a fence follows the last
	results  []result
}

// result is an answer that is owed: an operation's old value, plus the adds merged ahead of this one.
type result struct {
	answer []byte
	op     int
	ahead  uint64
}

func newList(m *device.Memory) (list, error) {
	if err := m.PrepareAtomics(); err != nil {
		return list{}, err
	}
	pinned, err := m.Map(listSize * atomicSize)
	if err != nil {
		return list{}, err
	}
	ops := unsafe.Slice((*device.Atomic)(unsafe.Pointer(&pinned.Bytes[0])), listSize)
	return list{ops: ops[:0], address: pinned.Address}, nil
}

func (l *list) waiting() bool { return len(l.ops) > l.launched }

func (l *list) fence() {
	if l.waiting() {
		l.sealed, l.ordered = true, true
	}
}

// precedes reports whether a write must follow an operation that is waiting.
func (l *list) precedes(address, n uint64) bool { return l.sealed || l.covered.meets(address, n) }

// add takes an operation, for which there must be room. A run of adds to one word becomes one add.
func (l *list) add(address uint64, op amo.Op, answer []byte) {
	last := len(l.ops) - 1
	merged := l.waiting() && op.Kind&^amo.Wide == amo.Add && l.ops[last].Addr == address && l.ops[last].Kind == uint32(op.Kind)
	if !merged {
		l.ops = append(l.ops, device.Atomic{Addr: address, Comparand: op.Comparand, Kind: uint32(op.Kind)})
		l.covered = l.covered.with(address, op.Kind.Size())
		last++
	}
	entry := &l.ops[last]
	if len(answer) > 0 {
		l.results = append(l.results, result{answer, last, entry.Value})
	}
	entry.Value += op.Operand
	if l.ordered {
		// A fence within a merged add holds on both its sides.
		entry.Ordered, l.ordered = 1, merged
	}
}

// collect hands out the answers once the queue is idle, and empties the list.
func (l *list) collect() {
	for _, r := range l.results {
		putWord(r.answer, l.ops[r.op].Value+r.ahead)
	}
	clear(l.results)
	l.ops, l.results, l.launched = l.ops[:0], l.results[:0], 0
}

// delegate leaves an atomic to the GPU.
func (in *inbound) delegate(ctx context.Context, address uint64, op amo.Op, answer []byte) {
	if len(in.list.ops) == cap(in.list.ops) {
		if in.settle(ctx); in.err != nil {
			return
		}
	}
	in.list.add(address, op, answer)
	in.busy = true
}

// launch queues the waiting atomics, after all writes so far.
func (in *inbound) launch() {
	l := &in.list
	if !l.waiting() {
		return
	}
	in.writes.barrier(in.queue)
	in.queue.Atomics(l.address+uint64(l.launched)*atomicSize, len(l.ops)-l.launched)
	l.launched, l.covered, l.sealed, l.ordered = len(l.ops), interval{}, false, false
}
