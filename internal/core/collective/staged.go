package collective

const (
	// maxStaging is the most mapped members that all read each other's windows in a short call.
	maxStaging = 16
	// stagedPerMember, times the members, is the longest operand that is sooner copied to a window than agreed upon.
	stagedPerMember = 4 << 10
	// maxReadByAll is the most bytes of all members' operands that are sooner reduced by each than in two rounds.
	maxReadByAll = 16 << 10
)

// isStaged reports whether a call among mapped members goes through the windows wherever its operands are, and so
// needs no plan.
func (r *Runner) isStaged() bool {
	return len(r.domains) == 1 && r.size() <= maxStaging && r.wholeLength() <= min(stagedPerMember*r.size(), r.quarter())
}

// runStaged makes a short call among mapped members in one round. Each copies its source to a window, and then reads
// what it wants from the others' windows.
func (r *Runner) runStaged() {
	c := &r.call
	dst, src := c.Dst.Bytes(), c.Src.Bytes()
	if (c.Kind == AllReduce || c.Kind == Reduce) && len(src)*r.size() > maxReadByAll {
		r.reduceInChunks(plan{})
		return
	}
	r.locateBlocks()
	offset := r.turnWindows()
	window := r.Scratch.Bytes()[offset:]
	own, at := r.blockFor(r.Me), 0
	if c.Kind.scatters() { // nobody else reads this member's own block
		at = r.cuts[r.Me]
		copy(window, src[:at])
		copy(window[at+len(own):], src[at+len(own):])
	} else {
		copy(window, src)
	}
	if c.Kind == Scatter {
		at = r.Me * len(dst)
	}
	r.sync()
	if r.err != nil {
		return
	}
	operands, start := r.folding.operands[:0], r.Scratch.HeapAddress(0)+uint64(offset+at)
	for member := range r.size() {
		operands = append(operands, r.mapped(member).Host.Bytes[start:])
		r.touched |= operands[member][0] // so that the members' cache misses overlap
	}
	operands[r.Me], r.folding.operands = own, operands
	if c.Kind.Reduces() {
		r.combineOperands(whole, dst, operands)
	} else {
		for member, operand := range operands {
			r.copy(r.blockFrom(member), operand)
		}
	}
	operands[r.Me] = nil
}
