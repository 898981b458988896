package progress

import (
	"time"

	"github.com/warprail/warprail/internal/idle"
)

// awakeBetweenPhases is how long the PE's pollers may keep their cores after an operation. Neither a kernel nor
// a NIC can wake them for the next, and after a longer computation their late start costs about 1% of it.
const awakeBetweenPhases = 100 * time.Millisecond

// Triggers is where GPU streams hand work to the host.
type Triggers interface {
	// Poll starts the work that streams have handed over, and does not wait for it. It reports whether the
	// doorbell had rung. The loop calls it in every step, under the mutex, also after the fabric has failed.
	Poll() (rung bool)
	// Doorbell is a word outside the Go heap, which is not zero while Poll may have work.
	Doorbell() *uint64
}

// SetTriggers has the loop poll t from now on, or with nil nothing. It takes the mutex.
func (l *Loop) SetTriggers(t Triggers) {
	l.Lock()
	defer l.Unlock()
	l.triggers = t
}

// step is one step of the loop's work, with a look at the triggers.
func (l *Loop) step() (worked bool) {
	rung := l.triggers != nil && l.triggers.Poll()
	return l.cfg.Work.Step() || rung
}

// KeepAwake keeps the PE's pollers from sleeping for a while, if each has a core. It needs no mutex.
func (l *Loop) KeepAwake() {
	if l.Pace.Spin != 0 && l.Pace.Hold != nil {
		l.Pace.Hold.Extend(awakeBetweenPhases)
	}
}

// Relieve polls found until that returns true, or it is time to sleep. Unless the proxy goroutine has a core to
// itself, the caller meanwhile runs the steps in its place. The caller must not hold the mutex.
func (l *Loop) Relieve(found func() bool) {
	l.KeepAwake()
	if l.cfg.Shared.Asleep.Load() {
		l.sleeper.Wake()
	}
	steps := !l.Pace.Dedicated
	if steps {
		l.relieving.Add(1)
		defer l.relieving.Add(-1)
	}
	backoff := idle.Backoff{Policy: l.Pace.Policy}
	var called, stepped time.Duration // when the last call was seen, and the last step made
	for seen := l.calls.Load(); l.Phase() == Running && !found(); idle.Relax() {
		now, worked := idle.Now(), false
		if calls := l.calls.Load(); calls != seen {
			seen, called = calls, now
		}
		if steps && (now-called > callGap || now-stepped > asideLimit) {
			stepped, worked = now, l.tryStep()
		}
		if !worked && !backoff.Pause() {
			return
		}
	}
}

// tryStep makes a step unless a caller has the mutex, or wants it. It reports whether there was work.
func (l *Loop) tryStep() bool {
	if l.drivers.Load() > 0 || l.queuing.Load() > 0 || !l.mu.TryLock() {
		return false
	}
	defer l.mu.Unlock()
	l.burst = 0
	return l.Phase() == Running && l.step()
}
