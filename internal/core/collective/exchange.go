package collective

// This file has the calls in which each member sends its blocks straight to the members that want them, in messages.

const (
	// maxExchanging is the most members that keep a pass's data for each other.
	maxExchanging = 64
	// passBytes is about how much a member receives in one pass, which bounds what it keeps and suits its caches.
	passBytes = 1 << 20
)

// exchanges reports whether the team can make such calls.
func (r *Runner) exchanges() bool { return r.unmapped && r.size() <= maxExchanging }

// passChunk is the most that one member sends another in a pass.
func (r *Runner) passChunk() int { return passBytes / (r.size() - 1) &^ 63 }

// runExchange makes a call that needs no plan, or has had one. longest is the length of the longest block.
func (r *Runner) runExchange(longest int) {
	if !r.entered && !r.connected {
		r.sync()
		r.connect()
	}
	switch r.call.Kind {
	case Reduce, AllReduce:
		r.exchangeAndReduce()
	case ReduceScatter, ReduceScatterV:
		r.offsets(r.blocks, r.call.Send, r.call.Src.Len())
		for at := 0; (at == 0 || at < longest) && r.err == nil; at += r.passChunk() {
			r.reducePass(part(r.call.Dst.Bytes(), at, r.passChunk()), r.call.Src.Bytes(), r.blocks, at, at+r.passChunk() < longest)
		}
	default:
		r.exchangeBlocks(longest)
	}
	clear(r.exchange.Out)
	clear(r.exchange.In)
}

// pass runs a round with r.exchange. dense says that most members have something for each other.
// continues says that another round follows.
func (r *Runner) pass(dense, continues bool) {
	r.exchange.Agreed, r.round.Exchange, r.round.Continues = dense && r.entered, &r.exchange, continues
	r.sync()
	r.round.Exchange, r.round.Continues = nil, false
}

// exchangeBlocks makes a call that only moves data.
func (r *Runner) exchangeBlocks(longest int) {
	x, chunk := &r.exchange, r.passChunk()
	r.locateBlocks()
	x.Lends = false
	for at := 0; (at == 0 || at < longest) && r.err == nil; at += chunk {
		for member := range r.size() {
			x.Out[member], x.In[member] = part(r.blockFor(member), at, chunk), part(r.blockFrom(member), at, chunk)
		}
		r.pass(!r.call.Kind.rooted(), at+chunk < longest)
		r.copy(x.In[r.Me], x.Out[r.Me])
	}
}

// reducePass sends each member a chunk of its block of src, from the byte at on, and reduces this member's own
// chunks into result. It does so in the members' order, as fold does.
func (r *Runner) reducePass(result, src []byte, blocks []int, at int, continues bool) {
	x := &r.exchange
	for member := range r.size() {
		x.Out[member] = part(src[blocks[member]:blocks[member+1]], at, r.passChunk())
	}
	x.Lends, x.Length = true, len(result)
	r.pass(true, continues)
	if r.err == nil {
		x.In[r.Me] = x.Out[r.Me]
		r.combineOperands(whole, result, x.In)
	}
}

// exchangeAndReduce has each member reduce a chunk, and send the result to the root or to all.
func (r *Runner) exchangeAndReduce() {
	c, x, step := &r.call, &r.exchange, r.size()*r.passChunk()
	for at := 0; (at == 0 || at < c.Src.Len()) && r.err == nil; at += step {
		src, dst := part(c.Src.Bytes(), at, step), part(c.Dst.Bytes(), at, step)
		r.divide(len(src))
		chunkOf := func(member int) []byte { return part(dst, r.cuts[member], r.cuts[member+1]-r.cuts[member]) }
		result := chunkOf(r.Me)
		if c.Kind == Reduce && c.Root != r.Me {
			result = r.sizePayload(r.cuts[r.Me+1] - r.cuts[r.Me])
		}
		r.reducePass(result, src, r.cuts, 0, true)
		x.Lends = false
		for member := range r.size() {
			x.Out[member], x.In[member] = nil, chunkOf(member)
			if c.Kind == AllReduce || member == c.Root {
				x.Out[member] = result
			}
		}
		r.pass(c.Kind == AllReduce, at+step < c.Src.Len())
	}
}
