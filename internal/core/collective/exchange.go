package collective

import "slices"

// This file has the calls in which each member sends its blocks straight to the members that want them, in messages.

const (
	// maxExchanging is the most members that send to each other in one round.
	maxExchanging = 64
	// maxSentBlock is the most bytes that a member sends to another in one round, and maxSentRound the most to all.
	// They bound what the mailboxes keep.
	maxSentBlock, maxSentRound = 256 << 10, 2 << 20
	// maxUnreadBlock is the longest block that is sent though it could be read where it lies.
	maxUnreadBlock = 64 << 10
)

// exchanges reports whether the team makes such a call when a member sends or receives up to that many bytes.
func (r *Runner) exchanges(bytes int) bool {
	return r.unmapped && r.size() <= maxExchanging && bytes <= maxSent
}

// streams reports whether a long call had better go in messages too, after its plan. It does over TCP, unless its
// longest block is worth the closing rounds of reads, and direct says that those would need no windows.
func (r *Runner) streams(direct bool, longest int) bool {
	return r.err == nil && r.unmapped && r.size() <= maxExchanging && r.Engine.RMA.HasLongSyncs() && (!direct || longest <= maxUnreadBlock)
}

// runExchange makes the call in rounds that each carry a chunk of every block, of which longest is the longest. A
// reduction of a whole operand takes two rounds for each chunk.
func (r *Runner) runExchange(longest int) {
	if !r.entered && !r.connected {
		r.sync()
		r.connect()
	}
	c, x, chunk := &r.call, &r.exchange, max(longest, 1)
	if r.entered {
		chunk = min(maxSentBlock, maxSentRound/r.size()&^63)
	}
	r.locateBlocks()
	if c.Kind == Reduce || c.Kind == AllReduce {
		r.divide(c.Src.Len())
	}
	for at := 0; (at == 0 || at < longest) && r.err == nil; at += chunk {
		r.round.Continues = at+chunk < longest
		switch c.Kind {
		case Reduce, AllReduce:
			r.reduceAndSend(at, chunk)
		case ReduceScatter, ReduceScatterV:
			r.reduceOwnBlock(part(c.Dst.Bytes(), at, chunk), at, chunk)
		default:
			for member := range r.size() {
				x.Out[member], x.In[member] = part(r.blockFor(member), at, chunk), part(r.blockFrom(member), at, chunk)
			}
			r.syncAndExchange(!c.Kind.rooted())
			r.copy(x.In[r.Me], x.Out[r.Me])
		}
	}
	r.round.Continues, r.closes = false, false
	clear(x.Out)
	clear(x.In)
}

// longestBlock is the most bytes that one member sends to another, in any call but an all-to-all with counts. Members
// with one signature find the same.
func (r *Runner) longestBlock() int {
	switch c := &r.call; c.Kind {
	case Broadcast:
		return r.wholeLength()
	case Reduce, AllReduce:
		return share(c.Src.Len(), r.size())
	case AllGatherV:
		return slices.Max(c.Recv) * c.Size
	case ReduceScatterV:
		return slices.Max(c.Send) * c.Size
	default:
		return r.wholeLength() / r.size()
	}
}

// syncAndExchange runs a round with r.exchange. dense says that most members have something for each other.
func (r *Runner) syncAndExchange(dense bool) {
	r.exchange.Agreed, r.round.Exchange = dense && r.entered, &r.exchange
	r.sync()
	r.exchange.Lends, r.round.Exchange = false, nil
}

// chunkOf is up to n bytes of a member's block of an operand, at the cuts, from the block's byte at on.
func (r *Runner) chunkOf(operand []byte, member, at, n int) []byte {
	return part(part(operand, r.cuts[member], r.cuts[member+1]-r.cuts[member]), at, n)
}

// reduceOwnBlock sends each member a chunk of its block of the source, and reduces this member's own chunks into
// result, in the members' order.
func (r *Runner) reduceOwnBlock(result []byte, at, n int) {
	x := &r.exchange
	for member := range r.size() {
		x.Out[member] = r.chunkOf(r.call.Src.Bytes(), member, at, n)
	}
	x.Lends, x.Length = true, len(result)
	r.syncAndExchange(true)
	if r.err == nil {
		x.In[r.Me] = x.Out[r.Me]
		r.combineOperands(whole, result, x.In)
	}
}

// reduceAndSend has each member reduce a chunk, and send the result to the root or to all.
func (r *Runner) reduceAndSend(at, n int) {
	c, x, continues := &r.call, &r.exchange, r.round.Continues
	result := r.chunkOf(c.Dst.Bytes(), r.Me, at, n)
	if c.Kind == Reduce && c.Root != r.Me {
		result = r.sizePayload(len(r.chunkOf(c.Src.Bytes(), r.Me, at, n)))
	}
	r.round.Continues = true
	r.reduceOwnBlock(result, at, n)
	r.round.Continues = continues
	for member := range r.size() {
		x.Out[member], x.In[member] = nil, r.chunkOf(c.Dst.Bytes(), member, at, n)
		if c.Kind == AllReduce || member == c.Root {
			x.Out[member] = result
		}
	}
	r.syncAndExchange(c.Kind == AllReduce)
}
