package shmem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// ledger keeps the transfers that descriptors have started, until a wait has covered them.
type ledger struct {
	open     atomic.Int32 // len(messages)
	mu       sync.Mutex
	loose    map[scope]uint64 // the number of each one's latest put or get that only a quiet can complete
	count    uint64
	messages []*message
}

func (l *ledger) started(s scope) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loose == nil {
		l.loose = map[scope]uint64{}
	}
	l.count++
	l.loose[s] = l.count
}

func (l *ledger) add(m *message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, m)
	l.open.Add(1)
}

// complete waits for the transfers that a scope covers, or with quiet for all of the PE's.
func (pe *PE) complete(ctx context.Context, s scope, quiet bool) error {
	l := &pe.streams.ledger
	if err := pe.awaitMessages(ctx, s.String(), func(m *message) bool { return quiet || s.covers(m.scope) }, true); err != nil {
		return err
	}
	l.mu.Lock()
	latest := l.count
	for other := range l.loose {
		quiet = quiet || s.covers(other)
	}
	l.mu.Unlock()
	if !quiet {
		return nil
	}
	if err := pe.quietTransfers(ctx); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.loose, func(_ scope, number uint64) bool { return number <= latest })
	return nil
}

func anyMessage(*message) bool { return true }

// quietMessages waits for every send and receive that has started.
func (pe *PE) quietMessages(ctx context.Context) error {
	return pe.awaitMessages(ctx, "quiet", anyMessage, true)
}

// finishMessages is quietMessages ahead of a meeting. A mismatch of lengths is left for a later wait,
// since only two members know of it, and the others would wait for them in vain.
func (pe *PE) finishMessages(ctx context.Context) error {
	return pe.awaitMessages(ctx, "quiet", anyMessage, false)
}

// awaitMessages waits for the chosen messages, and reports the failures that no other wait has.
// Unless mismatches is set, it leaves those in the ledger.
func (pe *PE) awaitMessages(ctx context.Context, name string, chosen func(*message) bool, mismatches bool) error {
	l := &pe.streams.ledger
	if l.open.Load() == 0 {
		return nil
	}
	l.mu.Lock()
	all := slices.DeleteFunc(slices.Clone(l.messages), func(m *message) bool { return !chosen(m) })
	l.mu.Unlock()
	if len(all) == 0 {
		return nil
	}
	next := 0
	err := pe.engine.Wait(ctx, false, func() (bool, error) {
		for next < len(all) && all[next].done.Load() {
			next++
		}
		return next == len(all), nil
	}, func() string { return fmt.Sprintf("%s: wait for %v", name, all[min(next, len(all)-1)]) })
	var failed error
	for _, m := range all {
		if m.done.Load() && (mismatches || !errors.Is(m.err, ErrMismatch)) {
			failed = cmp.Or(failed, m.err)
			m.reported.Store(true)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = slices.DeleteFunc(l.messages, func(m *message) bool { return m.reported.Load() })
	l.open.Store(int32(len(l.messages)))
	return errors.Join(failed, err)
}

// forget drops the messages that have ended, and returns the first failure that matches.
func (l *ledger) forget(matches func(error) bool) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = slices.DeleteFunc(l.messages, func(m *message) bool {
		done := m.done.Load()
		if done && err == nil && m.err != nil && matches(m.err) {
			err = m.err
		}
		return done
	})
	l.open.Store(int32(len(l.messages)))
	return err
}

// unreported returns a failure that no wait has, other than the end of the job.
func (l *ledger) unreported() error {
	return l.forget(func(err error) bool { return !errors.Is(err, ErrClosed) && !errors.Is(err, context.Canceled) })
}

// acknowledgeMessages lets the sticky error end the messages under way, before it is cleared, and
// drops them. It returns a failure of theirs that has another cause.
func (pe *PE) acknowledgeMessages() error {
	sticky := pe.engine.Trouble()
	if sticky == nil {
		return nil
	}
	pe.streams.messages.awaitIdle()
	return pe.streams.ledger.forget(func(err error) bool { return errors.Is(err, ErrMismatch) && !errors.Is(err, sticky) })
}
