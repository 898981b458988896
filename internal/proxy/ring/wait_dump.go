package ring

import "sync/atomic"

// Waiter is what a kernel's thread is waiting for. The fields are those of warprail_waiter.
type Waiter struct{ Activity, Detail, Pointer, Value, Seen, Waited, Thread uint64 }

// Comparison is the operator of a wait for a word.
func (w Waiter) Comparison() string {
	return [...]string{"==", "!=", ">", ">=", "<", "<=", "?"}[min(w.Detail, 6)]
}

// StartWaitDump starts a wait dump: threads that have waited for a while enter what they wait for. Each
// dump has a new number, which is not 0.
func (r *Ring) StartWaitDump(number uint64) { store(&r.state.wait_dump, number) }

// FinishWaitDump ends the wait dump, and returns the entries of the first threads.
func (r *Ring) FinishWaitDump() (waiters []Waiter) {
	number := atomic.SwapUint64((*uint64)(&r.state.wait_dump), 0)
	for i := range r.state.waiters {
		if w := &r.state.waiters[i]; load(&w.wait_dump) == number {
			waiters = append(waiters, Waiter{uint64(w.activity), uint64(w.detail), uint64(w.pointer), uint64(w.value), uint64(w.seen), uint64(w.waited), uint64(w.thread)})
		}
	}
	return waiters
}
