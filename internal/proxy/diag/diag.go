// Package diag words what has gone wrong in a PE's proxy: timeouts, kernels' faults and stall reports.
// It reads the proxy's state, and changes none of it.
package diag

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/asyncerr"
	"github.com/warprail/warprail/internal/proxy/cmdq"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// Reporter looks at one PE. Unless a method says otherwise, its caller holds the proxy's mutex.
type Reporter struct {
	Rank                 int
	Timeout, PeerTimeout time.Duration
	Clock                idle.Clock
	Loop                 *progress.Loop
	RMA                  *rma.Layer
	Memory               *device.Memory
	Commands             *cmdq.Queue
	Errors               *asyncerr.State
	Closed               func() []int // the ranks that have closed, in that order
}

// WaitError words the end of a wait for p, which may be nil.
func (r *Reporter) WaitError(err error, what string, p *rma.Peer) error {
	switch {
	case err == progress.ErrOverdue: //nolint:errorlint // never wrapped
		return r.TimedOut(what, p)
	case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errs.ErrTimeout):
		return r.Explain(fmt.Errorf("%s: %w: %w", what, errs.ErrTimeout, err), p)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// TimedOut words a wait that has lasted the PE's timeout, for p if that is known.
func (r *Reporter) TimedOut(what string, p *rma.Peer) error {
	return r.Explain(fmt.Errorf("%s: %w after %v", what, errs.ErrTimeout, r.Timeout), p)
}

// Explain adds to a timeout the peer, unless that is nil, and the cause if one can be seen. With no peer
// it needs no mutex.
func (r *Reporter) Explain(err error, p *rma.Peer) error {
	if stalled := r.RMA.Copies.Stalled(); stalled > 0 {
		err = fmt.Errorf("%w; a GPU copy was blocked for %v: %s", err, stalled.Round(time.Millisecond), device.StallAdvice)
	} else if p != nil && p.Load(wire.Device).Pending {
		err = fmt.Errorf("%w; the peer has not confirmed a copy to its GPU: %s", err, device.StallAdvice)
	}
	err = rlimit.Diagnose(err)
	if p != nil {
		return &errs.PeerError{Rank: p.Rank, Err: err}
	}
	return err
}

// closedError words a wait that has ended because the PE with that rank has closed.
func closedError(what string, rank int) error {
	return fmt.Errorf("%s: %w", what, &errs.PeerError{Rank: rank, Err: rma.ErrPeerClosed})
}

// Isolated words a wait that has ended because no other PE is left. It names the first PEs to close.
func (r *Reporter) Isolated(what string) error {
	closed := r.Closed()
	var each []error
	for _, rank := range closed[:min(len(closed), asyncerr.MaxJoined)] {
		each = append(each, &errs.PeerError{Rank: rank, Err: rma.ErrPeerClosed})
	}
	return fmt.Errorf("%s: no other PE is left: %w", what, errors.Join(each...))
}
