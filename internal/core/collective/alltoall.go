package collective

import "github.com/warprail/warprail/internal/core/memref"

// minChunk keeps the chunks of a large team's windows worth a transfer each.
const minChunk = 4 << 10

// allToAll has each member read its block from every other.
func (r *Runner) allToAll() {
	c, n := &r.call, r.size()
	r.locateBlocks()
	sends, receives := r.cuts, r.dstOffsets
	exposed := c.Src // what peers may read where it lies: nothing in a call in place
	if c.Src.Len() > 0 && c.Dst.Len() > 0 && c.Src.Address() == c.Dst.Address() {
		exposed = memref.Ref{}
	}
	// A hash of each pair's count is added to balance by its sender, and taken away by its receiver. table
	// tells each peer the heap address of its block.
	longest, balance, table := 0, uint64(0), memref.Ref{}
	if c.Kind == AllToAllV {
		table = r.nextWindow()
	}
	for i := range n {
		longest = max(longest, sends[i+1]-sends[i])
		if c.Kind == AllToAllV {
			balance += Mix(uint64(r.Me*n+i+1), uint64(c.Send[i])) - Mix(uint64(i*n+r.Me+1), uint64(c.Recv[i]))
			le.PutUint64(table.Bytes()[8*i:], c.Src.HeapAddress(0)+uint64(sends[i]))
		}
	}
	p := r.agreeOnPlan(offerOf(exposed), abstain, longest, balance)
	block := func(from int) memref.Ref { return c.Dst.Part(receives[from], receives[from+1]-receives[from]) }
	switch {
	case p.balance != 0:
		r.err = ErrCounts
	case r.exchanges(p.longest*n) || r.streams(p.src || c.Kind == AllToAllV && p.exposed, p.longest):
		r.runExchange(p.longest)
	case c.Kind == AllToAll && p.src:
		for i := range n {
			from := (r.Me + i) % n
			r.get(block(from), from, p.srcAddress+uint64(sends[r.Me]))
		}
	case c.Kind == AllToAllV && p.exposed:
		r.closes = true
		places := r.bounce(1)
		for from := range n {
			wanted := block(from)
			r.get(places.Part(8*from, min(8, 8*wanted.Len())), from, table.HeapAddress(0)+uint64(8*r.Me))
		}
		r.complete()
		for i := range n {
			from := (r.Me + i) % n
			r.get(block(from), from, le.Uint64(places.Bytes()[8*from:]))
		}
	case p.longest > 0:
		r.exchangeThroughWindows(p.longest)
	}
}

// exchangeThroughWindows passes the blocks through the scratch windows. Two members swap a chunk in one
// step, so it works in place.
func (r *Runner) exchangeThroughWindows(longest int) {
	c, n := &r.call, r.size()
	src := func(to int) memref.Ref { return c.Src.Part(r.cuts[to], r.cuts[to+1]-r.cuts[to]) }
	dst := func(from int) memref.Ref {
		return c.Dst.Part(r.dstOffsets[from], r.dstOffsets[from+1]-r.dstOffsets[from])
	}
	r.move(dst(r.Me), src(r.Me))
	chunk := min(longest, max(r.quarter()/n&^63, minChunk))
	width := r.quarter() / chunk
	for at := 0; at < longest && r.err == nil; at += chunk {
		for first := 0; first < n; first += width {
			work, count := r.nextWindow(), min(width, n-first)
			for i := range count {
				if partner := (first + i + n - r.Me) % n; partner != r.Me {
					out := src(partner).Part(at, chunk)
					r.move(work.Part(i*chunk, out.Len()), out)
				}
			}
			r.sync()
			for i := range count {
				if partner := (first + i + n - r.Me) % n; partner != r.Me {
					r.get(dst(partner).Part(at, chunk), partner, work.HeapAddress(0)+uint64(i*chunk))
				}
			}
		}
	}
}
