// Package errs holds the errors that every layer shares. The public packages re-export them.
package errs

import (
	"context"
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

// Timeout makes an error that comes of a context's deadline an ErrTimeout too. It leaves any other as it is.
func Timeout(err error) error {
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ErrTimeout) {
		return fmt.Errorf("%w: %w", ErrTimeout, err)
	}
	return err
}

// PeerError names the PE that an error concerns.
type PeerError struct {
	Rank int   // the peer's rank in the job
	Err  error // the cause
}

// Error gives the rank and the cause.
func (e *PeerError) Error() string { return fmt.Sprintf("PE %d: %v", e.Rank, e.Err) }

// Unwrap returns the cause.
func (e *PeerError) Unwrap() error { return e.Err }

// PeerLost returns the error for a peer that has gone: a PeerError that matches ErrPeerLost.
func PeerLost(rank int, why string) error {
	return &PeerError{Rank: rank, Err: fmt.Errorf("%w: %s", ErrPeerLost, why)}
}
