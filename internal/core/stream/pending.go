package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/errs"
)

// pending keeps the transfers that descriptors have started, until a wait has covered them.
type pending struct {
	open      atomic.Int32 // len(messages)
	unquieted atomic.Int32 // len(transfers)
	mu        sync.Mutex
	transfers map[scope]uint64 // the number of each scope's latest put or get that only a quiet can complete
	count     uint64           // of such puts and gets
	messages  []*message
}

func (p *pending) addTransfer(s scope) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.transfers == nil {
		p.transfers = map[scope]uint64{}
	}
	p.count++
	p.transfers[s] = p.count
	p.unquieted.Store(int32(len(p.transfers)))
}

func (p *pending) addMessage(m *message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.messages = append(p.messages, m)
	p.open.Add(1)
}

// has reports whether a transfer or a message that a scope covers is pending.
func (p *pending) has(s scope) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for other := range p.transfers {
		if s.covers(other) {
			return true
		}
	}
	return slices.ContainsFunc(p.messages, func(m *message) bool { return s.covers(m.scope) })
}

// complete waits for the transfers that a scope covers, or with quiet for all of the PE's.
func (st *state) complete(ctx context.Context, s scope, quiet bool) error {
	p := &st.pending
	if !quiet && st.messages.running.Load() == 0 && p.open.Load() == 0 && p.unquieted.Load() == 0 {
		return nil
	}
	if err := st.awaitMessages(ctx, s.String(), func(m *message) bool { return quiet || s.covers(m.scope) }, true); err != nil {
		return err
	}
	p.mu.Lock()
	latest := p.count
	for other := range p.transfers {
		quiet = quiet || s.covers(other)
	}
	p.mu.Unlock()
	if !quiet {
		return nil
	}
	if err := st.pe.RMA().Quiet(ctx); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.transfers, func(_ scope, number uint64) bool { return number <= latest })
	p.unquieted.Store(int32(len(p.transfers)))
	return nil
}

// AwaitMessages implements core.Streams.
func (st *state) AwaitMessages(ctx context.Context, mismatches bool) error {
	return st.awaitMessages(ctx, "quiet", func(*message) bool { return true }, mismatches)
}

// awaitMessages waits for the chosen messages, and reports the failures that no other wait has.
// Unless mismatches is set, it leaves those pending.
func (st *state) awaitMessages(ctx context.Context, name string, chosen func(*message) bool, mismatches bool) error {
	p := &st.pending
	st.recordAll()
	if p.open.Load() == 0 {
		return nil
	}
	p.mu.Lock()
	all := slices.DeleteFunc(slices.Clone(p.messages), func(m *message) bool { return !chosen(m) })
	p.mu.Unlock()
	if len(all) == 0 {
		return nil
	}
	next := 0
	err := st.pe.Engine().Waits.Until(ctx, false, func() (bool, error) {
		for next < len(all) && all[next].done.Load() {
			next++
		}
		return next == len(all), nil
	}, func() string { return fmt.Sprintf("%s: wait for %v", name, all[min(next, len(all)-1)]) })
	var failed error
	for _, m := range all {
		if m.done.Load() && (mismatches || !errors.Is(m.err, errs.ErrMismatch)) {
			failed = cmp.Or(failed, m.err)
			m.reported.Store(true)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.messages = slices.DeleteFunc(p.messages, func(m *message) bool { return m.reported.Load() })
	p.open.Store(int32(len(p.messages)))
	return errors.Join(failed, err)
}

// forget drops the messages that have ended, and returns the first failure that matches.
func (p *pending) forget(matches func(error) bool) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.messages = slices.DeleteFunc(p.messages, func(m *message) bool {
		done := m.done.Load()
		if done && err == nil && m.err != nil && matches(m.err) {
			err = m.err
		}
		return done
	})
	p.open.Store(int32(len(p.messages)))
	return err
}

// unreported returns a failure that no wait has, other than the end of the job.
func (p *pending) unreported() error {
	return p.forget(func(err error) bool { return !errors.Is(err, errs.ErrClosed) && !errors.Is(err, context.Canceled) })
}

// Acknowledge implements core.Streams. It lets the sticky error end the messages under way, before
// it is cleared, and drops them. It returns a failure of theirs that has another cause.
func (st *state) Acknowledge() error {
	sticky := st.pe.Engine().Errors.Err()
	if sticky == nil {
		return nil
	}
	st.messages.awaitIdle()
	return st.pending.forget(func(err error) bool { return errors.Is(err, errs.ErrMismatch) && !errors.Is(err, sticky) })
}
