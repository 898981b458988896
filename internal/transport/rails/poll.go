package rails

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

// sweepEvery is the interval between sweeps.
const sweepEvery = 20 * time.Microsecond

// sweepTimer paces the sweeps, in which Poll also polls the rails of paused workers. Those need it to
// accept a peer's connection or see its wake-up message, but not so often as to slow the first rail.
type sweepTimer struct {
	enabled bool // some worker has no file descriptor to sleep on
	last    time.Duration
	skip    int // calls of due until the clock is next read
}

// due reports whether it is time for a sweep. It spares a caller that polls quickly most readings of the clock.
func (t *sweepTimer) due() bool {
	if t.skip > 0 {
		t.skip--
		return false
	}
	now := idle.Now()
	if now-t.last < sweepEvery {
		t.skip = 15
		return false
	}
	t.last = now
	return true
}

func (e *endpoint) Poll(out []transport.Completion) (n int, err error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	wasIdle := e.pool.doorbell.disarm()
	if e.pool.needsResume || e.pool.doorbell.rung() {
		e.collect()
	}
	n = e.report(out)
	got, err := e.pollFirst(out[n:])
	n += got
	e.polls++
	if e.sweeps.enabled && (wasIdle || e.sweeps.due()) {
		e.sweep()
	}
	for _, r := range e.rails[1+len(e.pool.workers):] {
		if _, err := r.step(); err != nil {
			e.broken = cmp.Or(e.broken, err)
		}
	}
	if first := e.rails[0]; len(first.waiting) > 0 {
		first.flush()
	}
	n += e.report(out[n:])
	if n == 0 && (e.pool.outstanding > 0 || pollers.awakeWorkers.Load() > 0) {
		// A caller that only spins must not keep the core from the workers that it waits for.
		if oversubscribed() {
			idle.Yield()
		} else if e.polls%goschedEvery == 0 {
			runtime.Gosched()
		}
	}
	if err == nil {
		err = e.broken
	}
	return n, err
}

// collect takes the fragments that the workers have ended, and resumes the paused workers that
// have requests or can sleep on a file descriptor.
func (e *endpoint) collect() {
	p := &e.pool
	p.doorbell.clear()
	p.needsResume = false
	for len(p.ended) > 0 {
		p.outstanding--
		e.fragmentEnded(<-p.ended)
	}
	for _, w := range p.workers {
		e.arrivals = w.takeNotices(e.arrivals)
		if !w.hasPaused() {
			continue
		}
		e.broken = cmp.Or(e.broken, w.err)
		if w.hasFD || w.hasRequests.Load() {
			w.resume()
		}
	}
}

// fragmentEnded accounts for a fragment. After the last of a transfer it queues that for report, or
// for a WriteImm first sends the notice.
func (e *endpoint) fragmentEnded(id fragmentID) {
	t := &e.transfers[id.transfer]
	if f := &t.fragments[id.rail]; f.err != nil {
		t.err, f.err = cmp.Or(t.err, f.err), nil
		t.failed.Store(true)
	}
	t.left--
	switch {
	case t.left > 0:
	case needsOneNotice(&t.op) && !t.notifying && t.err == nil:
		t.notifying, t.left = true, 1
		e.rails[0].add(id.transfer)
		e.countTraffic(0, 0)
	default:
		e.finished.push(e.transfers, 0, id.transfer)
	}
}

// pollFirst polls the first rail, and leaves in out[:n] the completions that are the caller's: those
// of receives, notices and whole operations.
func (e *endpoint) pollFirst(out []transport.Completion) (n int, err error) {
	first := e.rails[0]
	got, err := first.Poll(out)
	for _, c := range out[:got] {
		switch i := index(c.ID); {
		case c.Kind == transport.Recv:
			first.receives--
			c.Err = first.wrap(c.Err)
		case c.Kind == transport.Notice:
			c.Err = first.wrap(c.Err)
		case e.transfers[i].whole:
			op := &e.transfers[i].op
			c.ID = op.ID
			if c.Err != nil {
				c.Err = first.peerError(op.Peer, c.Err)
			}
			e.freeTransfer(i)
		default:
			first.inFlight--
			first.end(i, c.Err)
			continue
		}
		out[n] = c
		n++
	}
	return n, first.wrap(err)
}

// sweep advances the rails of paused workers, and resumes those whose rails turn out to have traffic.
func (e *endpoint) sweep() {
	for _, w := range e.pool.workers {
		if w.running {
			continue
		}
		worked := w.step()
		e.broken = cmp.Or(e.broken, w.err)
		if worked {
			w.lastTraffic = idle.Now()
			w.resume()
		}
	}
}

// report fills out[:n] with what has arrived on further rails, and with the completions of finished
// transfers, which it frees.
func (e *endpoint) report(out []transport.Completion) (n int) {
	if len(e.arrivals) > 0 {
		n = copy(out, e.arrivals)
		e.arrivals = slices.Delete(e.arrivals, 0, n)
	}
	for ; n < len(out) && e.finished.length > 0; n++ {
		i := e.finished.pop(e.transfers, 0)
		t := &e.transfers[i]
		out[n] = transport.Completion{Kind: t.op.Kind, ID: t.op.ID, Err: t.err}
		t.op.Local = nil
		if t.err != nil {
			t.err = nil
			t.failed.Store(false)
		}
		e.freeTransfer(i)
	}
	return n
}
