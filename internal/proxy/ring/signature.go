package ring

// #include <warprail/abi.h>
import "C"

import (
	"fmt"
	"slices"
)

// Signature is a call signature: the collective that a member of a team has called, as abi.h packs it.
type Signature uint64

func (c Signature) field(shift, bits int) int { return int(c >> shift & (1<<bits - 1)) }

func (c Signature) name(shift, bits int, names ...string) string {
	if i := c.field(shift, bits); i < len(names) {
		return names[i]
	}
	return "unknown"
}

// String describes the call, as in "sum_reduce of 64 bytes of float32".
func (c Signature) String() string {
	text := c.name(C.WARPRAIL_SIGNATURE_REDUCTION_SHIFT, 4, "", "sum_", "prod_", "min_", "max_", "and_", "or_", "xor_", "avg_", "") +
		c.name(C.WARPRAIL_SIGNATURE_CALL_SHIFT, 4, "barrier", "sync", "broadcast", "fcollect", "collect", "alltoall", "alltoallv",
			"reduce", "reduce_root", "reducescatter", "reducescatterv", "gather", "scatter", "alltoallv", "something that only the host does, or has bad arguments")
	call := c.field(C.WARPRAIL_SIGNATURE_CALL_SHIFT, 4)
	withoutLength := []int{
		C.WARPRAIL_CALL_BARRIER, C.WARPRAIL_CALL_SYNC, C.WARPRAIL_CALL_COLLECT, C.WARPRAIL_CALL_ALLTOALLV,
		C.WARPRAIL_CALL_REDUCE_SCATTER_V, C.WARPRAIL_CALL_COUNTS, C.WARPRAIL_CALL_OTHER,
	}
	if !slices.Contains(withoutLength, call) {
		text += fmt.Sprintf(" of %d bytes", c.field(0, C.WARPRAIL_SIGNATURE_ROOT_SHIFT))
	}
	if class := c.name(C.WARPRAIL_SIGNATURE_CLASS_SHIFT, 3, "", "int", "uint", "float", "bfloat"); class != "" {
		text += fmt.Sprintf(" of %s%d", class, 8<<c.field(C.WARPRAIL_SIGNATURE_SIZE_SHIFT, 2))
	}
	if slices.Contains([]int{C.WARPRAIL_CALL_BROADCAST, C.WARPRAIL_CALL_REDUCE_ROOT, C.WARPRAIL_CALL_GATHER, C.WARPRAIL_CALL_SCATTER}, call) {
		text += fmt.Sprintf(" with root %d", c.field(C.WARPRAIL_SIGNATURE_ROOT_SHIFT, 12))
	}
	return text
}

// Rejection describes a fault of the activity InMismatch, and says whether this PE's own arguments are bad.
func (f Fault) Rejection() (text string, own bool) {
	switch f.Length {
	case C.WARPRAIL_REJECT_SIGNATURE:
		if f.Seen == f.Pointer { // the host's stand-in for a call that kernels cannot make
			return "other members make a collective call on their GPUs", false
		}
		return fmt.Sprintf("PE %d calls %v", f.PE, Signature(f.Seen)), false
	case C.WARPRAIL_REJECT_VARIANT:
		return fmt.Sprintf("PE %d gives elements of another type, or only one of the two calls from a kernel of its own", f.PE), false
	case C.WARPRAIL_REJECT_COUNTS:
		return "a member expects another count than this PE sends it", false
	case C.WARPRAIL_REJECT_DEST:
		return "the destination must be aligned global memory, and not run past the end of a heap", true
	case C.WARPRAIL_REJECT_SOURCE:
		return "the source must be aligned global memory, and not run past the end of a heap", true
	case C.WARPRAIL_REJECT_OVERLAP:
		return "the destination and the source overlap, and are not in place", true
	case C.WARPRAIL_REJECT_ROOT:
		return "the root is not a rank of the team", true
	case C.WARPRAIL_REJECT_NO_COUNTS:
		return "the counts are null", true
	}
	return "another member makes a different call, or has bad arguments", false
}
