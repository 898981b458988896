package main

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/reduce"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
)

//export goCollective
func goCollective(c *C.warprail_collective) C.int {
	t, err := self.teamForHost(c.team)
	if err != nil {
		return status(err)
	}
	call := self.collectiveCall(t, c)
	return status(call.run())
}

// goResumeBarrier is goCollective for a sync round in which C has published a message. Other members may
// have completed that round, so a failure here breaks the team.
//
//export goResumeBarrier
func goResumeBarrier(c *C.warprail_collective) C.int {
	t := self.teams.byNumber[c.team]
	call := self.collectiveCall(t, c)
	err := call.run()
	if err != nil && !errors.Is(err, errs.ErrMismatch) {
		t.SyncState().Break(err)
	}
	return status(err)
}

// refuse fails a collective call before its sync round. If the job is to go on, the members that are
// waiting must fail too, or this PE's next call would pair with theirs.
func refuse(t *team.Team, why error) error {
	if C.wr_has_handler() {
		_ = t.Do(background, &team.Collective{}) // always an error
	}
	return why
}

// collectiveCall is this member's part in one of C's collectives.
type collectiveCall struct {
	memory       *addressSpace
	managed      managedAs
	team         *team.Team
	c            *C.warprail_collective
	dest, source C.uintptr_t
	count, size  uint64 // the elements in one block, and the bytes in each
}

func (p *process) collectiveCall(t *team.Team, c *C.warprail_collective) collectiveCall {
	return collectiveCall{
		memory: &p.memory, managed: managedAs(p.nvshmem), team: t, c: c,
		dest: addressOf(c.dest), source: addressOf(c.source), count: uint64(c.count), size: uint64(c.size),
	}
}

func (call *collectiveCall) run() error {
	switch c := call.c; {
	case c.kind == C.WARPRAIL_CALL_COLLECT:
		return call.collect()
	case c.kind == C.WARPRAIL_CALL_REDUCE && call.onlyCCombines():
		return call.reduceInC()
	}
	var described team.Collective
	if err := call.describe(&described); err != nil {
		return refuse(call.team, err)
	}
	return call.team.Do(background, &described)
}

var byteElement = team.ElementFor[byte]()

// moving describes a collective that moves bytes.
func moving(kind collective.Kind, dst, src memref.Ref) team.Collective {
	return team.Collective{Form: team.Data, Kind: kind, Element: byteElement, Dst: dst, Src: src}
}

// describe fills a zero Collective with any call that is one collective of core's, and so can also be left to a
// stream. Returning it would copy it several times.
func (call *collectiveCall) describe(out *team.Collective) error {
	c, block, members := call.c, product(call.count, call.size), uint64(call.team.Size())
	out.Form, out.Element = team.Data, byteElement
	switch c.kind {
	case C.WARPRAIL_CALL_BARRIER:
		out.Form = team.Barrier
		return nil
	case C.WARPRAIL_CALL_SYNC:
		out.Form = team.Sync
		return nil
	case C.WARPRAIL_CALL_BROADCAST:
		if c.root < 0 || uint64(c.root) >= members {
			return fmt.Errorf("%w: the root is %d, in a team of %d", errs.ErrOutOfRange, c.root, members)
		}
		sent := block
		if int(c.root) != call.team.Rank() {
			sent = 0
		}
		out.Kind, out.Root = collective.Broadcast, int(c.root)
		return call.operands(out, block, sent, 1)
	case C.WARPRAIL_CALL_FCOLLECT:
		out.Kind = collective.AllGather
		return call.operands(out, product(block, members), block, 1)
	case C.WARPRAIL_CALL_ALLTOALL:
		out.Kind = collective.AllToAll
		return call.operands(out, product(block, members), product(block, members), 1)
	case C.WARPRAIL_CALL_REDUCE:
		out.Kind = collective.AllReduce
		return call.reduction(out, call.count)
	case C.WARPRAIL_CALL_REDUCE_SCATTER:
		out.Kind = collective.ReduceScatter
		return call.reduction(out, product(call.count, members))
	}
	return call.unsupported()
}

func (call *collectiveCall) unsupported() error {
	c := call.c
	return fmt.Errorf("%w: collective %d, with reduction %d, on elements of class %d and %d bytes", errs.ErrNotSupported, c.kind, c.reduction, c.type_class, c.size)
}

// operands sets the destination and the source, which have those numbers of elements of that size.
func (call *collectiveCall) operands(out *team.Collective, dstCount, srcCount, size uint64) error {
	var dstErr, srcErr error
	out.Dst, dstErr = call.memory.locateDestination(call.dest, dstCount, size, call.managed)
	out.Src, srcErr = call.memory.locate(call.source, srcCount, size, call.managed)
	return operandError(dstErr, srcErr)
}

// operandError names the first operand that is bad.
func operandError(dstErr, srcErr error) error {
	switch {
	case dstErr != nil:
		return fmt.Errorf("dest: %w", dstErr)
	case srcErr != nil:
		return fmt.Errorf("source: %w", srcErr)
	}
	return nil
}

// gather describes an all-gather of each member's count of bytes, which add up to total.
func (call *collectiveCall) gather(total uint64, counts []int) (team.Collective, error) {
	described := team.Collective{Form: team.Data, Kind: collective.AllGatherV, Element: byteElement, Recv: counts}
	err := call.operands(&described, total, uint64(counts[call.team.Rank()]), 1)
	return described, err
}

// reduceOps is by a WARPRAIL_REDUCE_* value, from the sum's on.
var reduceOps = [...]reduce.Op{
	C.WARPRAIL_REDUCE_SUM: reduce.Sum, C.WARPRAIL_REDUCE_PROD: reduce.Product, C.WARPRAIL_REDUCE_MIN: reduce.Min, C.WARPRAIL_REDUCE_MAX: reduce.Max,
	C.WARPRAIL_REDUCE_AND: reduce.And, C.WARPRAIL_REDUCE_OR: reduce.Or, C.WARPRAIL_REDUCE_XOR: reduce.Xor,
}

// reducedElements is by class and size. The zero Element stands for none.
var reducedElements = [...][17]team.Element{
	C.WARPRAIL_CLASS_SIGNED:   {1: team.ElementFor[int8](), 2: team.ElementFor[int16](), 4: team.ElementFor[int32](), 8: team.ElementFor[int64]()},
	C.WARPRAIL_CLASS_UNSIGNED: {1: team.ElementFor[uint8](), 2: team.ElementFor[uint16](), 4: team.ElementFor[uint32](), 8: team.ElementFor[uint64]()},
	C.WARPRAIL_CLASS_FLOAT:    {2: team.Float16, 4: team.ElementFor[float32](), 8: team.ElementFor[float64]()},
	C.WARPRAIL_CLASS_BFLOAT:   {2: team.BFloat16},
	C.WARPRAIL_CLASS_COMPLEX:  {8: team.ElementFor[complex64](), 16: team.ElementFor[complex128]()},
}

// reduction describes the rest of a reduction whose source has that many elements.
func (call *collectiveCall) reduction(out *team.Collective, srcCount uint64) error {
	class, op := uint(call.c.type_class), uint(call.c.reduction)
	var element team.Element
	if class < uint(len(reducedElements)) && call.size < uint64(len(reducedElements[0])) {
		element = reducedElements[class][call.size]
	}
	if element == (team.Element{}) || op < C.WARPRAIL_REDUCE_SUM || op >= uint(len(reduceOps)) {
		return call.unsupported()
	}
	out.Element, out.Op = element, team.Op(reduceOps[op])
	if err := call.operands(out, call.count, srcCount, call.size); err != nil {
		return err
	}
	return operandError(call.checkDeviceAlignment(&out.Dst), call.checkDeviceAlignment(&out.Src))
}

// checkDeviceAlignment refuses elements in the program's own GPU memory that a kernel could not load.
func (call *collectiveCall) checkDeviceAlignment(r *memref.Ref) error {
	alignment := call.size
	if call.c.type_class == C.WARPRAIL_CLASS_COMPLEX {
		alignment /= 2 // that of its parts
	}
	if r.OnDevice() && !r.Symmetric() && r.Address()%alignment != 0 {
		return fmt.Errorf("%w: %#x is not aligned to %d bytes", errs.ErrOutOfRange, r.Address(), alignment)
	}
	return nil
}
