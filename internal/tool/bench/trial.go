package bench

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
)

// proxySleepDelay is how long a raw baseline waits for the proxies to stop polling and go to sleep.
const proxySleepDelay = 10 * time.Millisecond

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

// onPairs runs a trial on all pairs at once, and gives every PE the slowest leader's time.
func (m *member) onPairs(ctx context.Context, steps phases) (elapsed time.Duration, err error) {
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
		elapsed, err = steps.timed()
		if errors.Is(err, errKernel) {
			err = cmp.Or(m.pe.Quiet(ctx), err) // the PE knows the cause
		}
		if err != nil {
			return 0, err
		}
	}
	elapsed, err = m.slowest(ctx, elapsed)
	if err != nil {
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

// onAll runs a trial on all PEs, and gives each the slowest one's time.
func (c *collectiveRig) onAll(steps phases) (_ time.Duration, err error) {
	unpin, err := c.pin()
	if err != nil {
		return 0, err
	}
	defer release(&err, unpin)
	c.renew()
	// PEs wait for a slow one without polling, and then start together.
	if err := inSequence(steps.prepare, c.regroup, func() error { return c.barrier(c.ctx) }); err != nil {
		return 0, err
	}
	elapsed, err := steps.timed()
	if errors.Is(err, errKernel) {
		err = errors.Join(c.pe.Quiet(c.ctx), err) // the PE knows the cause
	}
	if err != nil {
		return 0, err
	}
	elapsed, err = c.longest(c.ctx, elapsed)
	if err != nil {
		return 0, err
	}
	return elapsed, inSequence(steps.check, c.regroup) // no figure counts until every PE has checked
}

// regroup waits for every PE, without polling and without waking a proxy.
func (c *collectiveRig) regroup() error {
	_, err := c.longest(c.ctx, 0)
	return err
}

// rawTrial makes a trial of a raw loop in C, which all pairs run at once while the proxies sleep.
// It sets *method to the loop's description of what it timed.
func (m *member) rawTrial(ctx context.Context, method *string, run func(count int) (rawfabric.Timing, error)) trial {
	return m.meter.asBaseline(func(count int) (elapsed time.Duration, err error) {
		unpin, err := m.pin()
		if err != nil {
			return 0, err
		}
		defer release(&err, unpin)
		time.Sleep(proxySleepDelay)
		var timing rawfabric.Timing
		if m.peer >= 0 {
			timing, err = run(count)
			if err != nil {
				return 0, err
			}
		}
		*method = "raw " + timing.Method
		if !strings.HasPrefix(m.row.Transport, "fabric:") {
			*method += " on fabric:" + m.raw.Config.Provider
		}
		return m.slowest(ctx, timing.Elapsed)
	})
}
