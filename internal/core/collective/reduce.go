package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/memref"
)

// separatesPartials reports whether the domains' partial results are too wide to replace the operands.
func (r *Runner) separatesPartials() bool { return r.hierarchical && r.widens() }

// operandRoom is how much of a window the operands of a reduction may fill. Separate partial results take the rest.
func (r *Runner) operandRoom() int {
	if r.separatesPartials() {
		return r.quarter() / 3 &^ 63
	}
	return r.quarter()
}

// nextWork returns the places in the next window for n bytes of operands, and for their partial results.
func (r *Runner) nextWork(n int) (work, partials memref.Ref) {
	window := r.nextWindow()
	work = window.Part(0, n)
	if r.separatesPartials() {
		return work, window.Part(r.operandRoom(), 2*n)
	}
	return work, work
}

// reduceByDomains reduces what all members hold at an address, so that each has its chunk of the result in
// work, which may be that same memory. The members of each P2P domain first reduce the domain's own
// operands into partials, a share each.
func (r *Runner) reduceByDomains(work, partials memref.Ref, address uint64) {
	total, scale := r.cuts[r.size()], r.scale()
	each := share(total, len(r.localDomain))
	at := slices.Index(r.localDomain, r.Me) * each
	r.fold(withinDomain, partials.Part(0, scale*total).Part(scale*at, scale*each), r.localDomain, address+uint64(at), nil)
	r.sync()
	for at = r.cuts[r.Me]; at < r.cuts[r.Me+1] && r.err == nil; {
		end := r.cuts[r.Me+1]
		r.folding.holders = r.folding.holders[:0]
		for _, domain := range r.domains {
			each := share(total, len(domain))
			r.folding.holders, end = append(r.folding.holders, domain[at/each]), min(end, (at/each+1)*each)
		}
		r.fold(acrossDomains, work.Part(at, end-at), r.folding.holders, partials.HeapAddress(0)+uint64(scale*at), nil)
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

// reduceWhole makes a long reduce or all-reduce.
func (r *Runner) reduceWhole() {
	c := &r.call
	p := r.agreeOnPlan(offerOf(c.Src), offerOf(c.Dst), 0, 0)
	if longest := r.longestBlock(); c.Kind == AllReduce && r.streams(p.src, longest) {
		r.runExchange(longest)
		return
	}
	r.reduceInChunks(p)
}

// reduceInChunks gives each member a chunk of the result, and then spreads the chunks or has the root read them.
func (r *Runner) reduceInChunks(p plan) {
	c := &r.call
	direct, step := p.src && p.dst && c.Kind == AllReduce && !r.separatesPartials(), r.operandRoom()
	if direct {
		step = c.Src.Len()
	}
	for at := 0; at < c.Src.Len() && r.err == nil; at += step {
		src, dst := c.Src.Part(at, step), c.Dst.Part(at, step)
		work, partials := dst, dst
		if !direct {
			work, partials = r.nextWork(src.Len())
		}
		r.divide(work.Len())
		own, address := r.ownChunk(src), p.srcAddress+uint64(at)
		if !p.src {
			r.stageOperands(work.Bytes(), src.Bytes())
			r.sync()
			address = work.HeapAddress(0)
		}
		if r.hierarchical {
			r.reduceByDomains(work, partials, address)
		} else {
			r.fold(whole, r.ownChunk(work), r.everyone(), address+uint64(r.cuts[r.Me]), own.Bytes())
		}
		r.sync()
		if c.Kind == AllReduce {
			r.spread(dst, work)
		} else {
			r.eachPiece(0, dst.Len(), func(owner, at, n int) { r.get(dst.Part(at, n), owner, work.HeapAddress(0)+uint64(at)) })
		}
	}
}

// stageOperands copies to a window the chunks of src that other members read.
func (r *Runner) stageOperands(window, src []byte) {
	start, end := r.cuts[r.Me], r.cuts[r.Me+1]
	if r.hierarchical {
		end = start
	}
	r.copy(window[:start], src)
	r.copy(window[end:], src[end:])
}

// reduceScatter has each member reduce its own block, of equal blocks or of counted ones.
func (r *Runner) reduceScatter() {
	dst, src, blocks := r.call.Dst, r.call.Src, r.blocks
	r.offsets(blocks, r.call.Send, src.Len())
	p := r.agreeOnPlan(offerOf(src), abstain, 0, 0)
	if longest := r.longestBlock(); r.streams(p.src, longest) {
		r.runExchange(longest)
		return
	}
	if p.src && !r.hierarchical {
		r.fold(whole, dst, r.everyone(), p.srcAddress+uint64(blocks[r.Me]), nil)
		return
	}
	// The blocks that have bytes left share each window equally.
	for at := 0; r.err == nil; {
		unfinished := r.blocksLongerThan(at)
		if unfinished == 0 {
			return
		}
		step := roundDown(r.operandRoom()/unfinished, r.call.Type.Size())
		work, partials := r.nextWork(step * unfinished)
		chunkOf := func(member int) []byte { return part(src.Bytes()[blocks[member]:blocks[member+1]], at, step) }
		r.cuts[0] = 0
		for i := range r.size() {
			r.cuts[i+1] = r.cuts[i] + len(chunkOf(i))
			if i != r.Me || r.hierarchical {
				r.copy(work.Bytes()[r.cuts[i]:r.cuts[i+1]], chunkOf(i))
			}
		}
		r.sync()
		if r.hierarchical {
			r.reduceByDomains(work, partials, work.HeapAddress(0))
			r.move(dst.Part(at, step), r.ownChunk(work))
		} else {
			r.fold(whole, dst.Part(at, step), r.everyone(), work.HeapAddress(0)+uint64(r.cuts[r.Me]), chunkOf(r.Me))
		}
		at += step
	}
}

func (r *Runner) blocksLongerThan(n int) (count int) {
	for i := range r.size() {
		if r.blocks[i+1]-r.blocks[i] > n {
			count++
		}
	}
	return count
}
