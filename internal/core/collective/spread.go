package collective

import (
	"slices"

	"github.com/warprail/warprail/internal/core/memref"
)

// spread gives every member all the chunks, which their owners hold in work at the cuts. They go to
// dstOffsets in dst, which is empty on a member that holds them all in work and wants nothing. Each
// byte crosses the network once for each P2P domain: its members fetch a share each, and then each other's.
func (r *Runner) spread(dst, work memref.Ref) {
	if !r.hierarchical {
		for i := range r.size() {
			owner := (r.Me + i) % r.size()
			r.get(dst.Part(r.dstOffsets[owner], r.cuts[owner+1]-r.cuts[owner]), owner, work.HeapAddress(0)+uint64(r.cuts[owner]))
		}
		return
	}
	each, localIndex := share(r.cuts[r.size()], len(r.localDomain)), slices.Index(r.localDomain, r.Me)
	if dst.Len() > 0 {
		r.eachPiece(localIndex*each, each, func(owner, at, n int) { r.get(work.Part(at, n), owner, work.HeapAddress(0)+uint64(at)) })
	}
	r.sync()
	for i := range r.localDomain {
		i = (localIndex + i) % len(r.localDomain)
		r.eachPiece(i*each, each, func(owner, at, n int) {
			r.get(dst.Part(r.dstOffsets[owner]+at-r.cuts[owner], n), r.localDomain[i], work.HeapAddress(0)+uint64(at))
		})
	}
}

// eachPiece calls f for each member's part of n bytes from start on.
func (r *Runner) eachPiece(start, n int, f func(owner, at, n int)) {
	for i := range r.size() {
		owner := (r.Me + i) % r.size()
		if at, end := max(start, r.cuts[owner]), min(start+n, r.cuts[owner+1]); at < end {
			f(owner, at, end-at)
		}
	}
}

// broadcast has mapped members read the root's data. Over a network, each fetches a chunk and spreads it.
func (r *Runner) broadcast() {
	c, isRoot, offered := &r.call, r.Me == r.call.Root, abstain
	if isRoot {
		offered = offerOf(c.Src)
	}
	p, spreads := r.agreeOnPlan(offered, offerOf(c.Dst), 0, 0), len(r.domains) > 1 && r.size() > 2
	direct, step := p.src && (p.dst || !spreads), r.quarter()
	if direct {
		step = c.Dst.Len()
	}
	for at := 0; at < c.Dst.Len() && r.err == nil; at += step {
		dst := c.Dst.Part(at, step)
		work, address := dst, p.srcAddress
		if !direct {
			work = r.nextWindow().Part(0, dst.Len())
			if isRoot {
				r.move(work, c.Src.Part(at, step))
			}
			r.sync()
			address = work.HeapAddress(0)
		}
		if isRoot {
			r.move(dst, c.Src.Part(at, step))
			dst = memref.Ref{}
		}
		if !spreads {
			r.get(dst, c.Root, address)
			continue
		}
		r.divide(work.Len())
		if !isRoot {
			r.get(r.ownChunk(work), c.Root, address+uint64(r.cuts[r.Me]))
		}
		r.sync()
		r.spread(dst, work)
	}
}

// ownChunk is this member's chunk of work.
func (r *Runner) ownChunk(work memref.Ref) memref.Ref {
	return work.Part(r.cuts[r.Me], r.cuts[r.Me+1]-r.cuts[r.Me])
}

func (r *Runner) allGather() {
	dst, src, n := r.call.Dst, r.call.Src, r.size()
	p := r.agreeOnPlan(offerOf(src), offerOf(dst), 0, 0)
	r.offsets(r.dstOffsets, r.call.Recv, dst.Len())
	copy(r.cuts, r.dstOffsets)
	switch longest := r.longestBlock(); {
	case r.streams(p.src || p.dst, longest):
		r.runExchange(longest)
		return
	case p.src && !r.hierarchical:
		for i := range n {
			owner := (r.Me + i) % n
			r.get(dst.Part(r.dstOffsets[owner], r.dstOffsets[owner+1]-r.dstOffsets[owner]), owner, p.srcAddress)
		}
		return
	case p.dst:
		r.move(r.ownChunk(dst), src)
		r.sync()
		r.spread(dst, dst)
		return
	}
	// Each window has the same fraction of every block, so that all members send at once.
	copy(r.blocks, r.dstOffsets)
	steps := dst.Len()/(r.quarter()-n) + 1
	for step := 0; step < steps && r.err == nil; step++ {
		for i := range n {
			length := r.blocks[i+1] - r.blocks[i]
			each := (length + steps - 1) / steps
			at := min(step*each, length)
			r.dstOffsets[i], r.cuts[i+1] = r.blocks[i]+at, r.cuts[i]+min(each, length-at)
		}
		work := r.nextWindow()
		mine := r.ownChunk(work)
		r.move(mine, src.Part(r.dstOffsets[r.Me]-r.blocks[r.Me], mine.Len()))
		r.sync()
		r.spread(dst, work)
	}
}
