package collective

// This file has the calls in which each member sends its blocks straight to the members that want them, in messages.

// maxExchanging is the most members that send to each other in one round.
const maxExchanging = 64

// exchanges reports whether the team makes such a call when a member sends or receives up to that many bytes.
func (r *Runner) exchanges(bytes int) bool {
	return r.unmapped && r.size() <= maxExchanging && bytes <= maxSent
}

// runExchange makes the call in one round, or in two if it reduces a whole operand.
func (r *Runner) runExchange() {
	if !r.entered && !r.connected {
		r.sync()
		r.connect()
	}
	x := &r.exchange
	r.locateBlocks()
	switch r.call.Kind {
	case Reduce, AllReduce:
		r.reduceAndSend()
	case ReduceScatter, ReduceScatterV:
		r.reduceOwnBlock(r.call.Dst.Bytes())
	default:
		for member := range r.size() {
			x.Out[member], x.In[member] = r.blockFor(member), r.blockFrom(member)
		}
		r.syncAndExchange(!r.call.Kind.rooted())
		r.copy(x.In[r.Me], x.Out[r.Me])
	}
	clear(x.Out)
	clear(x.In)
}

// syncAndExchange runs a round with r.exchange. dense says that most members have something for each other.
func (r *Runner) syncAndExchange(dense bool) {
	r.exchange.Agreed, r.round.Exchange = dense && r.entered, &r.exchange
	r.sync()
	r.exchange.Lends, r.round.Exchange = false, nil
}

// reduceOwnBlock sends each member its block of the source, at the cuts, and reduces this member's own blocks into
// result, in the members' order.
func (r *Runner) reduceOwnBlock(result []byte) {
	x, src := &r.exchange, r.call.Src.Bytes()
	for member := range r.size() {
		x.Out[member] = src[r.cuts[member]:r.cuts[member+1]]
	}
	x.Lends, x.Length = true, len(result)
	r.syncAndExchange(true)
	if r.err == nil {
		x.In[r.Me] = x.Out[r.Me]
		r.combineOperands(whole, result, x.In)
	}
}

// reduceAndSend has each member reduce a chunk, and send the result to the root or to all.
func (r *Runner) reduceAndSend() {
	c, x := &r.call, &r.exchange
	r.divide(c.Src.Len())
	chunkOf := func(member int) []byte { return part(c.Dst.Bytes(), r.cuts[member], r.cuts[member+1]-r.cuts[member]) }
	result := chunkOf(r.Me)
	if c.Kind == Reduce && c.Root != r.Me {
		result = r.sizePayload(r.cuts[r.Me+1] - r.cuts[r.Me])
	}
	r.round.Continues = true
	r.reduceOwnBlock(result)
	r.round.Continues = false
	for member := range r.size() {
		x.Out[member], x.In[member] = nil, chunkOf(member)
		if c.Kind == AllReduce || member == c.Root {
			x.Out[member] = result
		}
	}
	r.syncAndExchange(c.Kind == AllReduce)
}
