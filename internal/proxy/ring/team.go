package ring

// #include <warprail/abi.h>
import "C"

import (
	"context"
	"math"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

const (
	// TeamStateBytes is what a team takes ahead of the two halves of its scratch memory.
	TeamStateBytes = C.sizeof_warprail_team_state
	// MinScratch is the least size of each half: an all-to-all keeps 16 bytes there for every member.
	MinScratch = 16 * C.WARPRAIL_MAX_PES
)

// Team is a team as one member's kernels know it.
type Team struct {
	Offset  uint64 // of its state in the device heap
	Scratch uint64 // the bytes in each half; a multiple of 16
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
		offset: C.warprail_u64(t.Offset), serial: C.warprail_u64(t.Serial), scratch: C.warprail_u32(t.Scratch),
		pe: C.int(t.PEs[t.Rank]), rank: C.int(t.Rank), size: C.int(len(t.PEs)), start: C.int(t.PEs[0]), stride: C.int(stride),
	}
	return bytesOfValue(team)
}

// Prepare resets the team's state in this PE's device heap. No member may use the team until all have.
func (c Context) Prepare(ctx context.Context, m *device.Memory, t Team) error {
	state := &C.warprail_team_state{guard: math.MaxUint64, serial: C.warprail_u64(t.Serial)}
	for i, pe := range t.PEs {
		state.members[i] = C.ushort(pe)
	}
	used := unsafe.Offsetof(state.members) + 2*uintptr(len(t.PEs))
	return m.CopyIn(ctx, c.Device.Base+t.Offset, bytesOfValue(state)[:used])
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
