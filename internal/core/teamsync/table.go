// Package teamsync runs the sync rounds on which every collective call rests. A round is a barrier that
// also compares the members' call signatures, and can combine a short payload on the way.
//
// Mapped members exchange sync messages through their control blocks, with no lock. The others' travel as
// records of the proxy's host channel. A team whose member is gone, or whose round was interrupted, is
// broken for good. The world alone can go on, among the survivors, once a loss has been acknowledged.
package teamsync

import (
	"context"
	"errors"
	"hash/fnv"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// none stands for no rank.
const none = -1

// Config is what a table works with.
type Config struct {
	Engine     *proxy.Engine
	Rank, Size int
	Domains    []int // each rank's P2P domain: equal for PEs that all map each other
	// Revoke is to tell a team's members that it is broken after the round last. It is called under the
	// proxy's mutex.
	Revoke func(slot int, serial, last uint64)
}

// member is what a table knows of one PE.
type member struct {
	inbox     mailboxes // its sync messages that have come over the network
	finalized bool      // it makes no more collective calls
	excluded  bool      // the world goes on without it
}

// Table is the sync state of all the teams that a PE is in. The proxy's mutex guards it. Its exported
// methods take that themselves, but for those that implement proxy.Teams.
type Table struct {
	cfg     Config
	engine  *proxy.Engine
	members []member // by rank
	teams   [ipc.Slots]*Team
	past    []uint64 // the last rounds of some teams that have been dissolved
	spare   spareBuffers

	firstExcluded int  // or none
	shrinkDue     bool // more have been excluded since the world's members were counted
	agreement     agreement

	lastRound time.Duration // when the latest round that needed the proxy began
	streak    int           // such rounds in close succession
}

// New makes a PE's table, before its engine starts.
func New(cfg Config) *Table {
	t := &Table{cfg: cfg, engine: cfg.Engine, members: make([]member, cfg.Size), firstExcluded: none}
	cfg.Engine.SetTeams(t)
	return t
}

func (t *Table) lock()   { t.engine.Loop.Lock() }
func (t *Table) unlock() { t.engine.Loop.Unlock() }

// MaxPayload is the longest payload of a round. It is the same on every PE, and a multiple of 8.
func (t *Table) MaxPayload() int { return t.engine.RMA.MaxSync() - wire.MinSync }

// NewTeam makes a team in a free slot; that of the world is 0. All members give the same arguments, and
// a slot's serials rise.
func (t *Table) NewTeam(slot int, serial uint64, members []int) *Team {
	team := newTeam(t, slot, serial)
	t.lock()
	defer t.unlock()
	t.teams[slot] = team
	team.start(members, (serial*ipc.Slots+uint64(slot))*0x9e3779b97f4a7c15)
	return team
}

// SyncMessage implements proxy.Teams.
func (t *Table) SyncMessage(rank int, box, round uint64, message []byte) {
	t.members[rank].inbox.store(box, round, message, t.lenderFor(box))
}

// PeerLost implements proxy.Teams. A PE that dies while it closes may have said which rounds were its last.
func (t *Table) PeerLost(rank int, whileClosing bool) {
	if !whileClosing || !t.members[rank].finalized {
		t.finalize(rank, nil)
	}
}

// Acknowledged implements proxy.Teams. Later rounds of the world go on without the PEs that are gone.
func (t *Table) Acknowledged() {
	for rank := range t.members {
		m, p := &t.members[rank], t.engine.RMA.Find(rank)
		if gone := m.finalized || p != nil && p.Err() != nil; !gone || m.excluded || rank == t.cfg.Rank {
			continue
		}
		if t.firstExcluded == none {
			t.firstExcluded = rank
		}
		m.excluded, t.shrinkDue = true, true
		t.teams[0].State.SlowPath.Store(true)
	}
}

// shrink makes the survivors the members of the world. Their rounds are numbered from a hash of who they
// are, so PEs that differ on that never sync with each other.
func (t *Table) shrink() {
	if !t.shrinkDue {
		return
	}
	t.shrinkDue = false
	world, name := t.teams[0], fnv.New64a()
	var survivors []int
	for rank, m := range t.members {
		if !m.excluded {
			survivors = append(survivors, rank)
			_, _ = name.Write([]byte{byte(rank), byte(rank >> 8)}) // a hash takes everything
		}
	}
	if control := t.engine.Control(); control != nil {
		control.Withdraw(world.slot, int(world.State.Side))
	}
	world.group = name.Sum64()>>2 | 1<<62 // beyond any count of the whole job's rounds
	world.start(survivors, world.group)
}

// LastRounds returns the number of the last round that this PE has finished in each team.
func (t *Table) LastRounds() (rounds []uint64) {
	t.lock()
	defer t.unlock()
	for _, team := range t.teams {
		if team != nil {
			rounds = append(rounds, team.State.Finished.Load())
		}
	}
	return append(rounds, t.past...)
}

// Finalized reports that a PE takes part in no rounds after its LastRounds, so that later ones fail.
func (t *Table) Finalized(rank int, last []uint64) {
	t.lock()
	defer t.unlock()
	if rank != t.cfg.Rank {
		t.finalize(rank, last)
	}
}

func (t *Table) finalize(rank int, last []uint64) {
	t.members[rank].finalized = true
	for _, team := range t.teams {
		if team != nil {
			team.markAbsent(rank, last)
		}
	}
}

// Revoked reports that a team lacks a PE after the round last.
func (t *Table) Revoked(rank, slot int, serial, last uint64) {
	t.lock()
	defer t.unlock()
	if uint(slot) >= ipc.Slots || rank == t.cfg.Rank {
		return
	}
	if team := t.teams[slot]; team != nil && team.serial == serial {
		team.markAbsent(rank, []uint64{last})
	}
}

// absence says why a PE makes no more collective calls.
func (t *Table) absence(rank int) error {
	if p := t.engine.RMA.Find(rank); p != nil && p.Err() != nil {
		return p.Err()
	}
	return &errs.PeerError{Rank: rank, Err: rma.Lost(errors.New("it has finished without making this call"))}
}

// retire frees a team's slot, and remembers its last round for LastRounds.
func (t *Table) retire(team *Team) {
	t.teams[team.slot] = nil
	for _, rank := range team.members {
		t.members[rank].inbox.release(team.slot)
	}
	t.past = append(slices.Delete(t.past, 0, max(0, len(t.past)-ipc.Slots)), team.State.Finished.Load())
}

// Cancelled words the end of ctx, as a wait of that name would.
func (t *Table) Cancelled(ctx context.Context, name string) error {
	return t.engine.Diag.WaitError(context.Cause(ctx), name, nil)
}
