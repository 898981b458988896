package team

import "github.com/warprail/warprail/internal/core/collective"

// slotSet has a bit for each slot.
type slotSet [maxTeams / 8]byte

func (s *slotSet) has(slot int) bool { return s[slot/8]>>(slot%8)&1 != 0 }
func (s *slotSet) add(slot int)      { s[slot/8] |= 1 << (slot % 8) }
func (s *slotSet) remove(slot int)   { s[slot/8] &^= 1 << (slot % 8) }

// chooseSlot returns the slot that a split of the team in the slot parent tries after that many clashes, or
// false if none is free. It is the lowest free slot at first. Each clash with another team's split doubles
// the number of lowest free slots, among which the two choose by different hashes.
func chooseSlot(taken *slotSet, parent, clashes int) (slot int, ok bool) {
	var free []int
	for slot := range maxTeams {
		if !taken.has(slot) && len(free) < 1<<min(clashes, 16) {
			free = append(free, slot)
		}
	}
	if len(free) == 0 {
		return 0, false
	}
	return free[collective.Mix(uint64(parent), uint64(clashes))%uint64(len(free))], true
}
