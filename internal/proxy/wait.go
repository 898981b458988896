package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// errOverdue is await's answer at the PE's timeout. Its callers know what they waited for.
var errOverdue = errors.New("overdue")

// errIsolated ends a wait for words when every other PE is gone.
var errIsolated = errors.New("isolated")

// await is drive for a call of that name, which waits for p unless that is nil.
func (e *Engine) await(ctx context.Context, name string, p *peer, done func() (bool, error)) error {
	return e.awaitAt(ctx, e.pace.Policy, name, p, done)
}

func (e *Engine) awaitAt(ctx context.Context, policy idle.Policy, name string, p *peer, done func() (bool, error)) error {
	return e.drive(ctx, policy, done, func() string {
		if p == nil {
			return name
		}
		return fmt.Sprintf("%s, waiting for PE %d", name, p.rank)
	})
}

// drive makes progress until done returns true or an error. The mutex is held on entry, on return
// and around done. After a while with nothing to do, it hands progress to the proxy.
func (e *Engine) drive(ctx context.Context, policy idle.Policy, done func() (bool, error), describe func() string) error {
	if ok, err := done(); ok || err != nil {
		return err
	}
	e.drivers.Add(1)
	e.census.waits++
	defer func() {
		e.drivers.Add(-1)
		e.census.waits--
	}()
	var answered uint64
	backoff := idle.Backoff{Policy: policy}
	for start := e.clock.Now(); ; {
		if e.failures.stopped != nil {
			return e.failures.stopped
		}
		worked := e.step()
		if ok, err := done(); ok || err != nil {
			return err
		}
		waited := e.clock.Now() - start
		if e.cfg.Timeout != 0 && waited > e.cfg.Timeout {
			e.stalled(describe(), waited)
			return errOverdue
		}
		e.attend(&answered, describe, waited)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if s := e.cfg.Simulation; s != nil {
			e.mu.Unlock()
			s.Yield()
			e.lock()
			continue
		}
		if worked {
			backoff.Reset()
		}
		if backoff.Spent() {
			if e.failures.stopped == nil && (e.door == nil || !e.door.Arm()) {
				e.park(ctx, min(max(waited/16, time.Millisecond), e.pace.longestPark))
			}
			continue
		}
		e.mu.Unlock()
		if !worked {
			backoff.Pause()
		}
		if e.queuing.Load() > 0 {
			idle.Yield()
		}
		e.lock()
	}
}

// parking is a caller that sleeps while the proxy makes progress.
type parking struct {
	wake  chan struct{}
	timer *time.Timer
}

var parkings = sync.Pool{New: func() any { return &parking{make(chan struct{}, 1), time.NewTimer(time.Hour)} }}

// park sleeps until a step or a mapped PE has done something. A word can also change unseen, hence the limit.
func (e *Engine) park(ctx context.Context, limit time.Duration) {
	p := parkings.Get().(*parking)
	e.parked = append(e.parked, p)
	e.drivers.Add(-1)
	e.mu.Unlock()
	p.timer.Reset(limit)
	var rung <-chan struct{}
	if e.door != nil {
		rung = e.door.Rung()
	}
	woken := false
	select {
	case <-rung:
		woken = true
	case <-p.wake:
	case <-p.timer.C:
	case <-ctx.Done():
	}
	p.timer.Stop()
	e.lock()
	e.drivers.Add(1)
	e.parked = slices.DeleteFunc(e.parked, func(other *parking) bool { return other == p })
	if len(p.wake) > 0 {
		<-p.wake
	}
	parkings.Put(p)
	if woken { // perhaps for the sake of another
		e.unpark()
	}
}

func (e *Engine) unpark() {
	for _, p := range e.parked {
		p.wake <- struct{}{}
	}
	e.parked = e.parked[:0]
}

// waitError words the end of a wait for p, which may be nil.
func (e *Engine) waitError(err error, what string, p *peer) error {
	switch {
	case err == errOverdue: //nolint:errorlint // never wrapped
		return e.timeout(what, p)
	case err == errIsolated: //nolint:errorlint // never wrapped
		return e.isolatedError(what)
	case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errs.ErrTimeout):
		return e.overdue(fmt.Errorf("%s: %w: %w", what, errs.ErrTimeout, err), p)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// interrupted is the part of a synchronising wait that ends it on a sticky error.
func (e *Engine) interrupted() (bool, error) {
	if e.failures.sticky != nil {
		return false, e.report()
	}
	return false, nil
}

// Wait drives progress until check returns true or an error. check runs with the heaps safe from
// Close, unless it is slow: then it runs beside progress, and must see to that itself.
// describe is called to word an error.
func (e *Engine) Wait(ctx context.Context, slow bool, check func() (bool, error), describe func() string) error {
	return e.wait(ctx, slow, false, check, describe)
}

// WaitForWords is Wait for words that any PE may write. It also ends when no other PE is left, once
// this PE's own threads and kernels have had ring.IsolationTime to write them.
func (e *Engine) WaitForWords(ctx context.Context, slow bool, check func() (bool, error), describe func() string) error {
	return e.wait(ctx, slow, true, check, describe)
}

func (e *Engine) wait(ctx context.Context, slow, needsPeers bool, check func() (bool, error), describe func() string) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	e.burst = 0
	e.noticeFault()
	start := e.clock.Now()
	err := e.drive(ctx, e.pace.Policy, func() (ok bool, err error) {
		lastLook := needsPeers && e.kernels.closures.isolated && e.clock.Now()-start >= ring.IsolationTime
		switch {
		case e.failures.unreported:
		case slow:
			e.drivers.Add(-1)
			e.mu.Unlock()
			ok, err = check()
			e.lock()
			e.drivers.Add(1)
		default:
			ok, err = check()
		}
		if ok || err != nil {
			return ok, err
		}
		if lastLook && e.failures.sticky == nil {
			return false, errIsolated
		}
		return e.interrupted()
	}, describe)
	if err != nil {
		return e.waitError(err, describe(), nil)
	}
	return nil
}

// Glance is for a caller that polls a word and has found it wanting. It makes progress once, and
// returns the error that would end a wait.
func (e *Engine) Glance() error {
	if e.Settled() {
		return nil
	}
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	e.burst = 0
	e.step()
	_, err := e.interrupted()
	return err
}

// Policy says how this PE's callers should share the cores.
func (e *Engine) Policy() idle.Policy { return e.pace.Policy }
