// Package asyncerr holds a PE's asynchronous errors: those that arise where no call can return them.
package asyncerr

import (
	"cmp"
	"errors"

	"github.com/warprail/warprail/internal/errs"
)

// MaxJoined bounds how many errors are joined in the sticky one.
const MaxJoined = 8

// State is guarded by the proxy's mutex.
type State struct {
	// Raised is called after each new error: with one that sticks, or with nil for one that stops the PE.
	Raised func(err error)

	sticky     error
	count      int
	unreported bool
	stopped    error
	broken     error
}

// Sticky is the error that ends every wait until it is acknowledged, or nil.
func (s *State) Sticky() error { return s.sticky }

// Stopped is the error that ends every call for good, or nil.
func (s *State) Stopped() error { return s.stopped }

// Broken says how the fabric or the GPU has failed, if one has. Stopped is then set too.
func (s *State) Broken() error { return s.broken }

// Unreported reports whether an operation of this PE has failed, and no caller has been told.
func (s *State) Unreported() bool { return s.unreported }

// SetUnreported changes that.
func (s *State) SetUnreported(unreported bool) { s.unreported = unreported }

// Stick adds to the sticky error. failed says that an operation of this PE went wrong.
func (s *State) Stick(err error, failed bool) {
	s.count++
	if s.sticky == nil {
		s.sticky = err
	} else if s.count <= MaxJoined {
		s.sticky = errors.Join(s.sticky, err)
	}
	s.unreported = s.unreported || failed
	s.Raised(err)
}

// Stop ends every call with that cause.
func (s *State) Stop(cause error) {
	s.stopped = cause
	s.Raised(nil)
}

// Break is Stop after an error that nothing can be sent past.
func (s *State) Break(err error) {
	if s.broken == nil {
		s.broken = err
		s.Stop(cmp.Or(s.stopped, err))
	}
}

// Report returns the sticky error, or nil, for a caller that will be told of it.
func (s *State) Report() error {
	s.unreported = false
	return s.sticky
}

// ReportFatal is Report for a wait for this PE's own operations. It returns only a loss or a timeout,
// since a refused call leaves the other operations to finish.
func (s *State) ReportFatal() error {
	if s.sticky != nil && (errors.Is(s.sticky, errs.ErrPeerLost) || errors.Is(s.sticky, errs.ErrTimeout)) {
		return s.Report()
	}
	return nil
}

// Clear forgets the sticky error.
func (s *State) Clear() { s.sticky, s.count, s.unreported = nil, 0, false }
