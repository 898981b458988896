package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/reduce"
)

// foldBlock is how much is reduced at a time, so that the partial result stays in the nearest cache.
const foldBlock = 16 << 10

// folding is the memory that reductions reuse.
type folding struct {
	partial  []byte   // the result so far, of one foldBlock
	operands [][]byte // of the members, in order
	holders  []int    // the members that hold the operands
}

// stage is the part of a reduction that one fold does. Partial results have the accumulator's type.
type stage uint8

const (
	whole         stage = iota // from the members' elements to the result
	withinDomain               // from the elements of a P2P domain's members to a partial result
	acrossDomains              // from the domains' partial results to the result
)

// widens reports whether partial results are wider than the call's elements.
func (r *Runner) widens() bool { return r.accumulator != r.call.Type }

// scale is how many times as wide they are.
func (r *Runner) scale() int {
	if r.widens() {
		return 2
	}
	return 1
}

// widths returns the size of an element that a stage reads, and of one that it writes.
func (r *Runner) widths(s stage) (in, out int) {
	in, out = r.call.Type.Size(), r.call.Type.Size()
	switch s {
	case withinDomain:
		out = r.accumulator.Size()
	case acrossDomains:
		in = r.accumulator.Size()
	}
	return in, out
}

// fold reduces, in their order, what some members hold at an address of their host heaps. dst may be this
// member's own operand, which is in own unless that is nil. One bounce buffer fills while the other is reduced.
func (r *Runner) fold(s stage, dst memref.Ref, members []int, address uint64, own []byte) {
	r.complete() // the passes below take over both batches
	remote := 0
	for _, member := range members {
		if r.mapped(member) == nil {
			remote++
		}
	}
	in, out := r.widths(s)
	length := dst.Len() / out * in // of each operand
	step := length
	if remote > 0 {
		step = roundDown(r.quarter()/remote, in)
	}
	request := func(pass int) {
		for i, k := 0, 0; i < len(members) && pass*step < length; i++ {
			if r.mapped(members[i]) == nil {
				r.addToBatch(pass%2, r.bounce(pass).Part(k*step, min(step, length-pass*step)), members[i], address+uint64(pass*step))
				k++
			}
		}
	}
	request(0)
	for pass := 0; pass*step < length; pass++ {
		request(pass + 1)
		r.awaitBatch(pass % 2)
		if r.err != nil {
			return
		}
		result, bounce := dst.Part(pass*step/in*out, step/in*out), r.bounce(pass)
		landed := bounce.Bytes()
		r.folding.operands = r.folding.operands[:0]
		for _, member := range members {
			if member == r.Me && own != nil {
				r.folding.operands = append(r.folding.operands, own[pass*step:])
			} else if peer := r.mapped(member); peer != nil {
				r.folding.operands = append(r.folding.operands, peer.Host.Bytes[address+uint64(pass*step):])
			} else {
				r.folding.operands, landed = append(r.folding.operands, landed), landed[step:]
			}
		}
		r.combineOperands(s, result.Bytes(), r.folding.operands)
		clear(r.folding.operands)
	}
}

// combineOperands reduces the operands, in their order, into dst, a foldBlock of partial results at a time.
func (r *Runner) combineOperands(s stage, dst []byte, operands [][]byte) {
	r.folding.partial = slices.Grow(r.folding.partial[:0], foldBlock)
	in, out := r.widths(s)
	width := r.accumulator.Size()
	count, block := len(dst)/out, foldBlock/width
	for at := 0; at < count; at += block {
		n := min(block, count-at)
		result := dst[at*out:][:n*out]
		partial := result
		if out != width {
			partial = r.folding.partial[:n*width]
		}
		if in == width {
			r.combineBlock(partial, operands, at*in)
		} else {
			r.accumulateBlock(partial, operands, at*in)
		}
		if s != withinDomain {
			r.finish(result, partial)
		}
	}
}

// combineBlock reduces operands of the accumulator's type, from the byte at on. It writes dst last, since
// that may be one of them.
func (r *Runner) combineBlock(dst []byte, operands [][]byte, at int) {
	end := at + len(dst)
	sum, last := operands[0][at:end], len(operands)-1
	if last == 0 {
		copy(dst, sum)
		return
	}
	partial := r.folding.partial[:len(dst)]
	for _, operand := range operands[1:last] {
		r.combine(partial, sum, operand[at:end])
		sum = partial
	}
	r.combine(dst, sum, operands[last][at:end])
}

// accumulateBlock reduces operands of 16-bit floats, from the byte at on, into the float32s of dst.
func (r *Runner) accumulateBlock(dst []byte, operands [][]byte, at int) {
	end := at + len(dst)/2
	reduce.Widen(dst, operands[0][at:end], r.call.Type)
	for _, operand := range operands[1:] {
		reduce.Accumulate(dst, operand[at:end], r.call.Type, r.call.Op)
	}
}

// finish makes the result from the partial result of all members, which it may change. The two are the same
// memory, or apart.
func (r *Runner) finish(result, partial []byte) {
	if r.call.Op == reduce.Average {
		reduce.Divide(partial, r.accumulator, r.size())
	}
	if r.widens() {
		reduce.Narrow(result, partial, r.call.Type)
	} else if len(result) > 0 && &result[0] != &partial[0] {
		copy(result, partial)
	}
}
