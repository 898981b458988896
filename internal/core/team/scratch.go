package team

import (
	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
)

// scratchTiers divides the host reserve among the slots: those below end, and past the tier before, have
// that many bytes each. Splits take the lowest free slot, so the first teams get the most.
var scratchTiers = [...]struct {
	end   int
	bytes uint64
}{{nodeSlot + 1, 4 << 20}, {16, 512 << 10}, {32, 128 << 10}, {maxTeams, 32 << 10}}

// scratchOf returns a slot's part of memref.TeamReserve.
func scratchOf(slot int) (offset, n uint64) {
	first := 0
	for _, tier := range scratchTiers {
		offset, n = offset+uint64(min(slot, tier.end)-first)*tier.bytes, tier.bytes
		if slot < tier.end {
			break
		}
		first = tier.end
	}
	return offset, n
}

// slotsFor returns how many slots, from the lowest on, have enough scratch memory for a team of that size.
func slotsFor(members int) (slots int) {
	for _, tier := range scratchTiers {
		if tier.bytes >= uint64(members)*collective.ScratchPerMember {
			slots = tier.end
		}
	}
	return slots
}

// scratch is the memory through which the team's collectives pass operands that peers cannot read in place.
func (t *Team) scratch() memref.Ref {
	offset, n := scratchOf(t.slot)
	return t.set.Heaps.Reserve(memref.Host, memref.StreamReserve+offset, n)
}
