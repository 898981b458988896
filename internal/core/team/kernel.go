package team

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// The teams' parts of the device reserve. The world and the node share what the others leave.
const (
	kernelTeamBytes  = ring.TeamStateBytes + 2*ring.MinScratch
	kernelWorldBytes = (memref.KernelReserve - (maxTeams-2)*kernelTeamBytes) / 2 &^ 1023

	_ = uint(kernelWorldBytes - kernelTeamBytes)
)

// forKernels is the team as this member's kernels know it.
func (t *Team) forKernels() ring.Team {
	at, n := shareOfReserve(t.slot, kernelWorldBytes, kernelTeamBytes)
	return ring.Team{
		Offset: t.set.Heaps.Layout[memref.Device].Reserve + memref.StreamReserve + at, Scratch: (n - ring.TeamStateBytes) / 2,
		Serial: t.serial, PEs: t.ranks, Rank: t.rank,
	}
}

// prepareForKernels sets up the team's state in device memory, before the sync round that ends its creation.
func (t *Team) prepareForKernels(ctx context.Context) error {
	heaps := t.set.Heaps
	if heaps.NoGPU != nil {
		return nil
	}
	kernels, team := t.set.Engine.Context(), t.forKernels()
	err := kernels.Prepare(ctx, heaps.Memory, team)
	if err == nil && t.slot == worldSlot {
		err = kernels.SetWorld(ctx, heaps.Memory, team)
	}
	if err != nil {
		return fmt.Errorf("prepare a team for kernels: %w", err)
	}
	return nil
}

// KernelArg returns the launch argument that a kernel takes as warprail::Team.
func (t *Team) KernelArg() ([]byte, error) {
	if t == nil {
		return nil, ErrNil
	}
	if t.closed.Load() {
		return nil, fmt.Errorf("the team: %w", errs.ErrClosed)
	}
	if err := t.set.Heaps.CheckGPU(); err != nil {
		return nil, err
	}
	return t.forKernels().Bytes(), nil
}
