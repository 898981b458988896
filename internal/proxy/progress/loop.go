// Package progress decides who steps a PE's proxy, and when. It knows nothing of what a step does.
//
// One mutex guards all the proxy's state. A caller that has to wait runs steps itself, which spares it two
// hand-overs between threads, while the proxy goroutine stands aside. With nothing to do for a while, the
// caller parks, and the proxy goroutine takes over; with nothing to do either, that sleeps.
package progress

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/asyncerr"
)

const (
	// asideLimit is the longest that the proxy goroutine leaves progress to callers who are not waiting.
	asideLimit = 500 * time.Microsecond
	// callGap is how long after their last call it takes callers to have gone.
	callGap = 10 * time.Microsecond
	// longSleep bounds a sleep, so that a kernel's error reaches parked callers.
	longSleep = 500 * time.Millisecond
)

// Work is what a loop runs.
type Work interface {
	// Step does whatever can be done without waiting, and reports whether there was anything.
	Step() bool
	// Watch says what should end a sleep, and whether there is also work that only polling will find.
	Watch() (watch idle.Watch, poll bool)
	// Urgent reports whether kernels have work for the proxy. It alone is called without the mutex.
	Urgent() bool
}

// Config is what a loop works with.
type Config struct {
	Work    Work
	Errors  *asyncerr.State
	Clock   idle.Clock
	Timeout time.Duration     // of a wait; zero for none
	Control *ipc.ControlBlock // this PE's; nil if no PE maps it
	Shared  *shared.Proxy     // the loop keeps its Asleep
	// TimedOut, if set, is called with every wait that is under way, when the first of them has timed out.
	TimedOut func(waits []Wait)
	// Yield, if set, is how a waiting caller pauses, and is for a simulation.
	Yield func()
}

// Phase is where a loop is in its life cycle, which runs in this order.
type Phase int32

// The phases.
const (
	Running Phase = iota
	Closing       // the proxy goroutine has been told to end
	Closed        // the endpoint is closed, and the memory may be gone
)

// Loop is a PE's mutex and progress. Unless a method says otherwise, its caller holds the mutex.
type Loop struct {
	Pace Pace // set before any wait
	Dump Dump

	cfg      Config
	mu       sync.Mutex
	burst    int // see CountCall
	parked   []*parking
	triggers Triggers // nil until a stream is used

	calls       atomic.Uint64 // counts callers' visits
	drivers     atomic.Int32  // callers that are running steps in a loop
	collectives atomic.Int32  // those among them that are in a run of collective calls
	relieving   atomic.Int32  // callers of Relieve that are running steps
	queuing     atomic.Int32  // callers blocked on mu
	phase       atomic.Int32
	sleeper     *idle.Sleeper
	running     sync.WaitGroup
}

// New returns a loop that has no goroutine yet. Even after an error, it can be stopped and freed.
func New(cfg Config) (l *Loop, err error) {
	l = &Loop{cfg: cfg}
	l.Dump.loop = l
	l.sleeper, err = idle.NewSleeper()
	return l, err
}

// Phase needs no mutex.
func (l *Loop) Phase() Phase { return Phase(l.phase.Load()) }

// Lock takes the mutex from the proxy goroutine, or from a caller that is driving progress.
func (l *Loop) Lock() {
	if l.mu.TryLock() {
		return
	}
	l.queuing.Add(1)
	defer l.queuing.Add(-1)
	if l.cfg.Shared.Asleep.Load() {
		l.sleeper.Wake()
	}
	for until := idle.Now() + l.Pace.Spin/8; idle.Now() < until; idle.Relax() { // a step is shorter than a wake-up
		if l.mu.TryLock() {
			return
		}
	}
	l.mu.Lock()
}

// Unlock releases the mutex.
func (l *Loop) Unlock() { l.mu.Unlock() }

// Enter is Lock for a user's call. If the PE has stopped, it returns why, and does not keep the mutex.
func (l *Loop) Enter() error {
	l.calls.Add(1)
	l.Lock()
	if err := l.cfg.Errors.Stopped(); err != nil {
		l.mu.Unlock()
		return err
	}
	return nil
}

// EnterBurst is Enter, without its check for errors, for a call that follows at least that many in a burst. It
// returns false, and does not keep the mutex, for any other call or if the mutex is taken.
func (l *Loop) EnterBurst(least int) bool {
	if !l.mu.TryLock() {
		return false
	}
	if l.burst < least {
		l.mu.Unlock()
		return false
	}
	if l.burst%4 == 0 { // which is enough to keep the proxy goroutine aside
		l.calls.Add(1)
	}
	return true
}

// CountCall counts a call that does not wait, and returns how many have come with no wait or pause between.
func (l *Loop) CountCall() (burst int) {
	l.burst++
	return l.burst
}

// EndBurst starts that count again.
func (l *Loop) EndBurst() { l.burst = 0 }

// Start starts the proxy goroutine, on that CPU unless it is negative. It needs no mutex.
func (l *Loop) Start(cpu int) error {
	policy, started := l.Pace.Policy, make(chan error)
	policy.Pinned = cpu >= 0
	l.running.Go(func() {
		var err error
		if policy.Pinned {
			err = idle.Pin(cpu)
		}
		started <- err
		if err == nil {
			l.run(policy)
		}
	})
	return <-started
}

// Stop ends the proxy goroutine. The caller must not hold the mutex.
func (l *Loop) Stop() {
	l.phase.Store(int32(Closing))
	if l.sleeper != nil {
		l.sleeper.Wake()
	}
	l.running.Wait()
}

// MarkClosed follows Stop, once nothing will step any more.
func (l *Loop) MarkClosed() { l.phase.Store(int32(Closed)) }

// Free releases a loop that is closed. It needs no mutex.
func (l *Loop) Free() error {
	if l.sleeper == nil {
		return nil
	}
	return l.sleeper.Close()
}

// run is the proxy goroutine.
func (l *Loop) run(policy idle.Policy) {
	backoff := idle.Backoff{Policy: policy}
	for seen := uint64(0); l.Phase() == Running; {
		called := l.calls.Load() != seen || l.othersStep() || l.queuing.Load() > 0
		if called {
			seen, called = l.standAside(policy)
			backoff.Reset()
		}
		if !l.mu.TryLock() { // blocking would make the holder pay for a wake-up
			policy.Yield()
			continue
		}
		if !called {
			l.burst = 0
		}
		worked := l.step()
		l.mu.Unlock()
		if worked || !backoff.Pause() && l.sleep(seen) {
			backoff.Reset()
		}
	}
}

// othersStep reports whether a caller is running steps in a loop.
func (l *Loop) othersStep() bool { return l.drivers.Load() > 0 || l.relieving.Load() > 0 }

// standAside leaves progress to callers for a while. It returns the count of their calls, and
// whether they are still coming.
func (l *Loop) standAside(policy idle.Policy) (calls uint64, coming bool) {
	for start := idle.Now(); l.Phase() == Running; {
		spin := l.Pace.spin || l.Pace.Dedicated && (l.collectives.Load() == 0 || l.drivers.Load() == 0)
		calls = l.calls.Load()
		if !spin {
			l.sleeper.Sleep(idle.Nothing, asideLimit)
		}
		for until := idle.Now() + callGap; spin && idle.Now() < until; {
			if l.Pace.Spin == 0 {
				policy.Yield()
			}
			idle.Relax()
		}
		if l.othersStep() {
			start = idle.Now()
			continue
		}
		now := l.calls.Load()
		if now == calls || idle.Now()-start > asideLimit || l.cfg.Work.Urgent() {
			return now, now != calls
		}
	}
	return calls, false
}

// sleep waits for the fabric, a kernel, a stream or a caller, and reports whether one of them came.
// It keeps the mutex, because watching the fabric is using it.
func (l *Loop) sleep(seen uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cfg.Shared.Asleep.Store(true)
	defer l.cfg.Shared.Asleep.Store(false)
	if l.calls.Load() != seen || l.queuing.Load() > 0 || l.Phase() != Running {
		return false
	}
	watch, poll := idle.Nothing, false
	if l.cfg.Errors.Broken() == nil {
		watch, poll = l.cfg.Work.Watch()
	}
	if l.triggers != nil {
		watch.Doorbell = l.triggers.Doorbell()
	}
	if poll {
		return l.sleeper.Sleep(watch, idle.Period)
	}
	return l.sleeper.Sleep(watch, longSleep)
}
