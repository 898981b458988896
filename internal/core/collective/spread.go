package collective

import "slices"

// spread gives every member all the pieces, which their owners hold in work at the cuts. They go to
// their homes in dst, which is empty on a member that holds them all in work and wants nothing. Each
// byte crosses the network once for each island: its members fetch a share each, and then each other's.
func (t *Team) spread(dst, work Buffer) {
	if !t.tiered {
		for i := range t.size() {
			owner := (t.Me + i) % t.size()
			t.pull(dst.part(t.homes[owner], t.cuts[owner+1]-t.cuts[owner]), owner, work.Heap+uint64(t.cuts[owner]))
		}
		return
	}
	each, seat := share(t.cuts[t.size()], len(t.mates)), slices.Index(t.mates, t.Me)
	if dst.Len > 0 {
		t.pieces(seat*each, each, func(owner, at, n int) { t.pull(work.part(at, n), owner, work.Heap+uint64(at)) })
	}
	t.meet()
	for i := range t.mates {
		i = (seat + i) % len(t.mates)
		t.pieces(i*each, each, func(owner, at, n int) {
			t.pull(dst.part(t.homes[owner]+at-t.cuts[owner], n), t.mates[i], work.Heap+uint64(at))
		})
	}
}

// pieces calls f for each member's part of n bytes from start on.
func (t *Team) pieces(start, n int, f func(owner, at, n int)) {
	for i := range t.size() {
		owner := (t.Me + i) % t.size()
		if at, end := max(start, t.cuts[owner]), min(start+n, t.cuts[owner+1]); at < end {
			f(owner, at, end-at)
		}
	}
}

// broadcast has mapped members read the root's data. Over a network, each fetches a piece and spreads it.
func (t *Team) broadcast() {
	data, root := t.call.Dst, t.call.Root
	direct, step := t.agree(data, data, 0, 0).dst, t.quarter()
	if direct {
		step = data.Len
	}
	for at := 0; at < data.Len && t.err == nil; at += step {
		dst := data.part(at, step)
		work := dst
		if !direct {
			if work = t.window().part(0, dst.Len); t.Me == root {
				t.move(work, dst)
			}
			t.meet()
		}
		if t.Me == root {
			dst = Buffer{}
		}
		if len(t.islands) == 1 || t.size() == 2 {
			t.pull(dst, root, work.Heap)
			continue
		}
		if t.divide(work.Len); t.Me != root {
			mine := t.mine(work)
			t.pull(mine, root, mine.Heap)
		}
		t.meet()
		t.spread(dst, work)
	}
}

// mine is this member's piece of work.
func (t *Team) mine(work Buffer) Buffer { return work.part(t.cuts[t.Me], t.cuts[t.Me+1]-t.cuts[t.Me]) }

func (t *Team) allGather() {
	dst, src, n := t.call.Dst, t.call.Src, t.size()
	p := t.agree(src, dst, 0, 0)
	t.offsets(t.homes, t.call.Recv, dst.Len)
	copy(t.cuts, t.homes)
	switch {
	case p.src && !t.tiered:
		for i := range n {
			owner := (t.Me + i) % n
			t.pull(dst.part(t.homes[owner], t.homes[owner+1]-t.homes[owner]), owner, src.Heap)
		}
		return
	case p.dst:
		t.move(t.mine(dst), src)
		t.meet()
		t.spread(dst, dst)
		return
	}
	// Each window has the same fraction of every block, so that all members send at once.
	t.blocks = append(t.blocks[:0], t.homes...)
	steps := dst.Len/(t.quarter()-n) + 1
	for step := 0; step < steps && t.err == nil; step++ {
		for i := range n {
			length := t.blocks[i+1] - t.blocks[i]
			each := (length + steps - 1) / steps
			at := min(step*each, length)
			t.homes[i], t.cuts[i+1] = t.blocks[i]+at, t.cuts[i]+min(each, length-at)
		}
		work := t.window()
		mine := t.mine(work)
		t.move(mine, src.part(t.homes[t.Me]-t.blocks[t.Me], mine.Len))
		t.meet()
		t.spread(dst, work)
	}
}
