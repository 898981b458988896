package team

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/errs"
)

// This file runs sync rounds. A sync round is a barrier in which the members also compare their call
// signatures, and may combine a short payload. Every function here needs the team's turn.

// beginRound readies t.round, and keeps the heaps mapped. Unless it fails, the caller must call endRound.
func (t *Team) beginRound(name string, mine Signature) error {
	r := &t.round
	r.Name, r.Call, r.Begun = name, mine, false
	r.Survivors, r.Quiet = mine.spansSurvivors(), mine.includesQuiet()
	if t.closed.Load() {
		return fmt.Errorf("%s: %w: the team has been closed", name, errs.ErrClosed)
	}
	if !t.set.Heaps.Enter() {
		return errs.ErrClosed
	}
	if err := t.brokenByStream(); err != nil {
		t.state.Skip(err)
	}
	race.Release()
	return nil
}

func (t *Team) endRound() {
	race.Acquire()
	t.breakForKernels()
	t.set.Heaps.Leave()
}

// runRound runs one sync round, and leaves it to the caller to look for a mismatch. merge combines the
// members' payloads, and the result replaces payload.
func (t *Team) runRound(ctx context.Context, name string, mine Signature, payload []byte, merge func(dst, a, b []byte)) error {
	if err := t.beginRound(name, mine); err != nil {
		return err
	}
	t.round.Payload, t.round.Merge = payload, merge
	var err error
	if t.round.Quiet {
		err = t.set.FinishMessages(ctx)
	}
	if err == nil {
		err = t.state.Sync(ctx, &t.round)
	}
	if errors.Is(err, teamsync.ErrSummoned) {
		t.round.Quiet = false
		err = t.runKernels(ctx)
		t.round.Low.Call, t.round.High.Call = mine, mine // the kernels have compared the calls
	}
	t.endRound()
	return err
}

// agree is a sync round that fails on every member unless all have made the same call.
func (t *Team) agree(ctx context.Context, name string, mine Signature, payload []byte, merge func(dst, a, b []byte)) error {
	if err := t.runRound(ctx, name, mine, payload, merge); err != nil {
		return err
	}
	return t.mismatch()
}

// refuse fails a call with bad arguments, and tells the members that are waiting.
func (t *Team) refuse(ctx context.Context, name string, mine Signature, why error) error {
	mine[0] |= callRefused
	return errors.Join(fmt.Errorf("%s: %w", name, why), t.agree(ctx, name, mine, nil, nil))
}

// mismatch returns an error that names a member whose signature differed in the last sync round, or nil.
func (t *Team) mismatch() error {
	r := &t.round
	mine, other := Signature(r.Call), &r.Low
	if mine.matches(other.Call) {
		other = &r.High
	}
	if mine.matches(other.Call) {
		return nil
	}
	return fmt.Errorf("%s: %w", r.Name, &errs.PeerError{
		Rank: int(other.Rank),
		Err:  fmt.Errorf("%w: it %v, while PE %d %v", errs.ErrMismatch, Signature(other.Call), t.set.Heaps.Rank, mine),
	})
}

// BeginWorldCall takes the world's turn for an allocation or a free. Unless it fails, the caller must
// call EndWorldCall.
func (s *Set) BeginWorldCall(ctx context.Context) error { return s.world.takeTurn(ctx) }

// EndWorldCall ends what BeginWorldCall began.
func (s *Set) EndWorldCall() { s.world.turns.end() }

// Agreement is the result of Agree.
type Agreement struct {
	Entered         bool   // this PE entered the round, so others may have completed it even if it failed here
	Survivors       uint64 // tells the PEs that took part from any other set of them; 0 for the whole job
	Lowest, Highest uint64 // of the last words of their signatures
}

// Agree is a sync round of the PEs that have not been lost. It fails unless all have made the same call,
// and ends alike on all: if a loss interrupts it here, but another PE has completed it, it succeeds.
// The caller must have the world's turn.
func (s *Set) Agree(ctx context.Context, name string, mine Signature) (Agreement, error) {
	t := s.world
	err := t.runRound(ctx, name, mine, nil, nil)
	if lost, ok := errors.AsType[*errs.PeerError](err); ok && t.round.Begun && errors.Is(err, errs.ErrPeerLost) {
		if theirs, completed := s.AskOutcome(ctx, t.round.Round, lost.Rank); completed {
			t.round.Outcome, err = theirs, nil
		}
	}
	if err == nil {
		err = t.mismatch()
	}
	r := &t.round
	return Agreement{Entered: r.Begun, Survivors: r.Group, Lowest: r.Low.Call[3], Highest: r.High.Call[3]}, err
}

// Merge replaces table by the bitwise or of the tables of the PEs that have not been lost, in as many sync
// rounds as that takes. All give the same signature and length. The caller must have the world's turn.
func (s *Set) Merge(ctx context.Context, name string, mine Signature, table []byte) error {
	payload := make([]byte, s.Syncs.MaxPayload())
	for part := range slices.Chunk(table, len(payload)) {
		words := payload[:(len(part)+7)&^7]
		clear(words[copy(words, part):])
		if err := s.world.agree(ctx, name, mine, words, mergeByOr); err != nil {
			return err
		}
		copy(part, words)
	}
	return nil
}

func mergeByOr(dst, a, b []byte) {
	for i := range dst {
		dst[i] = a[i] | b[i]
	}
}
