package ring

// #include <warprail/abi.h>
import "C"

// MaxStaged is the most bytes that one command puts from the staging area, which abi.h describes.
const MaxStaged = C.WARPRAIL_MAX_STAGED

const stagingLine, skewBits = C.WARPRAIL_STAGING_LINE, 4

// stagingSize has room for the longest put in the last line.
func stagingSize(slots int) uint64 {
	return (uint64(slots)*stagingLine + MaxStaged + 1<<skewBits + 4095) &^ 4095
}

// StagedLength is the length of a staged put, unchecked.
func (s Slot) StagedLength() uint64 { return s.Value >> skewBits }

// Staged returns the bytes of the staged put with that ticket, which must not be longer than MaxStaged. They stay
// valid until its slot is given back.
func (r *Ring) Staged(s Slot, ticket uint64) []byte {
	return r.staging[r.slots.index(ticket)*stagingLine+s.Value%(1<<skewBits):][:s.StagedLength()]
}
