package proxy

import (
	"errors"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// Errors is a PE's asynchronous errors, as its callers, kernels and streams see them.
type Errors struct {
	e            *Engine
	blamed       map[int]bool // the peers whose going the sticky error has
	acknowledged map[int]bool // those whose going the user has acknowledged
}

// raised tells kernels and parked callers of a new error. sticky is nil if it stops the PE.
func (s *Errors) raised(sticky error) {
	e := s.e
	if sticky != nil {
		logs.For(e.cfg.Logger, logs.Failure).Info("error sticks to the PE", "error", sticky)
	}
	e.Shared.HasError.Store(true)
	e.Loop.Unpark()
	if e.kernels.ring != nil {
		e.kernels.ring.SetError(s.kernelStatus())
	}
}

func (s *Errors) kernelStatus() ring.Status {
	switch state := s.e.Async; {
	case state.Broken() != nil:
		return ring.Failed
	case state.Stopped() != nil:
		return ring.Closed
	case errors.Is(state.Sticky(), errs.ErrPeerLost):
		return ring.PeerLost
	case errors.Is(state.Sticky(), errs.ErrTimeout):
		return ring.Timeout
	}
	return ring.OutOfRange // or another refused call
}

// blame adds a peer's going to the sticky error, once. failed says that an operation has failed with it.
func (s *Errors) blame(p *rma.Peer, failed bool) {
	if failed {
		s.e.Async.SetUnreported(true)
	}
	if !s.blamed[p.Rank] {
		s.blamed[p.Rank] = true
		s.e.Async.Stick(p.Err(), failed)
	}
}

// Err returns the error that sticks to the PE or has stopped it, or nil.
func (s *Errors) Err() error {
	e := s.e
	if !e.Shared.HasError.Load() {
		return nil
	}
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	return e.Async.Sticky()
}

// StreamErr is Err for a stream's work, which may follow a kernel whose error the proxy has yet to see.
// It must return before Free is called.
func (s *Errors) StreamErr() error {
	e := s.e
	if r := e.kernels.ring; r != nil && !e.Shared.HasError.Load() && r.Halted() && e.Loop.Enter() == nil {
		e.kernels.pollFault()
		e.Loop.Unlock()
	}
	return s.Err()
}

// Fail makes an error stick to the PE, unless it comes from one that does. It is for work that has no
// caller to return an error to.
func (s *Errors) Fail(err error) {
	e := s.e
	if e.Loop.Enter() != nil {
		return
	}
	defer e.Loop.Unlock()
	if sticky := e.Async.Sticky(); sticky != nil && errors.Is(err, sticky) {
		e.Async.SetUnreported(true)
		return
	}
	e.Async.Stick(err, true)
}

// Interrupt ends every call and every kernel's wait with cause, for good.
func (s *Errors) Interrupt(cause error) {
	if s.e.Loop.Enter() == nil {
		defer s.e.Loop.Unlock()
		s.e.Async.Stop(cause)
	}
}

// Acknowledge returns the sticky error, and clears it. Collective calls go on without the PEs that are gone.
func (s *Errors) Acknowledge() error {
	e := s.e
	resumeErr := e.kernels.resume()
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	var gone []*rma.Peer
	for _, p := range e.RMA.Known() {
		if p.Err() != nil && !s.acknowledged[p.Rank] {
			s.acknowledged[p.Rank] = true
			gone = append(gone, p)
		}
	}
	e.teams.Acknowledged()
	sticky := s.clear()
	e.Loop.Unlock()
	if err := errors.Join(resumeErr, e.kernels.forget(gone)); err != nil {
		return errors.Join(sticky, err)
	}
	return sticky
}

// clear returns the sticky error and forgets it, with the errors of the commands that are still queued.
func (s *Errors) clear() error {
	e, r := s.e, s.e.kernels.ring
	e.kernels.pollFault()
	e.commands.DrainHost()
	if e.Async.Sticky() == nil {
		return nil
	}
	if r != nil {
		for end := r.End(); !r.Passed(end) && e.commands.Drain(); {
			stepper{e}.advanceQuiets()
		}
	}
	sticky := e.Async.Sticky()
	e.Async.Clear()
	e.commands.Resume()
	e.kernels.faulted = false
	clear(s.blamed)
	e.Shared.HasError.Store(false)
	if r != nil {
		r.Acknowledge()
	}
	return sticky
}
