package progress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

// ErrOverdue is how a wait ends at the PE's timeout. Its caller knows what it waited for, and words it.
var ErrOverdue = errors.New("overdue")

// NoPeer is the rank of a wait that is for no PE in particular.
const NoPeer = -1

// Await is Drive for a call of that name, which waits for the PE with that rank.
func (l *Loop) Await(ctx context.Context, name string, rank int, done func() (bool, error)) error {
	return l.await(ctx, l.Pace.Policy, name, rank, done)
}

// AwaitCollective is Await for a collective call. In a run of those, the proxy goroutine sleeps meanwhile:
// a collective goes at the pace of its slowest member, so one caller that shares a core with a spinning
// proxy holds up all.
func (l *Loop) AwaitCollective(ctx context.Context, inRun bool, name string, rank int, done func() (bool, error)) error {
	if inRun {
		l.collectives.Add(1)
		defer l.collectives.Add(-1)
	}
	return l.await(ctx, l.Pace.Collective, name, rank, done)
}

func (l *Loop) await(ctx context.Context, policy idle.Policy, name string, rank int, done func() (bool, error)) error {
	return l.Drive(ctx, policy, done, func() string {
		if rank == NoPeer {
			return name
		}
		return fmt.Sprintf("%s, waiting for PE %d", name, rank)
	})
}

// Drive runs steps until done returns true or an error. The mutex is held around done and describe, and
// released between steps. describe words the wait for a dump.
func (l *Loop) Drive(ctx context.Context, policy idle.Policy, done func() (bool, error), describe func() string) error {
	if ok, err := done(); ok || err != nil {
		return err
	}
	l.drivers.Add(1)
	l.Dump.driving++
	waited, err := l.drive(ctx, policy, done, describe)
	l.drivers.Add(-1)
	l.Dump.driving--
	if err == ErrOverdue && l.cfg.TimedOut != nil { //nolint:errorlint // never wrapped
		own := hostWait(describe(), waited)
		l.cfg.TimedOut(append([]Wait{own}, l.Dump.Take()...))
	}
	return err
}

func (l *Loop) drive(ctx context.Context, policy idle.Policy, done func() (bool, error), describe func() string) (waited time.Duration, err error) {
	var dumped uint64
	backoff := idle.Backoff{Policy: policy}
	for start := l.cfg.Clock.Now(); ; {
		if err := l.cfg.Errors.Stopped(); err != nil {
			return waited, err
		}
		worked := l.step()
		if ok, err := done(); ok || err != nil {
			return waited, err
		}
		waited = l.cfg.Clock.Now() - start
		if l.cfg.Timeout != 0 && waited > l.cfg.Timeout {
			return waited, ErrOverdue
		}
		if l.Dump.open && dumped != l.Dump.number {
			dumped = l.Dump.number
			l.Dump.waits = append(l.Dump.waits, hostWait(describe(), waited))
		}
		if ctx.Err() != nil {
			return waited, context.Cause(ctx)
		}
		if worked {
			backoff.Reset()
		}
		if !backoff.Spent() {
			l.pause(&backoff, worked)
		} else if l.cfg.Errors.Stopped() == nil && (l.cfg.Control == nil || !l.cfg.Control.Arm()) {
			rung := l.park(ctx, min(max(waited/16, time.Millisecond), l.Pace.longestPark))
			if rung { // a peer is storing here, and pays a system call and a fence for each sleep
				backoff.Reset()
			}
		}
	}
}

// pause lets others have the mutex between two steps, and reports whether it is too early to sleep.
func (l *Loop) pause(backoff *idle.Backoff, worked bool) (awake bool) {
	l.mu.Unlock()
	defer l.Lock()
	if l.cfg.Yield != nil {
		l.cfg.Yield()
		return true
	}
	awake = worked || backoff.Pause()
	if l.queuing.Load() > 0 {
		idle.Yield()
	}
	return awake
}

// Aside runs f without the mutex, and leaves progress to the proxy goroutine meanwhile. It is for a done
// function of Drive that may block.
func (l *Loop) Aside(f func()) {
	l.drivers.Add(-1)
	l.mu.Unlock()
	f()
	l.Lock()
	l.drivers.Add(1)
}

// Linger runs steps after Stop until done, and returns true. It gives up once headway has returned the
// same count for that long.
func (l *Loop) Linger(limit time.Duration, done func() bool, headway func() uint64) bool {
	backoff := idle.Backoff{Policy: l.Pace.Policy}
	for mark, since := headway(), l.cfg.Clock.Now(); !done(); {
		if now := headway(); now != mark {
			mark, since = now, l.cfg.Clock.Now()
		}
		if l.cfg.Errors.Broken() != nil || l.cfg.Clock.Now()-since > limit {
			return false
		}
		worked := l.step()
		if worked {
			backoff.Reset()
		}
		if !l.pause(&backoff, worked) {
			l.sleepUnlocked(idle.Period)
		}
	}
	return true
}

func (l *Loop) sleepUnlocked(d time.Duration) {
	l.mu.Unlock()
	time.Sleep(d)
	l.Lock()
}

// parking is a caller that sleeps while the proxy goroutine makes progress.
type parking struct {
	wake  chan struct{}
	timer *time.Timer
}

var parkings = sync.Pool{New: func() any { return &parking{make(chan struct{}, 1), time.NewTimer(time.Hour)} }}

// park sleeps until a step or a mapped PE has done something, and reports whether it was a mapped PE.
// A word can also change unseen, hence the limit.
func (l *Loop) park(ctx context.Context, limit time.Duration) (rung bool) {
	p := parkings.Get().(*parking)
	l.parked = append(l.parked, p)
	var doorbell <-chan struct{}
	if l.cfg.Control != nil {
		doorbell = l.cfg.Control.Rung()
	}
	l.Aside(func() {
		p.timer.Reset(limit)
		select {
		case <-doorbell:
			rung = true
		case <-p.wake:
		case <-p.timer.C:
		case <-ctx.Done():
		}
		p.timer.Stop()
	})
	l.parked = slices.DeleteFunc(l.parked, func(other *parking) bool { return other == p })
	if len(p.wake) > 0 {
		<-p.wake
	}
	parkings.Put(p)
	if rung { // perhaps for the sake of another caller
		l.Unpark()
	}
	return rung
}

// Unpark has the callers that sleep look again at what they wait for.
func (l *Loop) Unpark() {
	for _, p := range l.parked {
		p.wake <- struct{}{}
	}
	l.parked = l.parked[:0]
}
