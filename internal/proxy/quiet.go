package proxy

// generation is the items issued between two quiets.
type generation struct {
	pending int
	kernel  bool   // a kernel's quiet ended it
	ticket  uint64 // the one after that quiet's
}

// quiets lets any number of quiets wait at once, each only for what came before it.
type quiets struct {
	generations [64]generation
	open, done  uint64 // generations before done are complete
	dirty       []*peer

	wanted bool // end the open generation as soon as there is room
	kernel bool
	ticket uint64

	untold    bool // kernels have yet to hear of completed
	completed uint64
}

func (q *quiets) at(n uint64) *generation { return &q.generations[n%uint64(len(q.generations))] }

// track makes the next quiet wait for an item.
func (e *Engine) track(it *item) {
	q := &e.quiets
	it.generation = q.at(q.open)
	if it.generation.pending++; it.detour() {
		e.detours.Add(1)
	}
	if p := it.peer; !p.dirty {
		p.dirty, q.dirty = true, append(q.dirty, p)
	}
}

// settle ends the open generation if a quiet wants that, and answers the quiets that are complete.
func (e *Engine) settle() (worked bool) {
	q := &e.quiets
	if q.wanted && q.open+1-q.done < uint64(len(q.generations)) {
		g := q.at(q.open)
		g.kernel, g.ticket = q.kernel, q.ticket
		q.open++
		q.wanted, q.kernel = false, false
		for _, p := range q.dirty {
			p.dirty = false
			e.wantAll(p)
		}
		q.dirty = q.dirty[:0]
	}
	for ; q.done != q.open && q.at(q.done).pending == 0; q.done++ {
		if g := q.at(q.done); g.kernel {
			q.untold, q.completed = true, g.ticket
		}
		worked = true
	}
	// While an error sticks, a kernel's quiet must end with it, and so must not see completion.
	if q.untold {
		if e.noticeFault(); e.failures.sticky == nil && e.failures.stopped == nil {
			e.kernels.ring.Complete(q.completed)
			q.untold = false
		}
	}
	return worked
}
