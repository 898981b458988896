package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
)

// lossGrace is how long a report of a death waits, so that what the peer sent before it exited,
// such as its part of a last barrier, still counts.
const lossGrace = 250 * time.Millisecond

// farewellPatience is how long to try to answer or warn a peer that may be gone already.
const farewellPatience = time.Second

// maxSticky bounds how many errors are joined in the sticky one.
const maxSticky = 8

type failures struct {
	stopped    error // ends every call, for good
	broken     error // the fabric or the GPU has failed; stopped is set too
	sticky     error // ends every wait, until it is acknowledged
	count      int
	unreported bool // an operation has failed, and no caller has been told
	faulted    bool // sticky has the ring's fault
	refused    bool // sticky has a bad command
}

func lost(cause error) error { return fmt.Errorf("%w: %w", errs.ErrPeerLost, cause) }

var errPeerClosed = lost(errors.New("it has closed"))

var errGivenUp = lost(errors.New("it has given up on this PE after a failure or a long silence"))

// stick adds to the sticky error. failed says that an operation of this PE went wrong.
func (e *Engine) stick(err error, failed bool) {
	f := &e.failures
	if f.count++; f.sticky == nil {
		f.sticky = err
	} else if f.count <= maxSticky {
		f.sticky = errors.Join(f.sticky, err)
	}
	f.unreported = f.unreported || failed
	logs.For(e.cfg.Logger, logs.Failure).Info("error sticks to the PE", "error", err)
	e.sound()
}

// stop ends the engine after an error that nothing can be sent past.
func (e *Engine) stop(err error) {
	if f := &e.failures; f.broken == nil {
		f.stopped, f.broken = cmp.Or(f.stopped, err), err
		e.sound()
	}
}

// sound tells kernels and parked callers of a new error.
func (e *Engine) sound() {
	e.setTroubled(true)
	e.unpark()
	if e.kernels.ring == nil {
		return
	}
	status := ring.OutOfRange // or another refused call
	switch f := &e.failures; {
	case f.broken != nil:
		status = ring.Failed
	case f.stopped != nil:
		status = ring.Closed
	case errors.Is(f.sticky, errs.ErrPeerLost):
		status = ring.PeerLost
	case errors.Is(f.sticky, errs.ErrTimeout):
		status = ring.Timeout
	}
	e.kernels.ring.Alarm(status)
}

// report returns the sticky error to a caller.
func (e *Engine) report() error {
	e.failures.unreported = false
	return e.failures.sticky
}

// Acknowledge returns the sticky error, and clears it. Collective calls go on without the PEs that are gone.
func (e *Engine) Acknowledge() error {
	resumeErr := e.resumeKernels()
	if err := e.enter(); err != nil {
		return err
	}
	var unmapped []int
	lost := -1
	for _, p := range e.known {
		if p.gone != nil && !p.outside && e.kernels.ring != nil {
			if lost = p.rank; p.near != nil {
				unmapped = append(unmapped, p.rank)
			}
		}
	}
	err := e.acknowledge()
	e.mu.Unlock()
	if resumeErr != nil {
		err = errors.Join(err, resumeErr)
	}
	if lost >= 0 {
		if failed := e.kernels.ring.NoteLoss(context.Background(), e.cfg.Memory, lost); failed != nil {
			err = errors.Join(err, failed)
		}
	}
	for _, rank := range unmapped {
		err = errors.Join(err, e.kernels.ring.ForgetPeer(context.Background(), e.cfg.Memory, rank))
	}
	return err
}

// resumeKernels lets kernels put and signal again, after a call of theirs has failed.
func (e *Engine) resumeKernels() error {
	if e.kernels.ring == nil {
		return nil
	}
	e.growing.Lock() // keeps Free from releasing the ring
	defer e.growing.Unlock()
	if e.closing.Load() {
		return nil
	}
	if err := e.kernels.ring.Resume(context.Background(), e.cfg.Memory); err != nil {
		return fmt.Errorf("resume kernels' calls: %w", err)
	}
	return nil
}

func (e *Engine) acknowledge() error {
	e.leaveOut()
	e.noticeFault()
	e.drainOutbox()
	k := &e.kernels
	if k.ring != nil && e.failures.sticky != nil { // what is left there belongs with the error
		for end := k.ring.End(); !k.ring.Passed(end) && e.drain(); {
			e.settle()
		}
		k.dropping, k.blocked = false, 0
	}
	err := e.failures.sticky
	if err == nil {
		return nil
	}
	e.failures = failures{}
	e.setTroubled(false)
	for _, p := range e.known {
		p.blamed = false
	}
	if k.ring != nil {
		k.ring.Acknowledge()
	}
	return err
}

// Interrupt ends every call and every kernel's wait with cause, for good.
func (e *Engine) Interrupt(cause error) {
	if e.enter() == nil {
		defer e.mu.Unlock()
		e.failures.stopped = cause
		e.sound()
	}
}

// Lose reports that a PE has died, or is silent and may yet run. It does not block. cause matches
// errs.ErrPeerLost.
func (e *Engine) Lose(rank int, cause error, silent bool) {
	e.later(rank, func(p *peer) {
		if e.lose(p, cause); !silent {
			e.forget(p)
		}
		if !p.excused { // it had said goodbye, and died before it had closed
			e.excuse(p, nil)
		}
	})
}

func (e *Engine) later(rank int, f func(p *peer)) {
	e.clock.AfterFunc(lossGrace, func() {
		e.lock()
		defer e.mu.Unlock()
		if !e.closed {
			f(e.peer(rank))
		}
	})
}

// forget notes that a peer's endpoint is gone, and so reads nothing more.
func (e *Engine) forget(p *peer) {
	for _, it := range p.held {
		e.recycle(it)
	}
	p.held, p.farewell, p.left = nil, 0, true
}

// Left reports that a PE has closed.
func (e *Engine) Left(rank int) {
	e.lock()
	defer e.mu.Unlock()
	if !e.closed {
		p := e.peer(rank)
		e.depart(p)
		e.forget(p)
	}
}

// lose ends every wait, since any of them may depend on the peer.
func (e *Engine) lose(p *peer, cause error) {
	if p.gone == nil {
		p.failed = true
		e.drop(p, cause)
		e.blame(p, p.lostPuts)
		e.excuse(p, nil)
		if timer := e.kernels.closures.timer; timer != nil { // it may have been the last that had not closed
			timer.Reset(closurePeriod)
		}
		// It may be alive, and waiting for this PE on a rail that still works.
		p.farewell = e.clock.Now() + farewellPatience
		e.touch(p)
	}
}

// depart is an error only if the peer has not applied all that was put to it.
func (e *Engine) depart(p *peer) {
	if p.gone != nil {
		return
	}
	e.drop(p, errPeerClosed)
	e.noteClosure(p)
	if p.lostPuts {
		e.blame(p, true)
	}
}

func (e *Engine) blame(p *peer, failed bool) {
	e.failures.unreported = e.failures.unreported || failed
	if !p.blamed {
		p.blamed = true
		e.stick(p.gone, failed)
	}
}

// drop forgets all work to and from a peer. One that has closed may have seen the effect of what
// this PE is doing to its mapped heaps, so that is left to finish.
func (e *Engine) drop(p *peer, cause error) {
	cause = rlimit.Diagnose(cause) // a provider that cannot accept the peer's connection reports nothing
	if p.gone = cause; !errors.As(cause, new(*errs.PeerError)) {
		p.gone = &errs.PeerError{Rank: p.rank, Err: cause}
	}
	e.reachable[p.rank].Store(nil)
	e.touch(p)
	// A signal in a local lane must not outlive its data in the device channel.
	keepLocal := !p.failed && (e.local(p, deviceLane) || p.lanes[deviceLane].head == nil)
	for id := range laneCount {
		if e.local(p, id) && keepLocal {
			continue
		}
		if id == hostLane || id == deviceLane {
			e.forgive(p, id == deviceLane)
		}
		l := &p.lanes[id]
		l.seal()
		for it := l.head; it != nil; it = l.head {
			p.lostPuts = p.lostPuts || it.generation != nil
			if it.lane == deviceLane && it.piece && l.retired < l.sent && !e.local(p, id) {
				it.busy, p.held = true, append(p.held, it)
			}
			if !it.piece && it.pool != nil {
				l.messages--
			}
			if it.gets() && !it.written {
				it.release.fail(ring.PeerLost)
			}
			e.retire(l)
		}
		l.unsent, l.unready, l.sent = nil, nil, l.issued
	}
	for p.lends.len() > 0 {
		p.held = append(p.held, p.lends.pop())
	}
	p.answers, p.lent = [2]answers{}, 0
	q := &p.deliveries
	for d := q.head; d != nil; d = q.head {
		if q.head, d.dropped = d.next, true; !d.reading {
			e.discard(d)
		}
	}
	q.unread = nil
	if queues, ok := e.cfg.Endpoint.(transport.Abandoner); ok {
		queues.Abandon(e.routes[p.rank].peer)
	}
	if p.contacted && (p.failed || p.lostPuts) {
		e.clock.AfterFunc(replenishAfter, func() { e.replenish(p) })
	}
	e.unpark()
}

// laggard returns a peer that has operations outstanding, or nil.
func (e *Engine) laggard() *peer {
	for _, p := range e.known {
		if items, answers, _ := p.outstanding(); items+answers > 0 {
			return p
		}
	}
	return nil
}

// timeout describes a wait that lasted too long, for p if that is known.
func (e *Engine) timeout(what string, p *peer) error {
	return e.overdue(fmt.Errorf("%s: %w after %v", what, errs.ErrTimeout, e.cfg.Timeout), p)
}

// overdue adds the peer, and the cause if it is that the driver holds up the proxy's copies.
func (e *Engine) overdue(err error, p *peer) error {
	if stalled := e.copies.stalled(); stalled > 0 {
		if err = fmt.Errorf("%w; a GPU copy was blocked for %v: %s", err, stalled.Round(time.Millisecond), device.StallAdvice); e.whole() {
			err = fmt.Errorf("%w; or a device heap's atomic or signal add, from Go or from proxy.cuh, found no free SM: leave one, or name a network transport", err)
		}
	} else if p != nil && p.lanes[deviceLane].head != nil {
		err = fmt.Errorf("%w; the peer has not confirmed a copy to its GPU: %s", err, device.StallAdvice)
	}
	err = rlimit.Diagnose(err)
	if p != nil {
		return &errs.PeerError{Rank: p.rank, Err: err}
	}
	return err
}
