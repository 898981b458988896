package shmem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// complete waits for a scope's transfers, and with quiet for the PE's puts, gets and atomics too.
func (pe *PE) complete(ctx context.Context, s scope, quiet bool) error {
	l := &pe.streams.ledger
	if err := pe.awaitMessages(ctx, s.String(), func(m *message) bool { return m.scope == s }); err != nil {
		return err
	}
	l.mu.Lock()
	latest := l.loose[s]
	l.mu.Unlock()
	if !quiet && latest == 0 {
		return nil
	}
	if err := pe.quietTransfers(ctx); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loose[s] == latest { // several goroutines can share a scope
		delete(l.loose, s)
	}
	return nil
}

// finishMessages waits for every send and receive that has started.
func (pe *PE) finishMessages(ctx context.Context) error {
	return pe.awaitMessages(ctx, "quiet", func(*message) bool { return true })
}

// awaitMessages waits for the chosen messages, and reports the failures that no other wait has.
func (pe *PE) awaitMessages(ctx context.Context, name string, chosen func(*message) bool) error {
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
		if m.done.Load() {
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
