package rma

// epoch is the work admitted between two quiets.
type epoch struct{ pending int }

// Quiets lets any number of quiets wait at once, each only for what came before it.
type Quiets struct {
	epochs     [64]epoch
	open, done uint64  // the epoch that takes new work; those before done are complete
	wanted     bool    // the open epoch is to end as soon as there is room for another
	dirty      []*Peer // those with work in the open epoch
}

func (q *Quiets) at(n uint64) *epoch { return &q.epochs[n%uint64(len(q.epochs))] }

// count makes the next quiet wait for one more thing, until the result's pending is decremented.
func (q *Quiets) count() *epoch {
	e := q.at(q.open)
	e.pending++
	return e
}

// track makes the next quiet wait for a work request.
func (q *Quiets) track(r *request) {
	p := r.queue.peer
	r.epoch = q.count()
	if r.isProxied() {
		p.layer.cfg.Shared.Proxied.Add(1)
	}
	if !p.dirty {
		p.dirty, q.dirty = true, append(q.dirty, p)
	}
}

// Begin starts a quiet, and returns the epoch to pass to Done.
func (q *Quiets) Begin() uint64 {
	q.wanted = true
	return q.open
}

// Done reports whether all that was admitted before a Begin is complete, as far as Advance has seen.
func (q *Quiets) Done(epoch uint64) bool { return q.done > epoch }

// Advance ends the open epoch if a quiet wants that, and reports whether any epoch has become complete.
func (q *Quiets) Advance() (completed bool) {
	if q.wanted && q.open+1-q.done < uint64(len(q.epochs)) {
		q.open++
		q.wanted = false
		for _, p := range q.dirty {
			p.dirty = false
			p.RequestAcks()
		}
		q.dirty = q.dirty[:0]
	}
	for q.done != q.open && q.at(q.done).pending == 0 {
		q.done++
		completed = true
	}
	return completed
}
