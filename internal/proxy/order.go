package proxy

import (
	"context"
	"sync/atomic"

	"github.com/warprail/warprail/internal/proxy/cmdq"
	"github.com/warprail/warprail/internal/proxy/progress"
)

// SetHostQueue gives the engine a host queue, which must last until the engine is shut.
func (e *Engine) SetHostQueue(queue cmdq.HostQueue) {
	e.Loop.Lock()
	defer e.Loop.Unlock()
	e.commands.Host = queue
	e.noteIssued()
}

// Push starts sending what is in the host queue, and waits while there is no room for that.
func (e *Engine) Push() error {
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	if err := e.followHostQueue(context.Background(), "put"); err != nil {
		return err
	}
	stepper{e}.Step()
	return nil
}

// followHostQueue is admitHostQueue for a call of that name, which must not overtake a signal or an atomic there.
func (e *Engine) followHostQueue(ctx context.Context, name string) error {
	if err := e.admitHostQueue(ctx, name); err != nil {
		return e.Diag.WaitError(err, name, e.RMA.Laggard())
	}
	return nil
}

// awaitOwn waits for this PE's own operations, until done or until a loss or a timeout sticks.
func (e *Engine) awaitOwn(ctx context.Context, name string, done func() bool) error {
	return e.Loop.Await(ctx, name, progress.NoPeer, func() (bool, error) {
		if done() {
			return true, nil
		}
		return false, e.Async.ReportFatal()
	})
}

// admitHostQueue admits the stores that are in the host queue now.
func (e *Engine) admitHostQueue(ctx context.Context, name string) error {
	queue := &e.commands.Host
	if !queue.Pending() {
		return nil
	}
	end := queue.End()
	return e.awaitOwn(ctx, name, func() bool {
		e.commands.DrainHost()
		return queue.Passed(end)
	})
}

// admitQueued admits the commands that are in the host queue and in the ring now.
func (e *Engine) admitQueued(ctx context.Context, name string) error {
	r := e.kernels.ring
	if err := e.admitHostQueue(ctx, name); err != nil || r == nil {
		return err
	}
	end := r.End()
	return e.awaitOwn(ctx, name, func() bool { return r.Passed(end) })
}

// Fence orders, for each peer, earlier puts and signals ahead of later ones. It waits for those
// to mapped PEs, which a store could overtake.
func (e *Engine) Fence() error {
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	ctx := context.Background()
	err := e.admitQueued(ctx, "fence")
	e.RMA.Fence()
	if err == nil && e.commands.Dropping() {
		err = e.Async.Report()
	}
	if err != nil {
		return e.Diag.WaitError(err, "fence", e.RMA.Laggard())
	}
	for i := 0; i < len(e.RMA.Known()) && e.Shared.Proxied.Load() != 0; i++ {
		p := e.RMA.Known()[i]
		if p.Mapped == nil {
			continue
		}
		mark := p.Mark()
		p.RequestAcks()
		if err := e.Loop.Await(ctx, "fence", p.Rank, func() (bool, error) { return p.Reached(&mark), nil }); err != nil {
			return e.Diag.WaitError(err, "fence", p)
		}
	}
	return nil
}

// QuietIsFree reports whether a quiet would have nothing to do or to report.
func (e *Engine) QuietIsFree() bool { return e.Proxyless() && !e.Shared.HasError.Load() }

// issued tells whether host callers have issued anything since the last quiet.
type issued struct {
	count   uint64      // under the mutex
	settled atomic.Bool // a quiet has completed them all, and the PE has no other source of operations
}

// noteIssued must be called under the mutex whenever an operation is admitted for a host caller.
func (e *Engine) noteIssued() {
	e.issued.count++
	if e.issued.settled.Load() {
		e.issued.settled.Store(false)
	}
}

// Settled reports whether a fence or a quiet would have nothing to do or to report, though the PE may have a network.
func (e *Engine) Settled() bool {
	return (e.issued.settled.Load() || e.Proxyless()) && !e.Shared.HasError.Load()
}

// Quiet waits until every earlier operation has been applied, and reports the sticky error.
func (e *Engine) Quiet(ctx context.Context) error {
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	before := e.issued.count
	err := e.QuietLocked(ctx, "quiet")
	if err == nil && e.issued.count == before && e.cfg.Heaps.Device.Size == 0 && e.commands.Host.Head == nil {
		e.issued.settled.Store(true)
	}
	return err
}

// QuietLocked is Quiet as a part of a call of that name, which has entered the loop.
func (e *Engine) QuietLocked(ctx context.Context, name string) error {
	e.Loop.EndBurst()
	err := e.admitQueued(ctx, name)
	if err == nil {
		epoch := e.RMA.Quiets.Begin()
		stepper{e}.advanceQuiets()
		err = e.awaitOwn(ctx, name, func() bool { return e.RMA.Quiets.Done(epoch) && e.cfg.Memory.Settled() })
	}
	if err == nil {
		e.kernels.pollFault()
		err = e.Async.Report()
	}
	if err != nil {
		return e.Diag.WaitError(err, name, e.RMA.Laggard())
	}
	return nil
}

// DeliverLocked waits as QuietLocked does, and leaves any asynchronous error to a later call.
func (e *Engine) DeliverLocked(ctx context.Context, name string) error {
	e.Loop.EndBurst()
	err := e.admitQueued(ctx, name)
	if err == nil {
		epoch := e.RMA.Quiets.Begin()
		stepper{e}.advanceQuiets()
		err = e.Loop.Await(ctx, name, progress.NoPeer, func() (bool, error) { return e.RMA.Quiets.Done(epoch), nil })
	}
	if err != nil {
		return e.Diag.WaitError(err, name, e.RMA.Laggard())
	}
	return nil
}
