// Package idle is how pollers share the cores: spin, then yield, then sleep.
package idle

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

var start = time.Now()

// Now is a cheap monotonic clock.
func Now() time.Duration { return time.Since(start) }

// Policy says how long after its last work a poller keeps a core.
type Policy struct {
	// Spin is how long it polls without yielding to Go's scheduler.
	Spin time.Duration
	// Share, if set, is when during Spin it begins to call sched_yield. That lets other processes run
	// and, unlike runtime.Gosched, wakes no other thread of this one.
	Share time.Duration
	// Awake is how long it polls before it sleeps.
	Awake time.Duration
	// Pinned is for a goroutine that is locked to its thread, which Go takes two context switches to
	// reschedule. It yields only to the kernel.
	Pinned bool
	// Hold, if set, can keep it awake for longer.
	Hold *Hold
	// Dedicated says that it has a core to itself. While Hold keeps it awake, it then seldom yields to Go's
	// scheduler, which wakes another thread each time and can take tens of microseconds.
	Dedicated bool
	// Home, if set, is where it moves if it turns out to share its CPU.
	Home *Home
}

// Hold is a time before which the pollers that share it do not sleep. It is safe for concurrent use.
type Hold struct{ until atomic.Int64 }

// Extend sets that time to d from now.
func (h *Hold) Extend(d time.Duration) { h.until.Store(int64(Now() + d)) }

func (h *Hold) holds(now time.Duration) bool { return h != nil && int64(now) < h.until.Load() }

// For returns the policy for a machine on which that many pollers may be busy at once.
func For(pollers int) Policy {
	if pollers > Cores() {
		return Policy{Awake: time.Millisecond}
	}
	return Policy{Spin: 200 * time.Microsecond, Awake: 5 * time.Millisecond}
}

// Cores is how many goroutines can run at once.
func Cores() int { return min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) }

// Backoff is one poller's state.
type Backoff struct {
	Policy
	since       time.Duration // when the poller first found nothing; zero while it has work
	rescheduled time.Duration // when it last yielded to Go's scheduler
	napsUntil   time.Duration // see giveWay
}

// Reset records that there was work.
func (b *Backoff) Reset() { b.since = 0 }

// Spent reports whether it is time to sleep.
func (b *Backoff) Spent() bool { return b.since != 0 && b.spentAt(Now()) }

func (b *Backoff) spentAt(now time.Duration) bool {
	return now-b.since >= b.Awake && !b.Hold.holds(now)
}

// Pause follows a poll that found nothing. It returns false, at once, when it is time to sleep.
func (b *Backoff) Pause() bool {
	now := Now()
	if b.since == 0 {
		b.since = now
	}
	if b.spentAt(now) {
		return false
	}
	switch idle := now - b.since; {
	case idle < b.Spin && (b.Share == 0 || idle < b.Share):
	case idle < b.Spin || b.Dedicated && b.Hold.holds(now) && now-b.rescheduled < time.Millisecond:
		b.giveWay(now)
	default:
		b.rescheduled = now
		if !b.Pinned {
			runtime.Gosched()
		}
		b.giveWay(Now())
	}
	return true
}

// giveWay lets other processes have the core. A thread that only spins, as one in cudaStreamSynchronize does,
// keeps it for a whole time slice of some 4 ms after a yield, whereas a sleeper gets a core as soon as it wakes.
// So a poller that has lost a time slice takes short naps for a while instead.
func (b *Backoff) giveWay(now time.Duration) {
	const nap, lostSlice, napsFor = 20 * time.Microsecond, 2 * time.Millisecond, 100 * time.Millisecond
	if now < b.napsUntil {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(nap)}, nil) // a signal only shortens it
		return
	}
	yieldToKernel()
	away := Now() - now
	if away > lostSlice && !b.Dedicated {
		b.napsUntil = now + napsFor
	}
	if b.Home != nil {
		b.Home.note(away)
	}
}

// Yield lets other goroutines, and other processes, have the core.
func Yield() { Policy{}.Yield() }

// Yield lets other processes, and unless p is Pinned other goroutines, have the core.
func (p Policy) Yield() {
	if !p.Pinned {
		runtime.Gosched()
	}
	yieldToKernel()
}

func yieldToKernel() {
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
}
