package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/warprail/warprail/internal/errs"
)

// lost is the error for a peer that has gone.
func lost(rank int, why string) error {
	return &errs.PeerError{Rank: rank, Err: fmt.Errorf("%w: %s", errs.ErrPeerLost, why)}
}

// late is the error for a deadline that passed in a wait for rank, and perhaps for others.
func late(rank int, why string) error {
	return &errs.PeerError{Rank: rank, Err: deadlineError(why)}
}

// deadlineError matches both ErrTimeout and the context's own error.
type deadlineError string

func (e deadlineError) Error() string { return errs.ErrTimeout.Error() + ": " + string(e) }
func (deadlineError) Unwrap() []error { return []error{errs.ErrTimeout, context.DeadlineExceeded} }

func expired(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(context.Cause(ctx), context.DeadlineExceeded)
}

// whyEnded explains the end of a connection whose peer had not said that it was leaving.
func whyEnded(err error) string {
	if errors.Is(err, io.EOF) {
		return "its process ended or closed its connection"
	}
	return "its connection broke: " + err.Error()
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
