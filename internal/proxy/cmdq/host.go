package cmdq

import (
	"cmp"
	"sync/atomic"

	"github.com/warprail/warprail/internal/proxy/ring"
)

// HostQueue is a queue of stores of up to 8 bytes, for PEs that are not mapped. A caller writes a slot, and
// then raises Head. If the proxy is asleep after that, or the queue is full, it calls the engine's Push.
// The zero value is always empty.
type HostQueue struct {
	Slots      []ring.Slot // a power of two of them
	Head, Tail *uint64

	due uint64 // the head when a kernel's fence or quiet was first tried; 0 if none is waiting
}

// Pending reports whether any store has yet to be admitted.
func (h *HostQueue) Pending() bool {
	return h.Head != nil && atomic.LoadUint64(h.Head) != atomic.LoadUint64(h.Tail)
}

// End returns the position after the last store. The queue must not be the zero one.
func (h *HostQueue) End() uint64 { return atomic.LoadUint64(h.Head) }

// Passed reports whether all stores before a position have been admitted.
func (h *HostQueue) Passed(end uint64) bool { return atomic.LoadUint64(h.Tail) >= end }

// DrainHost admits the stores that there is room for, and reports whether there were any.
func (q *Queue) DrainHost() (worked bool) { return q.Host.Pending() && q.drainHost() }

func (q *Queue) drainHost() bool {
	h := &q.Host
	head, start := h.End(), atomic.LoadUint64(h.Tail)
	tail := start
	for blocked := false; tail != head && !blocked; {
		slots := h.Slots[tail&uint64(len(h.Slots)-1):]
		slots = slots[:min(uint64(len(slots)), head-tail)]
		n, filled := q.decoder.admit(slots, 0)
		tail, blocked = tail+uint64(n), n < len(slots) && !filled
	}
	atomic.StoreUint64(h.Tail, tail)
	return tail != start
}

// hostCaughtUp reports whether a kernel's fence or quiet now follows the host's stores that came before it.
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
