package proxy

import (
	"errors"

	"github.com/warprail/warprail/internal/errs"
)

// A loss in the middle of a collective call can leave some survivors having completed it, and others
// not. Those ask around. A PE that answers that it has not completed the call never will, so they all
// come to the same end.
type verdicts struct {
	last    Outcome // of the last call that was completed
	doomed  uint64  // a call that may not be
	culprit int
}

// Verdict returns the outcome of a call, if this PE has completed it. If not, the call fails here
// too, because of the loss of culprit.
func (e *Engine) Verdict(call uint64, culprit int) (o Outcome, completed bool) {
	e.lock()
	defer e.mu.Unlock()
	if v := &e.verdicts; v.last.Call != call {
		v.doomed, v.culprit = call, culprit
		e.unpark()
		return o, false
	}
	return e.verdicts.last, true
}

// Adopt takes another PE's outcome for a call that was interrupted here.
func (e *Engine) Adopt(o Outcome) {
	e.lock()
	defer e.mu.Unlock()
	e.verdicts.last = o
}

func (v *verdicts) forbid(call uint64) error {
	if v.doomed != call {
		return nil
	}
	return &errs.PeerError{Rank: v.culprit, Err: lost(errors.New("another PE lost it during this call"))}
}
