package team

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/teamgpu"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
)

// maxTeams is how many teams a PE can be in at once, the world and its node included.
const maxTeams = ipc.Slots

// The slots of the two teams that every PE has.
const worldSlot, nodeSlot = 0, 1

// Config is what teams need of their PE.
type Config struct {
	Engine *proxy.Engine
	Syncs  *teamsync.Table
	Heaps  *memref.Heaps
	GPU    *teamgpu.Job
	// FinishMessages waits for the PE's sends and receives, as part of a barrier's quiet.
	FinishMessages func(ctx context.Context) error
	// AskOutcome asks the other PEs whether one has completed the world's call of that number, which the
	// loss of a rank has interrupted here.
	AskOutcome func(ctx context.Context, call uint64, lostRank int) (o teamsync.Outcome, completed bool)
}

// Set is the teams of one PE.
type Set struct {
	Config
	world, node         *Team
	streamedOverNetwork atomic.Bool // a stream has been given a collective whose kernels use the network

	mu      sync.Mutex
	taken   slotSet          // the slots that are live, or that a lost PE knew
	serials [maxTeams]uint64 // of each slot's latest team
	members [maxTeams][]int  // likewise
}

// Init makes the world, and the node of those ranks. It must come before the PEs connect.
func (s *Set) Init(ctx context.Context, cfg Config, localRanks []int) error {
	s.Config = cfg
	s.world, s.node = s.newTeam(worldSlot, 0, strided(0, 1, cfg.Heaps.Size)), s.newTeam(nodeSlot, 0, localRanks)
	s.taken.add(worldSlot)
	s.taken.add(nodeSlot)
	if err := s.world.prepareForKernels(ctx); err != nil {
		return err
	}
	return s.node.prepareForKernels(ctx)
}

// World returns the team of all PEs.
func (s *Set) World() *Team { return s.world }

// Node returns the team of the PEs on this host.
func (s *Set) Node() *Team { return s.node }

// Members returns the job ranks of the latest team in a slot.
func (s *Set) Members(slot int) []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[slot]
}

func (s *Set) newTeam(slot int, serial uint64, ranks []int) *Team {
	s.mu.Lock()
	s.members[slot] = ranks
	s.mu.Unlock()
	return &Team{
		set: s, slot: slot, serial: serial, ranks: ranks, rank: slices.Index(ranks, s.Heaps.Rank),
		state: s.Syncs.NewTeam(slot, serial, ranks),
	}
}

// slotsInUse returns the slots that are taken, and the highest serial of any team so far.
func (s *Set) slotsInUse() (taken slotSet, serial uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taken, slices.Max(s.serials[:])
}

// occupy takes a slot for a new team, unless another has taken it since slotsInUse.
func (s *Set) occupy(slot int, serial uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken.has(slot) || serial <= s.serials[slot] {
		return false
	}
	s.taken.add(slot)
	s.serials[slot] = serial
	return true
}

func (s *Set) vacate(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken.remove(slot)
}
