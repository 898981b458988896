package collective

// This file says which bytes of a call's operands concern which member.

// part is up to n of the bytes, from the byte at on. It is cut off at their end.
func part(bytes []byte, at, n int) []byte {
	return bytes[min(at, len(bytes)):min(at+n, len(bytes))]
}

// wholeLength is the length of a call's longer operand, on a member that has both. Members with one signature find
// the same, except in an all-to-all with counts.
func (r *Runner) wholeLength() int {
	switch c := &r.call; c.Kind {
	case Gather:
		return r.size() * c.Src.Len()
	case Scatter:
		return r.size() * c.Dst.Len()
	default:
		return max(c.Src.Len(), c.Dst.Len())
	}
}

// locateBlocks sets cuts and dstOffsets to where the members' blocks would start in the source and the destination.
func (r *Runner) locateBlocks() {
	r.offsets(r.cuts, r.call.Send, r.call.Src.Len())
	r.offsets(r.dstOffsets, r.call.Recv, r.call.Dst.Len())
}

// blockFor is what this member's source has for a member, after locateBlocks.
func (r *Runner) blockFor(member int) []byte {
	switch c := &r.call; {
	case c.Kind.scatters():
		return c.Src.Bytes()[r.cuts[member]:r.cuts[member+1]]
	case (c.Kind == Gather || c.Kind == Reduce) && member != c.Root:
		return nil
	default:
		return c.Src.Bytes()
	}
}

// blockFrom is where a member's block belongs, in a call that only moves data and after locateBlocks.
func (r *Runner) blockFrom(member int) []byte {
	switch c := &r.call; {
	case c.Kind != Broadcast && c.Kind != Scatter:
		return c.Dst.Bytes()[r.dstOffsets[member]:r.dstOffsets[member+1]]
	case member == c.Root:
		return c.Dst.Bytes()
	default:
		return nil
	}
}

// share is the size of the chunks when that many members divide n bytes. The last ones get less.
func share(n, members int) int { return max(((n+members-1)/members+63)&^63, 64) }

// roundDown cuts n bytes to whole cache lines, or if there is none, to whole elements of that size.
func roundDown(n, size int) int {
	if n >= 64 {
		return n &^ 63
	}
	return n &^ (size - 1)
}

// divide gives each member a chunk of n bytes, in cuts and dstOffsets.
func (r *Runner) divide(n int) {
	each := share(n, r.size())
	for i := range r.cuts {
		r.cuts[i] = min(i*each, n)
	}
	copy(r.dstOffsets, r.cuts)
}

// offsets fills at with where each member's block starts in n bytes, and the last one ends. Without
// counts the blocks are equal.
func (r *Runner) offsets(at []int, counts []int, n int) {
	at[0] = 0
	each := n / r.size()
	for i := range r.size() {
		if counts != nil {
			each = counts[i] * r.call.Size
		}
		at[i+1] = at[i] + each
	}
}
