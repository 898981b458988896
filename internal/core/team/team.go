// Package team has a PE's teams: their creation and end, the sync rounds in which their members check
// that they make the same call, and the running of collective calls. Package collective moves the data.
package team

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/teamgpu"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/errs"
)

// Team is one member's side of an ordered set of PEs that make collective calls together. shmem.Team
// documents the calls. A nil Team is what a split gives a PE that it leaves out.
type Team struct {
	set    *Set
	slot   int    // the same on all members, and unique among a member's live teams
	serial uint64 // the same on all members, and never repeated for the slot
	ranks  []int  // the members' ranks in the job
	rank   int
	state  *teamsync.Team // the sync state
	gpu    *teamgpu.Team  // nil without a GPU
	closed atomic.Bool

	turns   turns          // held during a call; it guards the fields below
	round   teamsync.Round // the present or latest sync round
	runner  *collective.Runner
	call    collective.Call // the present call, if it moves data and has good arguments
	hasCall bool
	// forStream says that a stream waits for the present call, so that the calls which it has queued come later.
	forStream bool
}

// ErrNil is the error of a call on a nil team.
var ErrNil = fmt.Errorf("%w: the team is nil, as it is for a PE that a split leaves out", errs.ErrOutOfRange)

// Set returns the teams of the PE that t belongs to.
func (t *Team) Set() *Set { return t.set }

// Rank is this PE's number in the team.
func (t *Team) Rank() int { return t.rank }

// Size is the number of members.
func (t *Team) Size() int { return len(t.ranks) }

// Ranks returns the members' ranks in the job. The caller must not change them.
func (t *Team) Ranks() []int { return t.ranks }

// Slot is the index of the team among the live teams of each member.
func (t *Team) Slot() int { return t.slot }

// SyncState lets the C library run the sync rounds of mapped members itself.
func (t *Team) SyncState() *teamsync.Team { return t.state }

// Translate returns the rank in the team to of the member that has that rank in t, or -1.
func (t *Team) Translate(rank int, to *Team) int {
	switch {
	case t == nil || to == nil || uint(rank) >= uint(len(t.ranks)):
		return -1
	case to.slot == worldSlot:
		return t.ranks[rank]
	}
	return slices.Index(to.ranks, t.ranks[rank])
}

// Barrier completes this PE's operations, and returns once every member has done so.
func (t *Team) Barrier(ctx context.Context) error {
	return t.syncInTurn(ctx, "barrier", BarrierSignature)
}

// Sync returns once every member has called it.
func (t *Team) Sync(ctx context.Context) error { return t.syncInTurn(ctx, "sync", SyncSignature) }

func (t *Team) syncInTurn(ctx context.Context, name string, mine Signature) error {
	if err := t.takeTurn(ctx); err != nil {
		return err
	}
	defer t.turns.end()
	return t.agree(ctx, name, mine, nil, nil)
}

// takeTurn waits for the team's earlier calls on this PE. Unless it fails, the caller must end the turn.
func (t *Team) takeTurn(ctx context.Context) error {
	if t == nil {
		return ErrNil
	}
	return t.turns.await(ctx, t.turns.join())
}

// Close ends the team. It is collective and includes a barrier.
func (t *Team) Close(ctx context.Context) error {
	if t == nil {
		return nil
	}
	if t.slot <= nodeSlot {
		return fmt.Errorf("%s: %w: the world and the node last as long as the PE", closeName, errs.ErrNotSupported)
	}
	if err := t.takeTurn(ctx); err != nil {
		return err
	}
	defer t.turns.end()
	if t.closed.Load() {
		return nil
	}
	err := t.awaitQueued(ctx, closeName) // their kernels use the areas that the slot's next team gets
	if err == nil {
		err = t.agree(ctx, closeName, Signature{callClose}, nil, nil)
	}
	if err != nil && !t.state.Doomed() {
		return err
	}
	t.closed.Store(true)
	t.runner = nil
	if t.dissolve(ctx, err == nil) {
		t.set.vacate(t.slot)
	}
	return err
}

const closeName = "close a team"

// dissolve ends the sync state. agreed says that all members have entered Close. It reports whether no
// member reads this PE's sync messages any more, so that the slot can be used again.
func (t *Team) dissolve(ctx context.Context, agreed bool) (reusable bool) {
	if !t.set.Heaps.Enter() {
		return false
	}
	defer t.set.Heaps.Leave()
	return t.state.Dissolve(ctx, closeName, agreed) == nil && agreed
}
