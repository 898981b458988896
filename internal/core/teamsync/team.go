package teamsync

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// Team is the sync state of the PEs that make one sequence of collective calls. One goroutine at a time
// may run a round on it.
type Team struct {
	// State is shared with the C library, which runs rounds among mapped members itself. Each team counts
	// its rounds from a hash of its own.
	State *shared.Sync

	table     *Table
	engine    *proxy.Engine
	slot      int
	serial    uint64
	steps     []Step
	allMapped bool // every PE of the steps is
	fragile   bool // any loss ends the present round, since it may have kept a member from coming
	tally     tally
	kernels   Kernels       // nil unless they can make the team's calls
	inRound   bool          // a summons can end the present wait
	sentTo    []rma.Receipt // of the members that are not mapped, and have been sent something in the present round
	outgoing  rma.Sync      // what is being sent to one of them
	part      [1][]byte     // room for its data
	borrows   atomic.Bool   // its mailboxes may take the table's spare buffers

	// The proxy's mutex guards these. A round looks at them only once State.SlowPath is set.
	members []int
	index   int // this PE's among them
	group   uint64
	broken  error
	absent  int // a member that takes part in no round after end; or none
	end     uint64
}

func newTeam(table *Table, slot int, serial uint64) *Team {
	return &Team{State: new(shared.Sync), table: table, engine: table.engine, slot: slot, serial: serial}
}

// start begins a new sequence of rounds, after the one with that number.
func (t *Team) start(members []int, round uint64) {
	t.members, t.broken, t.absent = members, nil, none
	t.index = slices.Index(members, t.table.cfg.Rank)
	t.State.Finished.Store(round)
	t.steps, t.allMapped = schedule(members, t.table.cfg.Rank, t.table.cfg.Domains), true
	for _, step := range t.steps {
		for _, rank := range slices.Concat(step.To, step.From) {
			t.allMapped = t.allMapped && t.engine.Mapped(rank) != nil
		}
	}
	for _, rank := range members {
		if t.table.members[rank].finalized {
			t.markAbsent(rank, nil)
		}
	}
}

// Members returns those of the last round, for its caller.
func (t *Team) Members() []int { return t.members }

// MappedSteps returns the slot and the steps of a round, for a caller that does as Sync does between
// mapped members that arrive together. That caller may give up at any point and call Sync, which posts the
// same messages again. ok is false if a round needs the network.
func (t *Team) MappedSteps() (slot int, steps []Step, ok bool) { return t.slot, t.steps, t.allMapped }

// Break makes later rounds fail, after a call that this PE has given up midway.
func (t *Team) Break(cause error) {
	t.table.lock()
	defer t.table.unlock()
	t.fail(cause)
}

// Skip is Break for a call that has run no round, and is not repeated. The world is left alone once it
// serves the survivors: calls that need every PE fail anyway.
func (t *Team) Skip(cause error) {
	t.table.lock()
	defer t.table.unlock()
	if t.slot != 0 || t.table.firstExcluded == none {
		t.fail(cause)
	}
}

func (t *Team) fail(cause error) {
	// Members that were not in the call cannot know that the loss of a PE outside the team has ended it.
	if t.broken == nil && t.absent == none && t.slot != 0 && errors.Is(cause, errs.ErrPeerLost) {
		t.table.cfg.Revoke(t.slot, t.serial, t.State.Finished.Load())
	}
	t.broken = cmp.Or(t.broken, cause)
	t.State.SlowPath.Store(true)
}

// Broken returns what has interrupted a call, or nil.
func (t *Team) Broken() error {
	if !t.State.SlowPath.Load() {
		return nil
	}
	t.table.lock()
	defer t.table.unlock()
	return t.broken
}

// Doomed reports whether a call has been interrupted, or a member is absent from the next.
func (t *Team) Doomed() bool {
	t.table.lock()
	defer t.table.unlock()
	return t.broken != nil || t.lacksMember()
}

// lacksMember reports whether a member is absent from the round after the last finished one.
func (t *Team) lacksMember() bool {
	return t.absent != none && int64(t.State.Finished.Load()-t.end) >= 0
}

// markAbsent notes that a PE has finished, perhaps having seen this PE's present round to its end.
func (t *Team) markAbsent(rank int, last []uint64) {
	if t.kernels != nil && t.absent == none && slices.Contains(t.members, rank) {
		t.kernels.MarkAbsent(rank)
	}
	end := t.State.Finished.Load()
	if slices.Contains(last, end+1) {
		end++
	}
	if (t.absent == none || int64(end-t.end) < 0) && slices.Contains(t.members, rank) {
		t.absent, t.end = rank, end
		t.State.SlowPath.Store(true)
		t.engine.Loop.Unpark()
	}
}

// Dissolve ends the team. If the members have synced for that and it returns nil, none reads this PE's
// sync messages any more, and so the slot may be used again. The control blocks must be safe from Close.
func (t *Team) Dissolve(ctx context.Context, name string, synced bool) error {
	e := t.engine
	if err := e.Loop.Enter(); err != nil {
		return err
	}
	defer e.Loop.Unlock()
	t.table.retire(t)
	if e.Control() == nil {
		return nil
	}
	e.Control().Leave(t.slot, t.serial)
	for _, step := range t.steps {
		for _, rank := range step.From {
			if mapped := e.Mapped(rank); mapped != nil {
				mapped.Wake()
			}
		}
	}
	for _, step := range t.steps {
		for _, rank := range step.To {
			if !synced || e.Mapped(rank) == nil {
				continue
			}
			p := e.RMA.Peer(rank)
			left := func() bool { return p.Mapped.Left(t.slot, t.serial) }
			if err := e.Loop.Await(ctx, name, rank, func() (bool, error) { return left(), p.Err() }); err != nil && !left() {
				return e.Diag.WaitError(err, name, p)
			}
		}
	}
	return nil
}

// Forget ends a team that has never run a round.
func (t *Team) Forget() {
	t.table.lock()
	defer t.table.unlock()
	t.table.teams[t.slot] = nil
}
