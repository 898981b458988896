package proxy

import (
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// stepper is the engine as its progress.Work.
type stepper struct{ e *Engine }

// Step implements progress.Work.
func (s stepper) Step() bool {
	e := s.e
	if e.Async.Broken() != nil {
		return false
	}
	e.kernels.pollFault()
	worked := e.commands.Drain()
	worked = e.drainHostQueue() || worked
	worked = e.RMA.Collect() || worked
	worked = s.advance() || worked
	if e.RMA.Poll() {
		worked = true
		s.advance()
	}
	if worked {
		e.Loop.Unpark()
		s.stayAwake()
	}
	return worked
}

// stayAwake keeps a PE with cores to spare ready for the next operation, if there has been one since the
// last look. Keepalives do not count, so an idle job sleeps.
func (s stepper) stayAwake() {
	e := s.e
	if operations := e.RMA.Operations(); operations != e.operations && e.Loop.Pace.Dedicated {
		e.operations = operations
		e.Loop.KeepAwake()
	}
}

// advance completes the quiets that it can, and starts the work requests that are ready.
func (s stepper) advance() bool {
	completed := s.advanceQuiets()
	return s.e.RMA.Flush() || completed
}

func (s stepper) advanceQuiets() (completed bool) {
	e := s.e
	completed = e.RMA.Quiets.Advance()
	if e.commands.HasCompleteQuiets() {
		e.kernels.pollFault() // a quiet must not succeed past a kernel's error
		e.commands.AnswerQuiets()
	}
	return completed
}

// Watch implements progress.Work.
func (s stepper) Watch() (watch idle.Watch, poll bool) {
	e := s.e
	watch.Fabric = e.RMA.Watch()
	blocked := e.commands.BlockedSince() != 0
	if e.kernels.ring != nil && !blocked {
		watch.Word, watch.Idle = e.kernels.ring.Watch()
	}
	unwatched := watch.Fabric.Probe == nil && !e.RMA.AllMapped()
	return watch, blocked || unwatched || e.RMA.Retrying() || e.commands.Host.Pending()
}

// Urgent implements progress.Work.
func (s stepper) Urgent() bool { return s.e.kernels.ring != nil && s.e.kernels.ring.Pending() }

// Step is one turn of the proxy goroutine, for a simulation. It reports whether it found work.
func (e *Engine) Step() bool {
	e.Loop.Lock()
	defer e.Loop.Unlock()
	return e.Loop.Phase() == progress.Running && stepper{e}.Step()
}

// events passes on what the layers report during a step.
type events struct{ e *Engine }

// PeerGone implements rma.Events.
func (v events) PeerGone(p *rma.Peer, contacted bool) { v.e.Peers.gone(p, contacted) }

// Unreachable implements rma.Events.
func (v events) Unreachable(p *rma.Peer, cause error, mayHaveExited bool) {
	if mayHaveExited {
		v.e.Peers.afterGrace(p.Rank, func(p *rma.Peer) { v.e.Peers.cutOff(p, cause) })
	} else {
		v.e.Peers.cutOff(p, cause)
	}
}

// Broken implements rma.Events.
func (v events) Broken(err error) { v.e.Async.Break(err) }

// SyncMessage implements rma.Events.
func (v events) SyncMessage(rank int, r wire.Record) {
	v.e.teams.SyncMessage(rank, r.Offset, r.Word(0), r.Body[8:])
}

// DeviceApplied implements rma.Events.
func (v events) DeviceApplied(records wire.Records) { v.e.Waits.tellWatches(records) }

// Undeliverable implements cmdq.Events.
func (v events) Undeliverable(p *rma.Peer) { v.e.Errors.blame(p, true) }

// Overflowed implements cmdq.Events.
func (v events) Overflowed() {
	v.e.Async.Stick(v.e.Diag.TimedOut("a kernel's operations were dropped, as they found no room", v.e.RMA.Laggard()), true)
}
