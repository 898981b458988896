package apply

import (
	"context"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/amo"
)

const atomicSize = uint64(unsafe.Sizeof(device.Atomic{}))

// atomicList gathers atomics for the GPU. Writes that need not follow them go first, so that one launch
// takes many.
type atomicList struct {
	ops      []device.Atomic // pinned; reused once the queue is idle
	address  uint64
	launched int      // how many of ops are on the queue
	covered  interval // by the rest
	sealed   bool     // a fence follows one of the rest
	ordered  bool     // a fence follows the last
	results  []result
}

// result is a response that is due: an operation's old value, plus the adds merged ahead of this one.
type result struct {
	response []byte
	op       int
	ahead    uint64
}

func newAtomicList(m *device.Memory) (atomicList, error) {
	if err := m.PrepareAtomics(); err != nil {
		return atomicList{}, err
	}
	pinned, err := m.Map(listSize * atomicSize)
	if err != nil {
		return atomicList{}, err
	}
	ops := unsafe.Slice((*device.Atomic)(unsafe.Pointer(&pinned.Bytes[0])), listSize)
	return atomicList{ops: ops[:0], address: pinned.Address}, nil
}

func (l *atomicList) waiting() bool { return len(l.ops) > l.launched }

func (l *atomicList) fence() {
	if l.waiting() {
		l.sealed, l.ordered = true, true
	}
}

// precedes reports whether a write must follow an operation that is waiting.
func (l *atomicList) precedes(address, n uint64) bool { return l.sealed || l.covered.meets(address, n) }

// add takes an operation, for which there must be room. A run of adds to one word becomes one add.
func (l *atomicList) add(address uint64, op amo.Op, response []byte) {
	last := len(l.ops) - 1
	merged := l.waiting() && op.Kind&^amo.Wide == amo.Add && l.ops[last].Addr == address && l.ops[last].Kind == uint32(op.Kind)
	if !merged {
		l.ops = append(l.ops, device.Atomic{Addr: address, Comparand: op.Comparand, Kind: uint32(op.Kind)})
		l.covered = l.covered.with(address, op.Kind.Size())
		last++
	}
	entry := &l.ops[last]
	if len(response) > 0 {
		l.results = append(l.results, result{response, last, entry.Value})
	}
	entry.Value += op.Operand
	if l.ordered {
		// A fence within a merged add holds on both its sides.
		entry.Ordered, l.ordered = 1, merged
	}
}

// collect hands out the responses once the queue is idle, and empties the list.
func (l *atomicList) collect() {
	for _, r := range l.results {
		putWord(r.response, l.ops[r.op].Value+r.ahead)
	}
	clear(l.results)
	l.ops, l.results, l.launched = l.ops[:0], l.results[:0], 0
}

// queueAtomic leaves an atomic to the GPU.
func (in *inbound) queueAtomic(ctx context.Context, address uint64, op amo.Op, response []byte) {
	if len(in.atomics.ops) == cap(in.atomics.ops) {
		in.drain(ctx)
		if in.err != nil {
			return
		}
	}
	in.atomics.add(address, op, response)
	in.busy = true
}

// launchAtomics queues the waiting atomics, after all writes so far.
func (in *inbound) launchAtomics() {
	l := &in.atomics
	if !l.waiting() {
		return
	}
	in.writes.barrier(in.queue)
	in.queue.Atomics(l.address+uint64(l.launched)*atomicSize, len(l.ops)-l.launched)
	l.launched, l.covered, l.sealed, l.ordered = len(l.ops), interval{}, false, false
}
