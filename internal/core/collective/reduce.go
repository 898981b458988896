package collective

import "slices"

// foldBlock is how much is reduced at a time, so that the partial result stays in the nearest cache.
const foldBlock = 16 << 10

// folder is room for reductions.
type folder struct {
	partial  []byte
	operands [][]byte
	holders  []int
	blocks   []int
}

// fold reduces, in their order, what some members hold at an address of their host heaps. dst is host
// memory, and may be this member's own operand. One landing fills while the other is reduced.
func (t *Team) fold(dst Buffer, members []int, address uint64) {
	t.settle() // pulls use the landings too
	remote := 0
	for _, member := range members {
		if t.near(member) == nil {
			remote++
		}
	}
	step := dst.Len
	if remote > 0 {
		if step = t.quarter() / remote &^ 7; step > 64 {
			step &^= 63
		}
	}
	request := func(round int) {
		for i, k := 0, 0; i < len(members) && round*step < dst.Len; i++ {
			if t.near(members[i]) == nil {
				t.fetch(round%2, t.landing(round).part(k*step, min(step, dst.Len-round*step)), members[i], address+uint64(round*step))
				k++
			}
		}
	}
	request(0)
	for round := 0; round*step < dst.Len; round++ {
		request(round + 1)
		if t.collect(round % 2); t.err != nil {
			return
		}
		out, landed := dst.part(round*step, step).Host, t.landing(round).Host
		t.operands = t.operands[:0]
		for _, member := range members {
			if near := t.near(member); near != nil {
				t.operands = append(t.operands, near.Host.Bytes[address+uint64(round*step):])
			} else {
				t.operands, landed = append(t.operands, landed), landed[step:]
			}
		}
		t.combineAll(out)
	}
}

func (t *Team) combineAll(dst []byte) {
	last := len(t.operands) - 1
	if last == 0 {
		copy(dst, t.operands[0])
		return
	}
	t.partial = slices.Grow(t.partial[:0], foldBlock)
	for at := 0; at < len(dst); at += foldBlock {
		end := min(at+foldBlock, len(dst))
		sum, partial := t.operands[0][at:end], t.partial[:end-at]
		for _, operand := range t.operands[1:last] {
			t.combine(partial, sum, operand[at:end])
			sum = partial
		}
		t.combine(dst[at:end], sum, t.operands[last][at:end])
	}
}

// scatter reduces what all members hold at an address, so that each has its piece of the result in
// work, which may be that same memory. Islands first reduce their own operands, a share each.
func (t *Team) scatter(work Buffer, address uint64) {
	if !t.tiered {
		t.fold(t.mine(work), t.everyone(), address+uint64(t.cuts[t.Me]))
		return
	}
	total := t.cuts[t.size()]
	each := share(total, len(t.mates))
	at := slices.Index(t.mates, t.Me) * each
	t.fold(work.part(0, total).part(at, each), t.mates, address+uint64(at))
	t.meet()
	for at = t.cuts[t.Me]; at < t.cuts[t.Me+1] && t.err == nil; {
		end := t.cuts[t.Me+1]
		t.holders = t.holders[:0]
		for _, island := range t.islands {
			each := share(total, len(island))
			t.holders, end = append(t.holders, island[at/each]), min(end, (at/each+1)*each)
		}
		t.fold(work.part(at, end-at), t.holders, work.Heap+uint64(at))
		at = end
	}
}

func (t *Team) everyone() []int {
	t.holders = t.holders[:0]
	for member := range t.size() {
		t.holders = append(t.holders, member)
	}
	return t.holders
}

// onHost is the zero Buffer for device memory, which the CPU cannot reduce where it lies.
func onHost(b Buffer) Buffer {
	if b.Device != 0 {
		return Buffer{}
	}
	return b
}

// reduce scatters the result, and then spreads it or has the root gather it.
func (t *Team) reduce() {
	c := &t.call
	p := t.agree(onHost(c.Src), onHost(c.Dst), 0, 0)
	direct, step := p.src && p.dst && c.Kind == AllReduce, t.quarter()
	if direct {
		step = c.Src.Len
	}
	for at := 0; at < c.Src.Len && t.err == nil; at += step {
		src, dst := c.Src.part(at, step), c.Dst.part(at, step)
		work := dst
		if !direct {
			work = t.window().part(0, src.Len)
		}
		if !p.src {
			t.move(work, src)
			t.meet()
			src = work
		}
		t.divide(work.Len)
		t.scatter(work, src.Heap)
		if t.meet(); c.Kind == AllReduce {
			t.spread(dst, work)
		} else {
			t.pieces(0, dst.Len, func(owner, at, n int) { t.pull(dst.part(at, n), owner, work.Heap+uint64(at)) })
		}
	}
}

func (t *Team) reduceScatter() {
	dst, src, n := t.call.Dst, t.call.Src, t.size()
	if t.agree(onHost(src), Buffer{}, 0, 0).src && !t.tiered {
		mine := src.Heap + uint64(t.Me*dst.Len)
		if dst.Device == 0 {
			t.fold(dst, t.everyone(), mine)
			return
		}
		for at := 0; at < dst.Len && t.err == nil; at += t.quarter() {
			work := t.window().part(0, dst.Len-at)
			t.fold(work, t.everyone(), mine+uint64(at))
			t.move(dst.part(at, work.Len), work)
			t.settle()
		}
		return
	}
	step := t.quarter() / n &^ 7
	for at := 0; at < dst.Len && t.err == nil; at += step {
		work, each := t.window(), min(step, dst.Len-at)
		for i := range n {
			t.cuts[i], t.cuts[i+1] = i*each, (i+1)*each
			t.move(work.part(i*each, each), src.part(i*dst.Len+at, each))
		}
		t.meet()
		t.scatter(work, work.Heap)
		t.move(dst.part(at, each), t.mine(work))
	}
}
