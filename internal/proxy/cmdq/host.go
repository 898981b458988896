package cmdq

import (
	"cmp"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// HostQueue is a queue of short operations that do not wait, for PEs that are not mapped. A caller writes an
// operation's slots, and then raises Head. If the proxy is asleep after that, or the queue is full, it calls the
// engine's Push. The zero value is always empty.
//
// Stores of up to 8 bytes and signals are as in the ring. An atomic or a get is a ring.OpAtomic or a ring.OpGet
// slot, and a second whose value is the atomic's kind, or the address in this process that the get fills.
type HostQueue struct {
	Slots      []ring.Slot // a power of two of them
	Head, Tail *uint64

	due uint64  // the head when a kernel's fence or quiet was first tried; 0 if none is waiting
	get rma.Get // what remains of the one that is being admitted
}

// Pending reports whether any operation has yet to be admitted.
func (h *HostQueue) Pending() bool {
	return h.Head != nil && atomic.LoadUint64(h.Head) != atomic.LoadUint64(h.Tail)
}

// End returns the position after the last operation. The queue must not be the zero one.
func (h *HostQueue) End() uint64 { return atomic.LoadUint64(h.Head) }

// Passed reports whether all operations before a position have been admitted.
func (h *HostQueue) Passed(end uint64) bool { return atomic.LoadUint64(h.Tail) >= end }

// DrainHost admits the operations that there is room for, and reports whether there were any.
func (q *Queue) DrainHost() (worked bool) { return q.Host.Pending() && q.drainHost() }

func (q *Queue) drainHost() bool {
	h := &q.Host
	head, start := h.End(), atomic.LoadUint64(h.Tail)
	tail := start
	blocked := false
	for tail != head && !blocked {
		slots := h.Slots[tail&uint64(len(h.Slots)-1):]
		if hasSecondSlot(slots[0]) {
			blocked = !q.admitPair(slots[0], h.Slots[(tail+1)&uint64(len(h.Slots)-1)].Value)
			if !blocked {
				tail += 2
			}
			continue
		}
		slots = slots[:min(uint64(len(slots)), head-tail, longestRun)]
		if end := slices.IndexFunc(slots, hasSecondSlot); end >= 0 {
			slots = slots[:end]
		}
		n, filled := q.decoder.admit(slots, 0)
		tail, blocked = tail+uint64(n), n < len(slots) && !filled
	}
	if blocked && q.decoder.peer != nil {
		q.decoder.peer.NoRoom(q.cfg.Clock.Now())
	}
	atomic.StoreUint64(h.Tail, tail)
	return tail != start
}

// longestRun is how far drainHost looks ahead for an operation of two slots.
const longestRun = 512

func hasSecondSlot(s ring.Slot) bool { return s.Op() == ring.OpAtomic || s.Op() == ring.OpGet }

// admitPair admits an atomic or a get, and returns false if there is no room for all of it.
func (q *Queue) admitPair(s ring.Slot, second uint64) bool {
	h := &q.Host
	if s.Op() == ring.OpAtomic {
		op := amo.Op{Kind: amo.Kind(second), Operand: s.Value}
		p, _ := q.decoder.target("atomic on", s, op.Kind.Size())
		return p == nil || p.AdmitAtomic(s.Address(), op, nil, nil)
	}
	p, _ := q.decoder.target("get from", s, s.Value)
	if p != nil && h.get.Length == 0 {
		h.get = rma.Get{From: s.Address(), Length: s.Value, OneOfMany: true, Data: unsafe.Slice((*byte)(unsafe.Add(nil, second)), s.Value)}
		h.get.Plan(p)
	}
	if p != nil && !h.get.Admit(p, nil) {
		return false
	}
	h.get.Length = 0
	return true
}

// hostCaughtUp reports whether a kernel's fence or quiet now follows the host's operations that came before it.
func (q *Queue) hostCaughtUp() bool {
	h := &q.Host
	if h.Pending() && !q.Dropping() {
		h.due = cmp.Or(h.due, h.End())
		q.drainHost()
		if !h.Passed(h.due) {
			return false
		}
	}
	h.due = 0
	return true
}
