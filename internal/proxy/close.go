package proxy

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// closeTimeout is how long each stage of closing waits without getting anywhere.
const closeTimeout = 2 * time.Second

// noHeadway makes the limit of a Linger a fixed time.
func noHeadway() uint64 { return 0 }

// Shut ends every call and every kernel's wait, delivers what is queued, and takes leave of the
// peers. It returns any failure that no caller has been told of. Call it once, and then Free.
//
// mayLeave is nil, or holds the PE back so that its peers can finish delivering to it. Shut first calls
// mayLeave after its own delivery, and goes on serving the network until mayLeave returns true.
func (e *Engine) Shut(mayLeave func() bool) (err error) {
	e.Loop.Stop()
	e.Loop.Lock()
	defer e.Loop.Unlock()
	e.kernels.pollFault()
	e.Async.Stop(errs.ErrClosed)
	if e.RMA.Connected() && e.Async.Broken() == nil {
		e.RMA.AckResponses()
		err = e.deliverAll()
		if !e.RMA.AllMapped() {
			if mayLeave != nil {
				e.Loop.Linger(math.MaxInt64, mayLeave, noHeadway)
			}
			e.part()
		}
	}
	if e.Async.Unreported() {
		err = errors.Join(err, e.Async.Report())
	}
	e.Loop.MarkClosed()
	if e.Peers.keepalive != nil {
		e.Peers.keepalive.Stop()
	}
	err = errors.Join(err, e.RMA.Close())
	if control := e.Control(); control != nil {
		control.MarkClosed()
	}
	return errors.Join(e.Async.Broken(), err)
}

// deliverAll delivers everything that was issued before Shut.
func (e *Engine) deliverAll() error {
	admitted := e.Loop.Linger(closeTimeout, func() bool { return !e.commands.Host.Pending() }, e.RMA.Retired)
	if r := e.kernels.ring; r != nil {
		end := r.End()
		admitted = e.Loop.Linger(closeTimeout, func() bool { return r.Passed(end) }, func() uint64 { return r.Tail() + e.RMA.Retired() }) && admitted
		e.commands.Detach()
	}
	e.RMA.RequestAllAcks()
	// A response that is never acknowledged is no failure of this PE's operations.
	delivered := admitted && (e.Loop.Linger(closeTimeout, e.RMA.Idle, e.RMA.Retired) || e.RMA.Laggard() == nil)
	if delivered || e.Async.Broken() != nil { // Shut gives the cause of that
		return nil
	}
	return e.Diag.Explain(fmt.Errorf("close: %w: puts were not confirmed within %v", errs.ErrTimeout, closeTimeout), e.RMA.Laggard())
}

// part gives each peer a FIN with its final acknowledgements, so that it can tell which of its puts arrived.
func (e *Engine) part() {
	// A caller or a kernel may already have seen what a copy queue has yet to report.
	toHost, toDevice := &e.RMA.Copies.ToHost, &e.RMA.Copies.ToDevice
	hostJobs, deviceJobs := toHost.Given(), toDevice.Given()
	e.Loop.Linger(closeTimeout, func() bool { return toHost.Done() >= hostJobs && toDevice.Done() >= deviceJobs }, noHeadway)
	e.Loop.Linger(closeTimeout, func() bool {
		all := true
		for _, p := range e.RMA.Known() {
			all = (p.Rank == e.cfg.Rank || p.Part(e.clock.Now()+closeTimeout)) && all
		}
		return all
	}, noHeadway)
}

// Free releases the engine's memory. A copy queue that is stuck in the driver keeps it until it returns.
func (e *Engine) Free() error {
	err := e.Loop.Free()
	stopped, done := make(chan struct{}), make(chan error, 1)
	go func() {
		e.RMA.Copies.Stop()
		e.memoryMu.Lock()
		defer e.memoryMu.Unlock()
		close(stopped)
		done <- errors.Join(e.Segments.closeWindows(), e.cfg.Memory.Close())
	}()
	select {
	case <-stopped:
		return errors.Join(err, <-done)
	case <-time.After(closeTimeout):
		return errors.Join(err, e.Diag.Explain(fmt.Errorf("free GPU memory: %w", errs.ErrTimeout), nil))
	}
}
