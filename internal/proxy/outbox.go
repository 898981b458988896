package proxy

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/warprail/warprail/internal/proxy/ring"
)

// Outbox is a queue of stores for PEs that are not mapped, which callers fill without entering the
// engine. They write a slot, and then raise Head. If the proxy is asleep after that, or the queue is
// full, they call Push.
type Outbox struct {
	Slots      []ring.Slot // a power of two of them
	Head, Tail *uint64

	due uint64 // the head when the kernels' next command was first tried; 0 if it has not been
}

func (o *Outbox) pending() bool {
	return o.Head != nil && atomic.LoadUint64(o.Head) != atomic.LoadUint64(o.Tail)
}

// SetOutbox gives the engine an outbox, which must last until it is shut.
func (e *Engine) SetOutbox(o Outbox) {
	e.lock()
	defer e.mu.Unlock()
	e.outbox = o
}

// drainOutbox admits what there is room for, and reports whether that was anything.
func (e *Engine) drainOutbox() bool {
	o := &e.outbox
	if !o.pending() {
		return false
	}
	head, start := atomic.LoadUint64(o.Head), atomic.LoadUint64(o.Tail)
	tail := start
	for blocked := false; tail != head && !blocked; {
		slots := o.Slots[tail&uint64(len(o.Slots)-1):]
		slots = slots[:min(uint64(len(slots)), head-tail)]
		n, filled := e.admitSlots(slots, 0)
		tail, blocked = tail+uint64(n), n < len(slots) && !filled
	}
	atomic.StoreUint64(o.Tail, tail)
	return tail != start
}

// outboxPassed reports whether a kernel's fence or quiet now follows the stores that came before it.
func (e *Engine) outboxPassed() bool {
	o := &e.outbox
	if o.pending() && !e.kernels.dropping {
		o.due = cmp.Or(o.due, atomic.LoadUint64(o.Head))
		if e.drainOutbox(); atomic.LoadUint64(o.Tail) < o.due {
			return false
		}
	}
	o.due = 0
	return true
}

// emptyOutbox admits what is there now.
func (e *Engine) emptyOutbox(ctx context.Context, name string) error {
	o := &e.outbox
	if !o.pending() {
		return nil
	}
	head := atomic.LoadUint64(o.Head)
	return e.await(ctx, name, nil, func() (bool, error) {
		if e.drainOutbox(); atomic.LoadUint64(o.Tail) >= head {
			return true, nil
		}
		return e.hopeless()
	})
}

// Push starts sending what is in the outbox, and waits while there is no room for that.
func (e *Engine) Push() error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	if err := e.emptyOutbox(context.Background(), "put"); err != nil {
		return e.waitError(err, "put", e.laggard())
	}
	e.step()
	return nil
}
