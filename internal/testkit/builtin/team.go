package builtin

// #include <warprail/collective/abi.h>
import "C"

import "unsafe"

// TeamState is a copy of the state with which a team's area in the device heap starts.
type TeamState struct{ c C.warprail_team_state }

// Bytes returns the copy's memory.
func (s *TeamState) Bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&s.c)), unsafe.Sizeof(s.c))
}

// SetRound sets the number of the last finished call, for every stripe.
func (s *TeamState) SetRound(round uint64) {
	for i := range s.c.rounds {
		s.c.rounds[i] = C.warprail_u64(round)
	}
}

// Packets returns the offset and the length of the eager path's packets, in the area of a team of that size.
func (s *TeamState) Packets(members int) (offset uint64, n int) {
	return uint64(s.c.packets_at), 4 * members * int(s.c.eager_bytes)
}
