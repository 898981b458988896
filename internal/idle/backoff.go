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
}

// Hold is a time before which the pollers that share it do not sleep. It is safe for concurrent use.
type Hold struct{ until atomic.Int64 }

// Extend sets that time to d from now.
func (h *Hold) Extend(d time.Duration) { h.until.Store(int64(Now() + d)) }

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
	since time.Duration // when the poller first found nothing; zero while it has work
}

// Reset records that there was work.
func (b *Backoff) Reset() { b.since = 0 }

// Spent reports whether it is time to sleep.
func (b *Backoff) Spent() bool { return b.since != 0 && b.spentAt(Now()) }

func (b *Backoff) spentAt(now time.Duration) bool {
	return now-b.since >= b.Awake && (b.Hold == nil || int64(now) >= b.Hold.until.Load())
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
	if now-b.since >= b.Spin {
		b.Yield()
	} else if b.Share != 0 && now-b.since >= b.Share {
		Policy{Pinned: true}.Yield()
	}
	return true
}

// Yield lets other goroutines, and other processes, have the core.
func Yield() { Policy{}.Yield() }

// Yield lets other processes, and unless p is Pinned other goroutines, have the core.
func (p Policy) Yield() {
	if !p.Pinned {
		runtime.Gosched()
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
}
