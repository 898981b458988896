package team

import (
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
)

// Signature identifies a collective call, so that the members can check that they all make the same one.
// The first word has the kind of call and its flags, and the others are its arguments.
type Signature [4]uint64

// The kinds of call. Bit 0 is the memref.Memory of an allocation, a free or a growth.
const (
	callBarrier = iota << 1
	callAlloc
	callFailedAlloc
	callFree
	callSync
	callClose
	callSplit
	callSplit2D
	callSurvivors
	callGrow
	callData // that of the first collective.Kind; the others follow, two apart

	callZero = 0xfe // the zero Collective
)

// The first word has more fields beyond the kind's byte.
const (
	opShift, elementShift, rootShift = 8, 16, 32

	callRefused = 1 << 24 // its arguments are bad
	callSecond  = 1 << 25 // it is the second sync round of an allocation or a free
)

// The signatures of the calls without arguments.
var (
	BarrierSignature = Signature{callBarrier}
	SyncSignature    = Signature{callSync}
)

// AllocSignature is that of an allocation of count elements, which this PE has placed at offset. The offsets may differ.
func AllocSignature(memory memref.Memory, count, size int, offset uint64) Signature {
	return Signature{callAlloc | uint64(memory&1), uint64(count), uint64(size), offset}
}

// FailedAllocSignature is that of an allocation that has failed on this PE.
func FailedAllocSignature(memory memref.Memory, count, size int) Signature {
	return Signature{callFailedAlloc | uint64(memory&1), uint64(count), uint64(size)}
}

// FreeSignature is that of freeing r, in which this PE has that many lock tickets. The counts may differ.
func FreeSignature(r *memref.Ref, tickets int) Signature {
	return Signature{callFree | uint64(r.Memory()), r.Offset(0), uint64(r.Len()), uint64(tickets)}
}

// GrowthSignature is that of a step in growing a heap up to end. The words may differ.
func GrowthSignature(memory memref.Memory, step, end, word uint64) Signature {
	return Signature{callGrow | uint64(memory), step, end, word}
}

// Second is the signature of the second sync round of an allocation or a free.
func (c Signature) Second() Signature {
	c[0] |= callSecond
	return c
}

// matches reports whether another member's signature is of the same call.
func (c Signature) matches(other Signature) bool {
	if c.kind() == callAlloc || c.kind() == callFree || c.kind() == callGrow {
		c[3] = other[3]
	}
	return c == other
}

// includesQuiet reports whether the call completes the PE's operations before its sync round.
func (c Signature) includesQuiet() bool {
	switch c.kind() {
	case callAlloc, callFailedAlloc:
		return c[0]&callSecond == 0 // else the first round had the quiet
	case callBarrier, callFree, callClose:
		return true
	}
	return false
}

// spansSurvivors reports whether the call goes on without the PEs whose loss has been acknowledged.
func (c Signature) spansSurvivors() bool {
	kind := c.kind()
	return kind == callAlloc || kind == callFailedAlloc || kind == callFree || kind == callSurvivors || kind == callGrow
}

func (c Signature) kind() uint64 { return c[0] & 0xfe }

// String says what a PE with that signature does, for the error of a mismatch.
func (c Signature) String() string {
	if c[0]&callRefused != 0 {
		c[0] &^= callRefused
		return c.String() + ", with bad arguments"
	}
	if c[0]&callSecond != 0 {
		c[0] &^= callSecond
		return c.String() + ", as the end of a call that began earlier"
	}
	memory := memref.Memory(c[0] & 1)
	switch c.kind() {
	case callBarrier:
		return "called Barrier"
	case callAlloc:
		return fmt.Sprintf("allocates %d elements of %d bytes in the %v heap", int64(c[1]), c[2], memory)
	case callFailedAlloc:
		return fmt.Sprintf("failed to allocate %d elements of %d bytes in the %v heap", int64(c[1]), c[2], memory)
	case callFree:
		return fmt.Sprintf("frees %d bytes at offset %d of the %v heap", c[2], c[1], memory)
	case callSync:
		return "called Sync"
	case callClose:
		return "closes the team"
	case callSplit:
		return fmt.Sprintf("splits off %d PEs from %d with stride %d", int64(c[3]), int64(c[1]), int64(c[2]))
	case callSplit2D:
		return fmt.Sprintf("splits the team into rows of %d", int64(c[1]))
	case callSurvivors:
		return "called Survivors"
	case callGrow:
		return fmt.Sprintf("grows the %v heap, for an allocation that began earlier", memory)
	}
	kind, element := collective.Kind((c.kind()-callData)/2), elementKind(c[0]>>elementShift)
	if !kind.Valid() {
		return "passed a zero Collective"
	}
	text := fmt.Sprintf("called %v on %d elements of %v", kind, int64(c[1]), element)
	if kind == collective.AllToAllV {
		text = fmt.Sprintf("called %v on elements of %v", kind, element)
	}
	if k := reflect.Kind(element); k == reflect.Struct || k == reflect.Array {
		text += fmt.Sprintf(" (%d bytes each)", c[2])
	}
	if kind.Reduces() {
		text += fmt.Sprintf(" with %v", Op(int8(c[0]>>opShift)))
	}
	switch kind {
	case collective.Broadcast, collective.Reduce, collective.Gather, collective.Scatter:
		text += fmt.Sprintf(" and root %d", int32(c[0]>>rootShift))
	case collective.AllGatherV, collective.ReduceScatterV:
		text += fmt.Sprintf(" (counts with hash %08x)", uint32(c[3]))
	}
	return text
}
