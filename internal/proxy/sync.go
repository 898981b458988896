package proxy

import (
	"context"
	"errors"

	"github.com/warprail/warprail/internal/errs"
)

// catchUp admits what callers have written to the outbox so far, and kernels to the ring.
func (e *Engine) catchUp(ctx context.Context, name string) error {
	if err := e.emptyOutbox(ctx, name); err != nil {
		return err
	}
	r := e.kernels.ring
	if r == nil {
		return nil
	}
	end := r.End()
	return e.await(ctx, name, nil, func() (bool, error) {
		if r.Passed(end) {
			return true, nil
		}
		return e.hopeless()
	})
}

// hopeless ends a wait for this PE's own operations. A refused call leaves the others to finish.
func (e *Engine) hopeless() (bool, error) {
	if err := e.failures.sticky; err != nil && (errors.Is(err, errs.ErrPeerLost) || errors.Is(err, errs.ErrTimeout)) {
		return e.interrupted()
	}
	return false, nil
}

// Fence orders, for each peer, earlier puts and signals ahead of later ones. It waits for those
// to mapped PEs, which a store could overtake.
func (e *Engine) Fence() error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	err := e.catchUp(context.Background(), "fence")
	if e.fences++; err == nil && e.kernels.dropping {
		err = e.report()
	}
	if err != nil {
		return e.waitError(err, "fence", e.laggard())
	}
	return e.finishDetours()
}

// Quiet waits until every earlier operation has been applied, and reports the sticky error.
func (e *Engine) Quiet(ctx context.Context) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	if err := e.quiet(ctx, "quiet"); err != nil {
		return e.waitError(err, "quiet", e.laggard())
	}
	return nil
}

func (e *Engine) quiet(ctx context.Context, name string) error {
	e.burst = 0
	if err := e.catchUp(ctx, name); err != nil {
		return err
	}
	q := &e.quiets
	q.wanted = true
	generation := q.open
	e.settle()
	err := e.await(ctx, name, nil, func() (bool, error) {
		if q.done > generation {
			return true, nil
		}
		return e.hopeless()
	})
	if err == nil {
		e.noticeFault()
		_, err = e.interrupted()
	}
	return err
}
