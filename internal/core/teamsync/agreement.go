package teamsync

import (
	"errors"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// agreement makes the survivors agree on how a round of the world ended. A loss in the middle of one can
// leave some having completed it, and others not. Those ask every PE. One that answers that it has not
// completed the round never will, so they all come to the same end.
type agreement struct {
	last    Outcome // of the last round that was completed
	barred  uint64  // a round that may not be
	culprit int     // the PE whose loss has barred it
}

// Completed returns the outcome of a round, if this PE has completed it. If not, the round fails here too,
// because of the loss of culprit.
func (t *Table) Completed(round uint64, culprit int) (o Outcome, completed bool) {
	t.lock()
	defer t.unlock()
	a := &t.agreement
	if a.last.Round == round {
		return a.last, true
	}
	a.barred, a.culprit = round, culprit
	t.engine.Loop.Unpark()
	return o, false
}

// Adopt takes another PE's outcome for a round that was interrupted here.
func (t *Table) Adopt(o Outcome) {
	t.lock()
	defer t.unlock()
	t.agreement.last = o
}

// forbids returns an error if a round may not be completed.
func (a *agreement) forbids(round uint64) error {
	if a.barred != round {
		return nil
	}
	return &errs.PeerError{Rank: a.culprit, Err: rma.Lost(errors.New("another PE lost it during this call"))}
}
