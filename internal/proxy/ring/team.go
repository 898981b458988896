package ring

// #include <warprail/abi.h>
import "C"

import (
	"context"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

// Team is a team as one member's kernels know it.
type Team struct {
	Offset  uint64 // of its state in the device heap
	Domains int    // how many P2P domains its members are in
	Serial  uint64
	PEs     []int // by rank in the team
	Rank    int
}

// Bytes is the team as a kernel argument.
func (t Team) Bytes() []byte {
	stride := 1
	if len(t.PEs) > 1 {
		stride = t.PEs[1] - t.PEs[0]
	}
	for i, pe := range t.PEs {
		if pe != t.PEs[0]+i*stride {
			stride = 0
			break
		}
	}
	team := &C.warprail_team{
		offset: C.warprail_u64(t.Offset), serial: C.warprail_u64(t.Serial), domains: C.warprail_u32(t.Domains),
		pe: C.int(t.PEs[t.Rank]), rank: C.int(t.Rank), size: C.int(len(t.PEs)), start: C.int(t.PEs[0]), stride: C.int(stride),
	}
	return bytesOfValue(team)
}

// SetWorld tells kernels of the team of all PEs. Call it before any kernel runs.
func (c Context) SetWorld(ctx context.Context, m *device.Memory, t Team) error {
	if err := copyWords(ctx, m, c.inState(unsafe.Offsetof(cDevice.prefix.world_offset)), t.Offset); err != nil {
		return err
	}
	return m.CopyIn(ctx, c.inDirectory(unsafe.Offsetof(cDevice.directory.world)), t.Bytes())
}

// SetTeams stores the table in which kernels look up the C library's teams: the Bytes of each, by its number.
func (c Context) SetTeams(ctx context.Context, m *device.Memory, table []byte) error {
	return m.CopyIn(ctx, c.inDirectory(unsafe.Offsetof(cDevice.directory.teams)), table)
}
