package collective

// This file has the long gather and scatter. Each block has one reader, so it crosses the network at most
// once whatever the P2P domains. The root copies its own block, and so where that lies is no part of the plan.

// gather has the root read every other member's source.
func (r *Runner) gather() {
	c, n, block := &r.call, r.size(), r.call.Src.Len()
	isRoot, offered := r.Me == c.Root, abstain
	if !isRoot {
		offered = offerOf(c.Src)
	}
	p, step := r.agreeOnPlan(offered, abstain, 0, 0), r.quarter()
	if p.src {
		step = block
	}
	if isRoot {
		r.move(c.Dst.Part(r.Me*block, block), c.Src)
	}
	for at := 0; at < block && r.err == nil; at += step {
		length, address := min(step, block-at), p.srcAddress
		if !p.src {
			work := r.nextWindow().Part(0, length)
			if !isRoot {
				r.move(work, c.Src.Part(at, length))
			}
			r.sync()
			address = work.HeapAddress(0)
		}
		for i := 1; i < n && isRoot; i++ {
			from := (r.Me + i) % n
			r.get(c.Dst.Part(from*block+at, length), from, address)
		}
	}
}

// scatter has each member read its block from the root.
func (r *Runner) scatter() {
	c, n, block := &r.call, r.size(), r.call.Dst.Len()
	isRoot, offered := r.Me == c.Root, abstain
	if isRoot {
		offered = offerOf(c.Src)
	}
	p := r.agreeOnPlan(offered, abstain, 0, 0)
	if isRoot {
		r.move(c.Dst, c.Src.Part(r.Me*block, block))
	}
	if p.src || n == 1 {
		if !isRoot {
			r.get(c.Dst, c.Root, p.srcAddress+uint64(r.Me*block))
		}
		return
	}
	// A window has a part of each block, starting with that of the member after the root.
	step := roundDown(r.quarter()/(n-1), 1)
	for at := 0; at < block && r.err == nil; at += step {
		work, length := r.nextWindow(), min(step, block-at)
		for i := 1; i < n && isRoot; i++ {
			r.move(work.Part((i-1)*step, length), c.Src.Part((r.Me+i)%n*block+at, length))
		}
		r.sync()
		if !isRoot {
			r.get(c.Dst.Part(at, length), c.Root, work.HeapAddress(0)+uint64((r.Me-c.Root-1+n)%n*step))
		}
	}
}
