package main

// #include "calls.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/warprail/warprail/pkg/shmem"
)

//export goCollective
func goCollective(c *C.warprail_collective) C.int {
	if err := self.awaitStreams(c.team); err != nil {
		return status(err)
	}
	t := self.teams.all[c.team]
	if err := self.finishMemopsOn(destOf(c), sourceOf(c)); err != nil {
		return status(refuse(t, err))
	}
	return status(self.run(t, c))
}

func (p *process) run(t *shmem.Team, c *C.warprail_collective) error {
	switch {
	case c.kind == C.WARPRAIL_CALL_COLLECT:
		return p.collect(t, c)
	case c.kind == C.WARPRAIL_CALL_REDUCE && c.type_class >= C.WARPRAIL_CLASS_LONG_FLOAT:
		return p.reduceWide(t, c)
	case c.kind == C.WARPRAIL_CALL_BROADCAST && p.gpu == nil:
		return p.broadcast(t, c)
	}
	call, err := p.collective(t, c)
	if err != nil {
		return refuse(t, err)
	}
	return t.Do(background, call)
}

// refuse fails a collective call before it has met. If the job is to go on, the members that are
// waiting must fail too, or this PE's next call would pair with theirs.
func refuse(t *shmem.Team, why error) error {
	if C.wr_has_handler() {
		_ = t.Do(background, shmem.Collective{}) // always an error
	}
	return why
}

//export goAllToAllStrided
func goAllToAllStrided(c *C.warprail_collective, dstStride, srcStride C.ptrdiff_t) C.int {
	if err := self.awaitStreams(c.team); err != nil {
		return status(err)
	}
	return status(self.allToAllStrided(self.teams.all[c.team], c, int64(dstStride), int64(srcStride)))
}

// allToAllStrided exchanges a packed copy of the source.
func (p *process) allToAllStrided(t *shmem.Team, c *C.warprail_collective, dstStride, srcStride int64) error {
	if dstStride < 1 || srcStride < 1 {
		return refuse(t, fmt.Errorf("%w: the strides are %d and %d, and a stride must be 1 or more", shmem.ErrOutOfRange, dstStride, srcStride))
	}
	count, size := product(uint64(c.count), uint64(t.Size())), uint64(c.size)
	dst, dstErr := p.strided(destOf(c), count, size, uint64(dstStride))
	dstErr = cmp.Or(dstErr, p.checkDestination(destOf(c), c.count))
	src, srcErr := p.strided(sourceOf(c), count, size, uint64(srcStride))
	if err := operandError(dstErr, srcErr); err != nil {
		return refuse(t, err)
	}
	packed := make([]byte, count*size)
	if err := p.read(packed, src); err != nil {
		return refuse(t, err)
	}
	if err := t.Do(background, shmem.AllToAll(shmem.Slice(packed), shmem.Slice(packed))); err != nil {
		return err
	}
	return p.write(dst, packed)
}

// goResume is goCollective for a barrier in which C has voted, so that others may have completed it.
//
//export goResume
func goResume(c *C.warprail_collective) C.int {
	t := self.teams.all[c.team]
	err := self.run(t, c)
	if err != nil && !errors.Is(err, shmem.ErrMismatch) {
		circle, _ := self.Team(t)
		circle.Break(err)
	}
	return status(err)
}

// product saturates, at a length that locate refuses.
func product(a, b uint64) uint64 {
	if high, low := bits.Mul64(a, b); high == 0 {
		return low
	}
	return ^uint64(0)
}

func destOf(c *C.warprail_collective) C.uintptr_t   { return C.uintptr_t(uintptr(c.dest)) }
func sourceOf(c *C.warprail_collective) C.uintptr_t { return C.uintptr_t(uintptr(c.source)) }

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

// operands are a call's destination and source, of those lengths.
func operands[T any](p *process, c *C.warprail_collective, dstLength, srcLength uint64) (dst, src shmem.Span[T], err error) {
	dst, dstErr := span[T](p, destOf(c), dstLength, p.nvshmem)
	src, srcErr := span[T](p, sourceOf(c), srcLength, p.nvshmem)
	dstErr = cmp.Or(dstErr, p.checkDestination(destOf(c), C.size_t(dstLength)))
	return dst, src, operandError(dstErr, srcErr)
}

func checkRoot(t *shmem.Team, root C.int) error {
	if root < 0 || int(root) >= t.Size() {
		return fmt.Errorf("%w: the root is %d, in a team of %d", shmem.ErrOutOfRange, root, t.Size())
	}
	return nil
}

// collective is any call that takes one step, and so can also be left to a stream.
func (p *process) collective(t *shmem.Team, c *C.warprail_collective) (shmem.Collective, error) {
	block, n := product(uint64(c.count), uint64(c.size)), uint64(t.Size())
	switch c.kind {
	case C.WARPRAIL_CALL_BARRIER:
		return shmem.Barrier(), nil
	case C.WARPRAIL_CALL_SYNC:
		return shmem.Sync(), nil
	case C.WARPRAIL_CALL_BROADCAST: // as a gather from the root alone, it fills the root's dest too
		if err := checkRoot(t, c.root); err != nil {
			return shmem.Collective{}, err
		}
		counts := make([]int, n)
		counts[c.root] = int(block)
		dst, src, err := operands[byte](p, c, block, uint64(counts[t.Rank()]))
		return shmem.AllGatherV(dst, src, counts), err
	case C.WARPRAIL_CALL_FCOLLECT:
		dst, src, err := operands[byte](p, c, product(block, n), block)
		return shmem.AllGather(dst, src), err
	case C.WARPRAIL_CALL_ALLTOALL:
		dst, src, err := operands[byte](p, c, product(block, n), product(block, n))
		return shmem.AllToAll(dst, src), err
	case C.WARPRAIL_CALL_REDUCE, C.WARPRAIL_CALL_REDUCE_SCATTER:
		if describe, ok := reductions[[2]int{int(c.type_class), int(c.size)}]; ok && c.reduction >= 1 && int(c.reduction) < len(ops) {
			return describe(p, c, n)
		}
	}
	return shmem.Collective{}, fmt.Errorf("%w: collective %d, with reduction %d, on elements of class %d and %d bytes", shmem.ErrNotSupported, c.kind, c.reduction, c.type_class, c.size)
}

var ops = [...]shmem.Op{
	C.WARPRAIL_REDUCE_SUM: shmem.Sum, C.WARPRAIL_REDUCE_PROD: shmem.Product, C.WARPRAIL_REDUCE_MIN: shmem.Min, C.WARPRAIL_REDUCE_MAX: shmem.Max,
	C.WARPRAIL_REDUCE_AND: shmem.And, C.WARPRAIL_REDUCE_OR: shmem.Or, C.WARPRAIL_REDUCE_XOR: shmem.Xor,
}

// reductions is by class and size.
var reductions = map[[2]int]func(*process, *C.warprail_collective, uint64) (shmem.Collective, error){
	{C.WARPRAIL_CLASS_SIGNED, 1}: reduction[int8], {C.WARPRAIL_CLASS_UNSIGNED, 1}: reduction[uint8],
	{C.WARPRAIL_CLASS_SIGNED, 2}: reduction[int16], {C.WARPRAIL_CLASS_UNSIGNED, 2}: reduction[uint16],
	{C.WARPRAIL_CLASS_SIGNED, 4}: reduction[int32], {C.WARPRAIL_CLASS_UNSIGNED, 4}: reduction[uint32],
	{C.WARPRAIL_CLASS_SIGNED, 8}: reduction[int64], {C.WARPRAIL_CLASS_UNSIGNED, 8}: reduction[uint64],
	{C.WARPRAIL_CLASS_FLOAT, 2}: reduction[shmem.Float16], {C.WARPRAIL_CLASS_BFLOAT, 2}: reduction[shmem.BFloat16],
	{C.WARPRAIL_CLASS_FLOAT, 4}: reduction[float32], {C.WARPRAIL_CLASS_FLOAT, 8}: reduction[float64],
}

func reduction[T any](p *process, c *C.warprail_collective, members uint64) (shmem.Collective, error) {
	count := uint64(c.count)
	if c.kind == C.WARPRAIL_CALL_REDUCE {
		dst, src, err := operands[T](p, c, count, count)
		return shmem.AllReduce(dst, src, ops[c.reduction]), err
	}
	dst, src, err := operands[T](p, c, count, product(count, members))
	return shmem.ReduceScatter(dst, src, ops[c.reduction]), err
}

// onHost is the bytes of count elements, in a PE without a GPU.
func (p *process) onHost(at unsafe.Pointer, count, size C.size_t) ([]byte, error) {
	l, err := p.locate(C.uintptr_t(uintptr(at)), uint64(count), uint64(size), false)
	if err != nil {
		return nil, err
	}
	return elements[byte](l, int(count*size)), nil
}

// broadcast spreads the root's load over a network, where there is only host memory.
func (p *process) broadcast(t *shmem.Team, c *C.warprail_collective) error {
	dst, err := p.onHost(c.dest, c.count, c.size)
	err = cmp.Or(err, p.checkDestination(destOf(c), c.count))
	data := dst
	if err == nil && int(c.root) == t.Rank() {
		data, err = p.onHost(c.source, c.count, c.size)
	}
	if err != nil {
		return refuse(t, err)
	}
	if err = t.Do(background, shmem.Broadcast(shmem.Slice(data), int(c.root))); err == nil && int(c.root) == t.Rank() {
		copy(dst, data)
	}
	return err
}

func (p *process) collect(t *shmem.Team, c *C.warprail_collective) error {
	mine := product(uint64(c.count), uint64(c.size))
	if _, _, err := operands[byte](p, c, 0, mine); err != nil {
		return refuse(t, err)
	}
	counts, total := make([]int, t.Size()), 0
	if err := t.Do(background, shmem.AllGather(shmem.Slice(counts), shmem.Slice([]int{int(mine)}))); err != nil {
		return err
	}
	for _, count := range counts {
		total += count
	}
	dst, src, err := operands[byte](p, c, uint64(total), mine)
	if err != nil {
		return refuse(t, err)
	}
	return t.Do(background, shmem.AllGatherV(dst, src, counts))
}

// reduceWide gathers a piece at a time, which every member combines in the order of the ranks.
func (p *process) reduceWide(t *shmem.Team, c *C.warprail_collective) error {
	const room = 4 << 20
	dst, dstErr := p.strided(destOf(c), uint64(c.count), uint64(c.size), 1)
	dstErr = cmp.Or(dstErr, p.checkDestination(destOf(c), c.count))
	src, srcErr := p.strided(sourceOf(c), uint64(c.count), uint64(c.size), 1)
	if err := operandError(dstErr, srcErr); err != nil {
		return refuse(t, err)
	}
	claims := make([][4]int, t.Size())
	mine := [4]int{int(c.count), int(c.size), int(c.type_class), int(c.reduction)}
	if err := t.Do(background, shmem.AllGather(shmem.Slice(claims), shmem.Slice([][4]int{mine}))); err != nil {
		return err
	}
	for member, theirs := range claims {
		if theirs != mine {
			return fmt.Errorf("%w: member %d has another count, type or reduction than member %d", shmem.ErrMismatch, member, t.Rank())
		}
	}
	size, total := int(c.size), int(c.count*c.size)
	piece := min(total, room/t.Size()/size*size)
	all := make([]byte, piece*t.Size())
	for at := 0; at < total; at += piece {
		n := min(piece, total-at)
		own := all[t.Rank()*n:][:n]
		if err := p.read(own, src); err != nil {
			return refuse(t, err)
		}
		if err := t.Do(background, shmem.AllGather(shmem.Slice(all[:n*t.Size()]), shmem.Slice(own))); err != nil {
			return err
		}
		for member := 1; member < t.Size(); member++ {
			C.wr_combine(unsafe.Pointer(&all[0]), unsafe.Pointer(&all[member*n]), C.size_t(n/size), c.size, c.type_class, c.reduction)
		}
		if err := p.write(dst, all[:n]); err != nil {
			return err
		}
		src.address, dst.address = src.address+uint64(n), dst.address+uint64(n)
	}
	return nil
}
