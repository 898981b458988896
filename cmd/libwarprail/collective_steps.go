package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
)

// This file has the collectives of C that take more than one of core's, or work of the host's beside it.

// allGather returns every member's value.
func allGather[T any](t *team.Team, mine T) ([]T, error) {
	all := make([]T, t.Size())
	gather := moving(collective.AllGather, memref.OfBytes(memref.BytesOf(all)), memref.OfBytes(memref.BytesOf([]T{mine})))
	return all, t.Do(background, &gather)
}

// collect gathers the members' counts, and then their data.
func (call *collectiveCall) collect() error {
	mine := product(call.count, call.size)
	if err := call.operands(new(team.Collective), 0, mine, 1); err != nil {
		return refuse(call.team, err)
	}
	counts, err := allGather(call.team, int(mine))
	if err != nil {
		return err
	}
	total := 0
	for _, count := range counts {
		total += count
	}
	described, err := call.gather(uint64(total), counts)
	if err != nil {
		return refuse(call.team, err)
	}
	return call.team.Do(background, &described)
}

// copiedOperands is operands for a call that reads its source and writes its destination with the CPU.
func (call *collectiveCall) copiedOperands(dstCount, srcCount uint64) (dst, src memref.Ref, err error) {
	dst, dstErr := call.memory.locateDestination(call.dest, dstCount, call.size, managedAsHost)
	src, srcErr := call.memory.locate(call.source, srcCount, call.size, managedAsHost)
	return dst, src, operandError(dstErr, srcErr)
}

//export goAllToAllStrided
func goAllToAllStrided(c *C.warprail_collective, dstStride, srcStride C.ptrdiff_t) C.int {
	t, err := self.teamForHost(c.team)
	if err != nil {
		return status(err)
	}
	call := self.collectiveCall(t, c)
	return status(call.allToAllStrided(int(dstStride), int(srcStride)))
}

// allToAllStrided exchanges a packed copy of the source.
func (call *collectiveCall) allToAllStrided(dstStride, srcStride int) error {
	if dstStride < 1 || srcStride < 1 {
		return refuse(call.team, fmt.Errorf("%w: the strides are %d and %d, and a stride must be 1 or more", errs.ErrOutOfRange, dstStride, srcStride))
	}
	count := product(call.count, uint64(call.team.Size()))
	dst, src, err := call.copiedOperands(extent(count, uint64(dstStride)), extent(count, uint64(srcStride)))
	if err != nil {
		return refuse(call.team, err)
	}
	packed := make([]byte, count*call.size)
	if err := call.memory.read(packed, src, srcStride); err != nil {
		return refuse(call.team, err)
	}
	exchange := moving(collective.AllToAll, memref.OfBytes(packed), memref.OfBytes(packed))
	if err := call.team.Do(background, &exchange); err != nil {
		return err
	}
	return call.memory.write(dst, dstStride, packed)
}

// onlyCCombines reports whether core lacks the call's reduction: one of long doubles, or a complex product.
func (call *collectiveCall) onlyCCombines() bool {
	c := call.c
	return c.type_class == C.WARPRAIL_CLASS_LONG_FLOAT || c.type_class == C.WARPRAIL_CLASS_COMPLEX && c.reduction == C.WARPRAIL_REDUCE_PROD
}

// reduceInC makes a reduction that only C can combine. It gathers a chunk at a time, which every member
// combines in the order of the ranks.
func (call *collectiveCall) reduceInC() error {
	const gatheredBytes = 4 << 20
	t, c := call.team, call.c
	dst, src, err := call.copiedOperands(call.count, call.count)
	if err != nil {
		return refuse(t, err)
	}
	if err := call.checkSameReduction(); err != nil {
		return err
	}
	size := int(call.size)
	chunk := min(src.Len(), gatheredBytes/t.Size()/size*size)
	all := make([]byte, chunk*t.Size())
	for at := 0; at < src.Len(); at += chunk {
		n := min(chunk, src.Len()-at)
		own := all[t.Rank()*n:][:n]
		if err := call.memory.read(own, src.Part(at, n), 1); err != nil {
			return refuse(t, err)
		}
		gather := moving(collective.AllGather, memref.OfBytes(all[:n*t.Size()]), memref.OfBytes(own))
		if err := t.Do(background, &gather); err != nil {
			return err
		}
		for member := 1; member < t.Size(); member++ {
			C.wr_combine(unsafe.Pointer(&all[0]), unsafe.Pointer(&all[member*n]), C.size_t(n/size), c.size, c.type_class, c.reduction)
		}
		if err := call.memory.write(dst.Part(at, n), 1, all[:n]); err != nil {
			return err
		}
	}
	return nil
}

// checkSameReduction is collective. The call signatures of reduceInC's gathers show only numbers of bytes.
func (call *collectiveCall) checkSameReduction() error {
	mine := [4]int{int(call.count), int(call.size), int(call.c.type_class), int(call.c.reduction)}
	all, err := allGather(call.team, mine)
	if err != nil {
		return err
	}
	for member, theirs := range all {
		if theirs != mine {
			return fmt.Errorf("%w: member %d has another count, type or reduction than member %d", errs.ErrMismatch, member, call.team.Rank())
		}
	}
	return nil
}
