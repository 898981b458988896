package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
)

// Why a rendezvous was aborted.
const (
	abortTimeout = iota
	abortLost
	abortMismatch
)

// abortFrame tells a rank that the rendezvous has failed. rank is the one that caused it.
func abortFrame(cause uint64, rank int, reason string) []byte {
	return protocol.Frame(protocol.KindAbort, []uint64{cause, uint64(rank)}, []byte(reason))
}

// abortError turns the fields of an abortFrame into an error, which is thus the same on every rank.
func abortError(cause uint64, rank int, reason string) error {
	switch cause {
	case abortTimeout:
		return timedOut(rank, reason)
	case abortLost:
		return errs.PeerLost(rank, reason)
	}
	return &errs.PeerError{Rank: rank, Err: fmt.Errorf("%w: %s", errs.ErrMismatch, reason)}
}

// timedOut is the error for a deadline that passed in a wait for rank, and perhaps for others.
func timedOut(rank int, why string) error {
	return &errs.PeerError{Rank: rank, Err: deadlineError(why)}
}

// deadlineError matches both ErrTimeout and the context's own error.
type deadlineError string

func (e deadlineError) Error() string { return errs.ErrTimeout.Error() + ": " + string(e) }
func (deadlineError) Unwrap() []error { return []error{errs.ErrTimeout, context.DeadlineExceeded} }

func deadlinePassed(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(context.Cause(ctx), context.DeadlineExceeded)
}

// neverCame names ascending ranks briefly, as in "ranks 1, 4-7 never came".
func neverCame(ranks []uint64) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d never came", ranks[0])
	}
	const maxRuns = 32
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[n-1]+1 {
			n++
		}
		run := fmt.Sprint(ranks[0])
		if n > 1 {
			run += fmt.Sprintf("-%d", ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ", ")
	if len(ranks) > 0 {
		text += fmt.Sprintf(" and %d more", len(ranks))
	}
	return text + " never came"
}
