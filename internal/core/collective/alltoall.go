package collective

// leastPiece keeps the pieces of a large team's windows worth a transfer each.
const leastPiece = 4 << 10

// allToAll has each member read its block from every other.
func (t *Team) allToAll() {
	c, n := &t.call, t.size()
	sends, receives := t.cuts, t.homes
	t.offsets(sends, c.Send, c.Src.Len)
	t.offsets(receives, c.Recv, c.Dst.Len)
	exposed := c.Src
	if c.Src.Len > 0 && c.Dst.Len > 0 && c.Src.Address() == c.Dst.Address() {
		exposed = Buffer{}
	}
	// Each pair's count is added by its sender and taken away by its receiver.
	longest, balance, table := 0, uint64(0), t.window()
	for i := range n {
		longest = max(longest, sends[i+1]-sends[i])
		if c.Kind == AllToAllV {
			balance += Mix(uint64(t.Me*n+i+1), uint64(c.Send[i])) - Mix(uint64(i*n+t.Me+1), uint64(c.Recv[i]))
			le.PutUint64(table.Host[8*i:], c.Src.Heap+uint64(sends[i]))
		}
	}
	p := t.agree(exposed, Buffer{}, longest, balance)
	block := func(from int) Buffer { return c.Dst.part(receives[from], receives[from+1]-receives[from]) }
	switch {
	case p.balance != 0:
		t.err = ErrCounts
	case c.Kind == AllToAll && p.src:
		for i := range n {
			from := (t.Me + i) % n
			t.pull(block(from), from, c.Src.Heap+uint64(sends[t.Me]))
		}
	case c.Kind == AllToAllV && p.exposed:
		places := t.landing(1)
		for from := range n {
			t.pull(places.part(8*from, min(8, 8*block(from).Len)), from, table.Heap+uint64(8*t.Me))
		}
		t.settle()
		for i := range n {
			from := (t.Me + i) % n
			t.pull(block(from), from, le.Uint64(places.Host[8*from:]))
		}
	case p.longest > 0:
		t.swap(p.longest)
	}
}

// swap passes the blocks through windows. Two members swap a piece in one step, so it works in place.
func (t *Team) swap(longest int) {
	c, n := &t.call, t.size()
	src := func(to int) Buffer { return c.Src.part(t.cuts[to], t.cuts[to+1]-t.cuts[to]) }
	dst := func(from int) Buffer { return c.Dst.part(t.homes[from], t.homes[from+1]-t.homes[from]) }
	t.move(dst(t.Me), src(t.Me))
	piece := min(longest, max(t.quarter()/n&^63, leastPiece))
	width := t.quarter() / piece
	for at := 0; at < longest && t.err == nil; at += piece {
		for first := 0; first < n; first += width {
			work, count := t.window(), min(width, n-first)
			for i := range count {
				if partner := (first + i + n - t.Me) % n; partner != t.Me {
					out := src(partner).part(at, piece)
					t.move(work.part(i*piece, out.Len), out)
				}
			}
			t.meet()
			for i := range count {
				if partner := (first + i + n - t.Me) % n; partner != t.Me {
					t.pull(dst(partner).part(at, piece), partner, work.Heap+uint64(i*piece))
				}
			}
		}
	}
}
