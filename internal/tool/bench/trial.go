package bench

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
)

// settleTime is longer than an idle proxy keeps polling.
const settleTime = 10 * time.Millisecond

// sendSeed is the seed of what this PE sends, and peerSeed that of what it should receive.
func (m *member) sendSeed() uint64 { return m.seed(m.group.Rank()) + m.skew }
func (m *member) peerSeed() uint64 { return m.seed(m.peer) }

// phases are one PE's steps in a trial.
type phases struct {
	prepare func() error
	timed   func() (time.Duration, error)
	check   func() error
}

// leading is the timed step of a trial in which only the leader acts.
func (m *member) leading(count int, act trial) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		if m.follows {
			return 0, nil
		}
		return act(count)
	}
}

// together runs a trial on all pairs at once, and gives every PE the slowest leader's time.
func (m *member) together(ctx context.Context, steps phases) (elapsed time.Duration, err error) {
	unpin, err := m.pin()
	if err != nil {
		return 0, err
	}
	defer release(&err, unpin)
	m.renew()
	paired := m.peer >= 0
	if paired {
		if err := steps.prepare(); err != nil {
			return 0, err
		}
	}
	if err := m.barrier(ctx); err != nil {
		return 0, err
	}
	if paired {
		if elapsed, err = steps.timed(); errors.Is(err, errKernel) {
			err = cmp.Or(m.pe.Quiet(ctx), err) // the PE knows the cause
		}
		if err != nil {
			return 0, err
		}
	}
	if elapsed, err = m.slowest(ctx, elapsed); err != nil {
		return 0, err
	}
	if paired {
		if err := steps.check(); err != nil {
			return 0, err
		}
	}
	_, err = m.slowest(ctx, 0) // no figure counts until every PE has checked
	return elapsed, err
}

// baseline makes a trial of a raw loop in C, which all pairs run at once while the proxies sleep.
// It stores what the loop says that it timed in method.
func (m *member) baseline(ctx context.Context, method *string, run func(count int) (rawfabric.Timing, error)) trial {
	return m.meter.aside(func(count int) (elapsed time.Duration, err error) {
		unpin, err := m.pin()
		if err != nil {
			return 0, err
		}
		defer release(&err, unpin)
		time.Sleep(settleTime)
		var timing rawfabric.Timing
		if m.peer >= 0 {
			if timing, err = run(count); err != nil {
				return 0, err
			}
		}
		if *method = "raw " + timing.Method; !strings.HasPrefix(m.row.Transport, "fabric:") {
			*method += " on fabric:" + m.raw.Config.Provider
		}
		return m.slowest(ctx, timing.Elapsed)
	})
}
