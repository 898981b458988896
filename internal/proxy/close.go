package proxy

import (
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
)

// closePatience is how long each stage of closing waits without getting anywhere.
const closePatience = 2 * time.Second

// Shut ends every call and every kernel's wait, delivers what is queued, and takes leave of the
// peers. It returns any failure that no caller has been told of. Call it once, and then Free.
func (e *Engine) Shut() error {
	e.closing.Store(true)
	if e.sleeper != nil {
		e.sleeper.Wake()
	}
	e.running.Wait()
	e.lock()
	defer e.mu.Unlock()
	e.noticeFault()
	var err error
	e.failures.stopped = errs.ErrClosed
	e.sound()
	if e.limits.message != 0 && e.failures.broken == nil {
		err = e.finish()
		if !e.whole() {
			e.part()
		}
	}
	if e.failures.unreported {
		err = errors.Join(err, e.report())
	}
	if e.closed = true; e.pulse != nil {
		e.pulse.Stop()
	}
	if !e.whole() {
		err = errors.Join(err, e.cfg.Endpoint.Close())
	}
	for i := range e.areas {
		e.areas[i].unpin()
	}
	if e.door != nil {
		e.door.Shut()
	}
	return errors.Join(e.failures.broken, err)
}

// linger steps until done, for as long as headway keeps changing.
func (e *Engine) linger(done func() bool, headway func() uint64) bool {
	backoff := idle.Backoff{Policy: e.pace.Policy}
	for mark, since := headway(), e.clock.Now(); !done(); {
		if now := headway(); now != mark {
			mark, since = now, e.clock.Now()
		}
		if e.failures.broken != nil || e.clock.Now()-since > closePatience {
			return false
		}
		worked := e.step()
		e.mu.Unlock()
		if s := e.cfg.Simulation; s != nil {
			s.Yield()
		} else if worked {
			backoff.Reset()
		} else if !backoff.Pause() {
			time.Sleep(idle.Period)
		}
		e.lock()
	}
	return true
}

// finish delivers everything that was issued before Shut.
func (e *Engine) finish() error {
	retired := func() uint64 { return e.items.retired }
	ok := e.linger(func() bool { return !e.outbox.pending() }, retired)
	if r := e.kernels.ring; r != nil {
		end := r.End()
		ok = e.linger(func() bool { return r.Passed(end) }, func() uint64 { return r.Tail() + retired() }) && ok
		e.kernels.stopped = true
	}
	for _, p := range e.known {
		e.wantAll(p)
		p.lanes[answerLane].wanted = p.lanes[answerLane].issued
	}
	if ok && e.linger(func() bool { return e.items.live+e.items.debts == 0 }, retired) || ok && e.laggard() == nil {
		return nil
	}
	if e.failures.broken != nil {
		return nil // Shut gives the cause
	}
	return e.overdue(fmt.Errorf("close: %w: puts were not confirmed within %v", errs.ErrTimeout, closePatience), e.laggard())
}

// part gives each peer its final acknowledgements, so that it can tell which of its puts arrived.
func (e *Engine) part() {
	none := func() uint64 { return 0 }
	e.awaitOffloads(0)
	// A kernel may already have seen what the inbound worker has yet to report.
	issued := e.copies.in.given
	e.linger(func() bool { return e.copies.in.done >= issued }, none)
	e.linger(func() bool {
		all := true
		for _, p := range e.known {
			all = e.parted(p) && all
		}
		return all
	}, none)
}

// parted starts saying goodbye to p, and reports whether that is over. A peer that was never
// contacted gets none: it is owed no acknowledgement, and libfabric's rxm can crash if it makes a
// connection while another peer closes.
func (e *Engine) parted(p *peer) bool {
	if p.rank == e.cfg.Rank || !p.contacted && p.farewell == 0 {
		return true
	}
	answering := p.owes() || p.lanes[answerLane].head != nil // a goodbye could overtake that
	if p.gone == nil && !p.parted && p.farewell == 0 && !answering {
		p.farewell = e.clock.Now() + closePatience
		e.touch(p)
	}
	return p.gone != nil && p.farewell == 0 && (p.sending == 0 || !p.parted || p.left || p.failed)
}

// Free releases the engine's memory. A worker that is stuck in the driver keeps it until it returns.
func (e *Engine) Free() error {
	var err error
	if e.sleeper != nil {
		err = e.sleeper.Close()
	}
	done := make(chan error, 1)
	stopped := make(chan struct{})
	go func() {
		workers := []CopyQueue{e.copies.in.worker, e.copies.out.worker}
		for _, s := range e.offload.workers {
			workers = append(workers, s.Worker)
		}
		for _, w := range workers {
			if w != nil {
				w.Stop()
			}
		}
		e.growing.Lock()
		defer e.growing.Unlock()
		close(stopped)
		done <- e.cfg.Memory.Close()
	}()
	select {
	case <-stopped:
		return errors.Join(err, <-done)
	case <-time.After(closePatience):
		return errors.Join(err, e.overdue(fmt.Errorf("free GPU memory: %w", errs.ErrTimeout), nil))
	}
}
