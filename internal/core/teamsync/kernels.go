package teamsync

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// This file has what a team's sync state does for the calls that kernels make, which run no round here.

// Kernels is the GPU's side of a team. Its methods are called under the proxy's mutex, and do not block.
type Kernels interface {
	// Rounds is a word that is to follow the number of the last finished round.
	Rounds() *uint64
	// Summoned reports whether other members are making the present call with kernels.
	Summoned(finished uint64) bool
	// MarkAbsent says that the PE with that rank begins no more calls.
	MarkAbsent(rank int)
	// SpareAddress is the heap address of a word that nobody reads.
	SpareAddress() uint64
	// HasOneStep reports whether a kernel waits for every member itself, and so finds any that is absent.
	HasOneStep() bool
}

// ErrSummoned ends a round from which this member has withdrawn, since it is to make the call with a kernel. The
// round counts as never begun.
var ErrSummoned = errors.New("other members make this call on their GPUs")

// Attach gives the team its GPU's side, before its first round.
func (t *Team) Attach(k Kernels) {
	t.table.lock()
	defer t.table.unlock()
	t.kernels, t.State.Mirror = k, k.Rounds()
	t.mirror()
	if t.absent != none {
		k.MarkAbsent(t.absent)
	}
}

// mirror tells kernels the number of the last finished round.
func (t *Team) mirror() {
	if t.State.Mirror != nil {
		atomic.StoreUint64(t.State.Mirror, t.State.Finished.Load())
	}
}

// summoned reports whether this member is to withdraw from its round. The survivors' world has no kernels.
func (t *Team) summoned() bool {
	return t.inRound && t.kernels != nil && t.group == 0 && t.kernels.Summoned(t.State.Finished.Load())
}

// withdraw takes back this member's sync messages of a round that nobody can complete. It returns ErrSummoned
// once no member can see them, so that the next round can have the same number.
func (t *Team) withdraw(ctx context.Context, r *Round) error {
	e := t.engine
	if control := e.Control(); control != nil {
		control.Withdraw(t.slot, int(t.State.Side))
	}
	for _, receipt := range t.sentTo {
		p := receipt.Peer
		// Empty data for an earlier round empties the mailbox. The put behind it is one that a quiet waits for.
		replacement := rma.Sync{Box: boxOf(t.slot, t.State.Side), Round: r.Round - 2}
		err := t.await(ctx, r.Name, p, func() (bool, error) {
			if p.Err() == nil {
				replacement.Queue(p)
			}
			return replacement.Queued() && p.Err() == nil && p.AdmitValue(t.kernels.SpareAddress(), 0, 8), p.Err()
		})
		if err != nil {
			return err
		}
	}
	if len(t.sentTo) > 0 {
		if err := e.DeliverLocked(ctx, r.Name); err != nil {
			return err
		}
	}
	r.Begun = false
	return ErrSummoned
}

// Ready says why a call cannot begin, as Sync would, or returns nil.
func (t *Team) Ready(ctx context.Context, r *Round) error {
	t.fragile = false
	if !t.State.SlowPath.Load() && !t.engine.Shared.HasError.Load() {
		return nil
	}
	return t.prepare(ctx, r)
}

// AwaitKernel drives progress until done gives true or an error. The kernel itself
// gives up on a member that has not begun the call, if it waits for that member directly. Any other absence, and a
// member that is lost midway, end the wait here.
func (t *Team) AwaitKernel(ctx context.Context, name string, done func() (bool, error)) error {
	// A member may exit as soon as its own call has returned, which is shortly before this one's does.
	const lastSteps, lastStepsOfALargeTeam = 500 * time.Millisecond, 2 * time.Second
	e := t.engine
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	var lostAt, absentAt time.Duration
	check := func() (bool, error) {
		if ok, err := done(); ok || err != nil {
			return ok, err
		}
		if errors.Is(e.Async.Sticky(), errs.ErrTimeout) {
			return false, e.Async.ReportFatal()
		}
		if p := t.lostMember(); p != nil && lostAt == 0 {
			lostAt = idle.Now()
		} else if p != nil && idle.Now()-lostAt > lastSteps {
			return false, p.Err()
		}
		switch {
		case t.absent == none || t.kernels.HasOneStep():
		case absentAt == 0:
			absentAt = idle.Now()
		case idle.Now()-absentAt > lastStepsOfALargeTeam:
			return false, t.table.absence(t.absent)
		}
		return false, nil
	}
	if err := e.Loop.AwaitCollective(ctx, false, name, progress.NoPeer, check); err != nil {
		return e.Diag.WaitError(err, name, nil)
	}
	return nil
}

// lostMember returns a member that is gone without having closed, or nil.
func (t *Team) lostMember() *rma.Peer {
	if t.absent == none {
		return nil
	}
	for _, rank := range t.members {
		if p := t.engine.RMA.Find(rank); p != nil && p.Err() != nil && !errors.Is(p.Err(), rma.ErrPeerClosed) {
			return p
		}
	}
	return nil
}

// Deliver returns once what this PE's finished kernels have sent has arrived, or its receiver is gone. Unlike a
// quiet, it reports no asynchronous error.
func (t *Team) Deliver(ctx context.Context, name string) error {
	e := t.engine
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	return e.DeliverLocked(ctx, name)
}
