// Package errs holds the errors that every layer shares. The public packages re-export them.
package errs

import (
	"errors"
	"fmt"
)

// Sentinels for errors.Is. They are always wrapped with a reason.
var (
	ErrPeerLost     = errors.New("peer lost")
	ErrTimeout      = errors.New("timed out")
	ErrOutOfRange   = errors.New("out of range")
	ErrMismatch     = errors.New("PEs disagree")
	ErrNotSupported = errors.New("not supported")
	ErrClosed       = errors.New("closed")
)

// PeerError names the PE that an error concerns.
type PeerError struct {
	Rank int   // the peer's rank in the job
	Err  error // the cause
}

// Error gives the rank and the cause.
func (e *PeerError) Error() string { return fmt.Sprintf("PE %d: %v", e.Rank, e.Err) }

// Unwrap returns the cause.
func (e *PeerError) Unwrap() error { return e.Err }
