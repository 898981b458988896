package shmem

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
)

// maxTeams is how many teams a PE can be in at once, the world and its node included.
const maxTeams = ipc.Slots

// The first slots, and their scratch memory. The other teams share the rest of the reserve.
const (
	worldSlot, nodeSlot = 0, 1
	wideScratch         = 4 << 20
	narrowScratch       = (teamReserve - 2*wideScratch) / (maxTeams - 2) &^ (16<<10 - 1)
)

// Team is an ordered set of PEs that make collective calls together. Every member must make the same
// calls in the same order. A team is safe for concurrent use: its calls take turns in the order made,
// and those of different teams run side by side.
type Team struct {
	pe     *PE
	slot   int    // the same on all members, and unique among a member's live teams
	serial uint64 // the same on all members, and never repeated for the slot
	ranks  []int  // the members' ranks in the job
	rank   int
	circle *proxy.Circle
	closed atomic.Bool

	turns   turns // held during a call; it guards the fields below
	meeting proxy.Meeting
	mover   *collective.Team // made at first use
}

// teams is what a PE knows of its teams.
type teams struct {
	world, node *Team
	neighbours  []int // the PEs on this host
	islands     []int // by rank; equal for PEs that all map each other

	mu      sync.Mutex
	taken   uint64           // a bit for each slot that is live, or that a lost PE knew
	serials [maxTeams]uint64 // the latest of each slot
	members [maxTeams][]int  // likewise
}

// noteHosts works out, as every PE does, which PEs share a host and map each other.
func (pe *PE) noteHosts(all []introduction, found []findings) {
	s, first, patchy := &pe.teams, map[string]int{}, map[string]bool{}
	for rank, theirs := range all {
		patchy[theirs.Host] = patchy[theirs.Host] || len(found[rank].Failed) > 0
	}
	for rank, theirs := range all {
		if theirs.Host == all[pe.rank].Host {
			s.neighbours = append(s.neighbours, rank)
		}
		island, ok := first[theirs.Host]
		if theirs.Refusal != "" || patchy[theirs.Host] {
			island = rank
		} else if !ok {
			island, first[theirs.Host] = rank, rank
		}
		s.islands = append(s.islands, island)
	}
}

// makeTeams makes the world and the node, before the PEs first meet.
func (pe *PE) makeTeams(ctx context.Context) error {
	s := &pe.teams
	s.world, s.node = pe.newTeam(worldSlot, 0, strided(0, 1, pe.size)), pe.newTeam(nodeSlot, 0, s.neighbours)
	s.taken = 1<<worldSlot | 1<<nodeSlot
	if err := pe.prepareKernelTeam(ctx, s.world); err != nil {
		return err
	}
	return pe.prepareKernelTeam(ctx, s.node)
}

func (pe *PE) newTeam(slot int, serial uint64, ranks []int) *Team {
	pe.teams.mu.Lock()
	pe.teams.members[slot] = ranks
	pe.teams.mu.Unlock()
	return &Team{
		pe: pe, slot: slot, serial: serial, ranks: ranks, rank: slices.Index(ranks, pe.rank),
		circle: pe.engine.NewCircle(slot, serial, ranks),
	}
}

// scratch is the team's part of the host reserve.
func (t *Team) scratch() collective.Buffer {
	at, n := min(t.slot, 2)*wideScratch, wideScratch
	if t.slot > nodeSlot {
		at, n = at+(t.slot-2)*narrowScratch, narrowScratch
	}
	return t.pe.inHeap(Host, t.pe.layout[Host].Reserve+streamReserve+uint64(at), n)
}

// World returns the team of all PEs, in the order of their ranks. The PE's Barrier, Alloc, Free and
// Survivors count among its calls.
func (pe *PE) World() *Team { return pe.teams.world }

// Node returns the team of the PEs on this PE's host, in the order of their ranks.
func (pe *PE) Node() *Team { return pe.teams.node }

// Rank is this PE's number in the team, from 0.
func (t *Team) Rank() int { return t.rank }

// Size is the number of members.
func (t *Team) Size() int { return len(t.ranks) }

// Translate returns the rank in the team to of the member that has that rank in t. It returns -1 if
// there is no such member, or to is nil or lacks it.
func (t *Team) Translate(rank int, to *Team) int {
	switch {
	case t == nil || to == nil || uint(rank) >= uint(len(t.ranks)):
		return -1
	case to.slot == worldSlot:
		return t.ranks[rank]
	}
	return slices.Index(to.ranks, t.ranks[rank])
}

// Barrier returns once every member has called it. It includes a Quiet, so everything that any member
// issued before it is then visible.
func (t *Team) Barrier(ctx context.Context) error { return t.meet(ctx, "barrier", call{callBarrier}) }

// Sync is Barrier without the Quiet. It orders the members' own loads and stores, and what they have
// completed.
func (t *Team) Sync(ctx context.Context) error { return t.meet(ctx, "sync", call{callSync}) }

func (t *Team) meet(ctx context.Context, name string, mine call) error {
	if err := t.takeTurn(ctx); err != nil {
		return err
	}
	defer t.turns.end()
	return t.agree(ctx, name, mine, nil, nil)
}

var errNoTeam = fmt.Errorf("%w: the team is nil, as it is for a PE that a split leaves out", ErrOutOfRange)

func (t *Team) takeTurn(ctx context.Context) error {
	if t == nil {
		return errNoTeam
	}
	if err := t.pe.memory.FinishMemops(); err != nil { // the work for a stream takes its turn another way
		return err
	}
	return t.turns.await(ctx, t.turns.join())
}

// Close ends the team, which no kernel may still be using. It is collective and includes a Barrier.
// After ErrMismatch, or a failure of the quiet, the team is still open. After any
// other it is closed, but still counts towards the limit of 32. Repeating Close does nothing, and nor
// does closing a nil team. The world and the node cannot be closed.
func (t *Team) Close(ctx context.Context) error {
	const name = "close a team"
	if t == nil {
		return nil
	}
	if t.slot <= nodeSlot {
		return fmt.Errorf("%s: %w: the world and the node last as long as the PE", name, ErrNotSupported)
	}
	if err := t.takeTurn(ctx); err != nil {
		return err
	}
	defer t.turns.end()
	if t.closed.Load() {
		return nil
	}
	err := t.agree(ctx, name, call{callClose}, nil, nil)
	if err != nil && !t.circle.Doomed() {
		return err
	}
	t.discard(ctx, err == nil)
	return err
}

// discard closes this member's side. The slot is free again if reuse is set and all members let go of it.
func (t *Team) discard(ctx context.Context, reuse bool) {
	t.closed.Store(true)
	t.mover = nil
	if t.pe.mapped.RLock(); t.pe.closed.Load() || t.circle.Dissolve(ctx, "close a team", reuse) != nil {
		reuse = false
	}
	t.pe.mapped.RUnlock()
	if reuse {
		t.pe.teams.vacate(t.slot)
	}
}
