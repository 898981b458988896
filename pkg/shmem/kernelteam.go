package shmem

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
)

// The teams' parts of the device reserve. The world and the node share what the others leave.
const (
	kernelTeamBytes  = ring.TeamStateBytes + 2*ring.MinScratch
	kernelWorldBytes = (kernelReserve - (maxTeams-2)*kernelTeamBytes) / 2 &^ 1023

	_ = uint(kernelWorldBytes - kernelTeamBytes)
)

// forKernels is the team as this member's kernels know it.
func (t *Team) forKernels() ring.Team {
	at, n := min(t.slot, 2)*kernelWorldBytes, kernelWorldBytes
	if t.slot > nodeSlot {
		at, n = at+(t.slot-2)*kernelTeamBytes, kernelTeamBytes
	}
	return ring.Team{
		Offset: t.pe.layout[Device].Reserve + streamReserve + uint64(at), Scratch: uint64(n-ring.TeamStateBytes) / 2,
		Serial: t.serial, PEs: t.ranks, Rank: t.rank,
	}
}

// prepareKernelTeam readies a team for kernels, before its members meet.
func (pe *PE) prepareKernelTeam(ctx context.Context, t *Team) error {
	if pe.noGPU != nil {
		return nil
	}
	kernels, team := pe.engine.Context(), t.forKernels()
	err := kernels.Prepare(ctx, pe.memory, team)
	if err == nil && t.slot == worldSlot {
		err = kernels.SetWorld(ctx, pe.memory, team)
	}
	if err != nil {
		return fmt.Errorf("prepare a team for kernels: %w", err)
	}
	return nil
}

// KernelArg implements gpu.Arg. A kernel takes the team as warprail::Team, and its collectives are
// independent of those that Go makes on it.
func (t *Team) KernelArg(d *gpu.Device) ([]byte, error) {
	if t == nil {
		return nil, errNoTeam
	}
	if t.closed.Load() {
		return nil, fmt.Errorf("the team: %w", ErrClosed)
	}
	if err := t.pe.usableOn(d); err != nil {
		return nil, err
	}
	return t.forKernels().Bytes(), nil
}
