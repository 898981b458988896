package team

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
)

func TestSlotsShareTheHostReserve(t *testing.T) {
	end := uint64(0)
	for slot := range maxTeams {
		offset, n := scratchOf(slot)
		if offset != end || n == 0 {
			t.Fatalf("slot %d has %d bytes at %d, and the one before ends at %d", slot, n, offset, end)
		}
		end += n
	}
	if end > memref.TeamReserve {
		t.Errorf("the slots take %d bytes of %d", end, memref.TeamReserve)
	}
}

func TestLargeTeamsTakeOnlySlotsWithEnoughScratch(t *testing.T) {
	for members, want := range map[int]int{1: maxTeams, 1024: maxTeams, 1025: 32, config.MaxPEs: 32} {
		unusable := new(Set).unusableSlots(make([]int, members)).slots()
		for slot := range maxTeams {
			_, n := scratchOf(slot)
			if usable := !unusable.has(slot); usable != (slot < want) || usable && n < uint64(members)*collective.ScratchPerMember {
				t.Fatalf("a team of %d: slot %d has %d bytes, and usable is %v", members, slot, n, usable)
			}
		}
	}
}

func TestSplitsTakeLowSlotsAndPartAfterClashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var taken slotSet
		for slot := range maxTeams {
			taken.add(slot)
		}
		if slot, ok := chooseSlot(&taken, 0, 0); ok {
			t.Fatalf("slot %d was chosen, and none is free", slot)
		}
		slots := rapid.IntRange(0, maxTeams-1)
		for _, slot := range rapid.SliceOfNDistinct(slots, 2, 100, rapid.ID).Draw(t, "free") {
			taken.remove(slot)
		}
		parents := rapid.SliceOfNDistinct(slots, 2, 2, rapid.ID).Draw(t, "parents")
		for clashes := range 40 {
			first, _ := chooseSlot(&taken, parents[0], clashes)
			second, _ := chooseSlot(&taken, parents[1], clashes)
			freeBelow := 0
			for slot := range first {
				if !taken.has(slot) {
					freeBelow++
				}
			}
			if taken.has(first) || freeBelow >= 1<<clashes {
				t.Fatalf("after %d clashes the choice is slot %d, which is taken or has %d free below it", clashes, first, freeBelow)
			}
			if first != second {
				return
			}
		}
		t.Fatal("the two splits keep clashing")
	})
}
