package ring

// #include <warprail/abi.h>
import "C"

import (
	"context"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

// What a kernel was doing when a collective failed.
const (
	InCollective = C.WARPRAIL_IN_COLLECTIVE
	InMismatch   = C.WARPRAIL_IN_MISMATCH
	InTeamCheck  = C.WARPRAIL_IN_TEAM_CHECK
	InBrokenTeam = C.WARPRAIL_IN_BROKEN_TEAM
)

// InExit marks a kernel's request to end the job.
const InExit = C.WARPRAIL_IN_EXIT

const (
	// TeamStateBytes is what a team takes ahead of its two scratch areas.
	TeamStateBytes = C.sizeof_warprail_team_state
	// MinScratch is the least size of each: an all-to-all keeps 16 bytes there for every member.
	MinScratch = 16 * C.WARPRAIL_MAX_PES
)

// Team is a team as one member's kernels know it.
type Team struct {
	Offset  uint64 // of its state in the device heap
	Scratch uint64 // a multiple of 16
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

// Claim is what a member of a team has called.
type Claim uint64

func (c Claim) field(shift, bits int) int { return int(c >> shift & (1<<bits - 1)) }

func (c Claim) name(shift, bits int, names ...string) string {
	if i := c.field(shift, bits); i < len(names) {
		return names[i]
	}
	return "unknown"
}

// String words the call, as in "sum_reduce of 64 bytes of float32".
func (c Claim) String() string {
	text := c.name(C.WARPRAIL_CLAIM_REDUCTION_SHIFT, 3, "", "sum_", "prod_", "min_", "max_", "and_", "or_", "xor_") +
		c.name(C.WARPRAIL_CLAIM_CALL_SHIFT, 4, "barrier", "sync", "broadcast", "fcollect", "collect", "alltoall", "alltoallv",
			"reduce", "reduce_root", "reducescatter")
	call := c.field(C.WARPRAIL_CLAIM_CALL_SHIFT, 4)
	if !slices.Contains([]int{C.WARPRAIL_CALL_BARRIER, C.WARPRAIL_CALL_SYNC, C.WARPRAIL_CALL_COLLECT, C.WARPRAIL_CALL_ALLTOALLV}, call) {
		text += fmt.Sprintf(" of %d bytes", c.field(0, C.WARPRAIL_CLAIM_ROOT_SHIFT))
	}
	if class := c.name(C.WARPRAIL_CLAIM_CLASS_SHIFT, 3, "", "int", "uint", "float", "bfloat"); class != "" {
		text += fmt.Sprintf(" of %s%d", class, 8<<c.field(C.WARPRAIL_CLAIM_SIZE_SHIFT, 2))
	}
	if call == C.WARPRAIL_CALL_BROADCAST || call == C.WARPRAIL_CALL_REDUCE_ROOT {
		text += fmt.Sprintf(" with root %d", c.field(C.WARPRAIL_CLAIM_ROOT_SHIFT, 12))
	}
	return text
}

// Objection words a fault of the activity InMismatch, and says whether this PE's own arguments are bad.
func (f Fault) Objection() (text string, own bool) {
	switch f.Length {
	case C.WARPRAIL_WHY_CLAIM:
		return fmt.Sprintf("PE %d calls %v", f.PE, Claim(f.Seen)), false
	case C.WARPRAIL_WHY_PLACES:
		return fmt.Sprintf("PE %d gives another destination or source", f.PE), false
	case C.WARPRAIL_WHY_COUNTS:
		return "a member expects another count than this PE sends it, or only one of the two works in place", false
	case C.WARPRAIL_WHY_DEST:
		return "the destination must be aligned and within a heap", true
	case C.WARPRAIL_WHY_SOURCE:
		return "the source must be aligned and within a heap", true
	case C.WARPRAIL_WHY_OVERLAP:
		return "the destination and the source overlap, and are not in place", true
	case C.WARPRAIL_WHY_ROOT:
		return "the root is not a rank of the team", true
	case C.WARPRAIL_WHY_NO_COUNTS:
		return "the counts are null", true
	}
	return "another member makes a different call, or has bad arguments", false
}
