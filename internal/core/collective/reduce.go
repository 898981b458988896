package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/memref"
)

// foldBlock is how much is reduced at a time, so that the partial result stays in the nearest cache.
const foldBlock = 16 << 10

// folding is the memory that reductions reuse.
type folding struct {
	partial  []byte   // the result so far, of one foldBlock
	operands [][]byte // of the members, in order
	holders  []int    // the members that hold the operands
}

// fold reduces, in their order, what some members hold at an address of their host heaps. dst is host
// memory, and may be this member's own operand. One bounce buffer fills while the other is reduced.
func (r *Runner) fold(dst memref.Ref, members []int, address uint64) {
	r.complete() // get uses the bounce buffers too
	remote := 0
	for _, member := range members {
		if r.mapped(member) == nil {
			remote++
		}
	}
	step := dst.Len()
	if remote > 0 {
		step = r.quarter() / remote &^ 7
		if step > 64 {
			step &^= 63
		}
	}
	request := func(pass int) {
		for i, k := 0, 0; i < len(members) && pass*step < dst.Len(); i++ {
			if r.mapped(members[i]) == nil {
				r.addToBatch(pass%2, r.bounce(pass).Part(k*step, min(step, dst.Len()-pass*step)), members[i], address+uint64(pass*step))
				k++
			}
		}
	}
	request(0)
	for pass := 0; pass*step < dst.Len(); pass++ {
		request(pass + 1)
		r.awaitBatch(pass % 2)
		if r.err != nil {
			return
		}
		out, bounce := dst.Part(pass*step, step), r.bounce(pass)
		landed := bounce.Bytes()
		r.folding.operands = r.folding.operands[:0]
		for _, member := range members {
			if peer := r.mapped(member); peer != nil {
				r.folding.operands = append(r.folding.operands, peer.Host.Bytes[address+uint64(pass*step):])
			} else {
				r.folding.operands, landed = append(r.folding.operands, landed), landed[step:]
			}
		}
		r.combineAll(out.Bytes())
	}
}

func (r *Runner) combineAll(dst []byte) {
	last := len(r.folding.operands) - 1
	if last == 0 {
		copy(dst, r.folding.operands[0])
		return
	}
	r.folding.partial = slices.Grow(r.folding.partial[:0], foldBlock)
	for at := 0; at < len(dst); at += foldBlock {
		end := min(at+foldBlock, len(dst))
		sum, partial := r.folding.operands[0][at:end], r.folding.partial[:end-at]
		for _, operand := range r.folding.operands[1:last] {
			r.combine(partial, sum, operand[at:end])
			sum = partial
		}
		r.combine(dst[at:end], sum, r.folding.operands[last][at:end])
	}
}

// scatter reduces what all members hold at an address, so that each has its chunk of the result in
// work, which may be that same memory. The members of each P2P domain first reduce the domain's own
// operands, a share each.
func (r *Runner) scatter(work memref.Ref, address uint64) {
	if !r.hierarchical {
		r.fold(r.ownChunk(work), r.everyone(), address+uint64(r.cuts[r.Me]))
		return
	}
	total := r.cuts[r.size()]
	each := share(total, len(r.localDomain))
	at := slices.Index(r.localDomain, r.Me) * each
	r.fold(work.Part(0, total).Part(at, each), r.localDomain, address+uint64(at))
	r.sync()
	for at = r.cuts[r.Me]; at < r.cuts[r.Me+1] && r.err == nil; {
		end := r.cuts[r.Me+1]
		r.folding.holders = r.folding.holders[:0]
		for _, domain := range r.domains {
			each := share(total, len(domain))
			r.folding.holders, end = append(r.folding.holders, domain[at/each]), min(end, (at/each+1)*each)
		}
		r.fold(work.Part(at, end-at), r.folding.holders, work.HeapAddress(0)+uint64(at))
		at = end
	}
}

func (r *Runner) everyone() []int {
	r.folding.holders = r.folding.holders[:0]
	for member := range r.size() {
		r.folding.holders = append(r.folding.holders, member)
	}
	return r.folding.holders
}

// onHost returns b, or the zero Ref for device memory, which the CPU cannot reduce where it lies.
func onHost(b memref.Ref) memref.Ref {
	if b.OnDevice() {
		return memref.Ref{}
	}
	return b
}

// reduce scatters the result, and then spreads it or has the root gather it.
func (r *Runner) reduce() {
	c := &r.call
	p := r.agreeOnPlan(onHost(c.Src), onHost(c.Dst), 0, 0)
	direct, step := p.src && p.dst && c.Kind == AllReduce, r.quarter()
	if direct {
		step = c.Src.Len()
	}
	for at := 0; at < c.Src.Len() && r.err == nil; at += step {
		src, dst := c.Src.Part(at, step), c.Dst.Part(at, step)
		work := dst
		if !direct {
			work = r.nextWindow().Part(0, src.Len())
		}
		if !p.src {
			r.move(work, src)
			r.sync()
			src = work
		}
		r.divide(work.Len())
		r.scatter(work, src.HeapAddress(0))
		r.sync()
		if c.Kind == AllReduce {
			r.spread(dst, work)
		} else {
			r.eachPiece(0, dst.Len(), func(owner, at, n int) { r.get(dst.Part(at, n), owner, work.HeapAddress(0)+uint64(at)) })
		}
	}
}

func (r *Runner) reduceScatter() {
	dst, src, n := r.call.Dst, r.call.Src, r.size()
	if r.agreeOnPlan(onHost(src), memref.Ref{}, 0, 0).src && !r.hierarchical {
		mine := src.HeapAddress(0) + uint64(r.Me*dst.Len())
		if !dst.OnDevice() {
			r.fold(dst, r.everyone(), mine)
			return
		}
		for at := 0; at < dst.Len() && r.err == nil; at += r.quarter() {
			work := r.nextWindow().Part(0, dst.Len()-at)
			r.fold(work, r.everyone(), mine+uint64(at))
			r.move(dst.Part(at, work.Len()), work)
			r.complete()
		}
		return
	}
	step := r.quarter() / n &^ 7
	for at := 0; at < dst.Len() && r.err == nil; at += step {
		work, each := r.nextWindow(), min(step, dst.Len()-at)
		for i := range n {
			r.cuts[i], r.cuts[i+1] = i*each, (i+1)*each
			r.move(work.Part(i*each, each), src.Part(i*dst.Len()+at, each))
		}
		r.sync()
		r.scatter(work, work.HeapAddress(0))
		r.move(dst.Part(at, each), r.ownChunk(work))
	}
}
