package rails

import (
	"cmp"
	"runtime"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/stall"
)

// sweepEvery is how often Poll looks at rails on which it has nothing under way.
const sweepEvery = 20 * time.Microsecond

func (e *endpoint) Post(ops []transport.Op) (n int, err error) {
	if e.closed {
		return 0, errClosed
	}
	n, err = e.accept(ops)
	if e.fresh != 0 {
		e.startLanes()
	}
	return n, err
}

// accept hands the first rail its whole operations in batches, and queues the pieces of the others.
func (e *endpoint) accept(ops []transport.Op) (n int, err error) {
	held := 0 // ops[n:n+held] are in e.batch
	for n+held < len(ops) {
		op := &ops[n+held]
		var local *region
		if local, err = e.check(op); err != nil || op.Kind != transport.Recv && !e.hasRoom(op.Peer) {
			break
		}
		first, count := 0, 1
		if op.Kind != transport.Recv {
			first, count = e.policy.plan(op, &e.peers[op.Peer])
		}
		whole := first == 0 && count == 1
		if whole {
			e.hold(op, local, &e.batch[held])
			if held++; held < batch {
				continue
			}
		}
		posted, err := e.postWhole(ops[n : n+held])
		if n += posted; posted < held {
			return n, err
		}
		if held = 0; !whole {
			e.spread(op, first, count)
			n++
		}
	}
	posted, refusal := e.postWhole(ops[n : n+held])
	if posted < held {
		err = refusal
	}
	return n + posted, err
}

func (e *endpoint) check(op *transport.Op) (local *region, err error) {
	var size uint64
	if op.Local != nil {
		if local, _ = op.Local.(*region); local == nil || local.owner != e {
			return nil, opcheck.ErrForeignRegion
		}
		if local.closed {
			return nil, opcheck.ErrClosedRegion
		}
		size = local.key.Length
	}
	return local, opcheck.Op(op, size, len(e.peers), &e.info)
}

func (e *endpoint) hasRoom(peer transport.Peer) bool {
	return stall.HasRoom(e.peers[peer].inFlight, len(e.free), depth/4)
}

func (e *endpoint) take(peer transport.Peer) index {
	last := len(e.free) - 1
	i := e.free[last]
	e.free = e.free[:last]
	e.peers[peer].inFlight++
	return i
}

func (e *endpoint) release(i index) {
	e.peers[e.transfers[i].op.Peer].inFlight--
	e.free = append(e.free, i)
}

// hold translates a whole operation for the first rail.
func (e *endpoint) hold(op *transport.Op, local *region, out *transport.Op) {
	if *out = *op; local != nil {
		out.Local = local.parts[0]
	}
	if op.Kind != transport.Recv {
		i := e.take(op.Peer)
		t := &e.transfers[i]
		t.whole, t.op.Peer, t.op.ID = true, op.Peer, op.ID
		out.Peer, out.ID = e.lanes[0].routes[op.Peer].peer, uint64(i)
	}
}

// postWhole posts what hold made of ops, and takes back what the rail did not accept.
func (e *endpoint) postWhole(ops []transport.Op) (int, error) {
	if len(ops) == 0 {
		return 0, nil
	}
	first := e.lanes[0]
	n, err := first.Post(e.batch[:len(ops)])
	for i := range ops {
		switch {
		case ops[i].Kind == transport.Recv:
		case i < n:
			e.count(0, ops[i].Length)
		default:
			e.release(index(e.batch[i].ID))
		}
	}
	if err != nil && ops[n].Kind != transport.Recv {
		return n, first.failure(ops[n].Peer, err)
	}
	return n, first.own(err)
}

func (e *endpoint) spread(op *transport.Op, first, count int) {
	i := e.take(op.Peer)
	t := &e.transfers[i]
	t.op, t.whole, t.announcing, t.left = *op, false, false, count
	for k := range count {
		rail := (first + k) % e.peers[op.Peer].rails
		p := &t.pieces[rail]
		p.offset = boundary(op, k, count)
		p.length = boundary(op, k+1, count) - p.offset
		e.fresh |= 1 << rail
		e.count(rail, p.length)
		if rail == 0 || e.workers == nil {
			e.lanes[rail].add(i)
		} else {
			e.away++
			e.workers[rail-1].requests <- i // there is room for every transfer
		}
	}
}

// startLanes does the first rail last, since its Post may spend a long time copying.
func (e *endpoint) startLanes() {
	for rail := len(e.lanes) - 1; rail >= 0; rail-- {
		switch {
		case e.fresh&(1<<rail) == 0:
		case rail == 0 || e.workers == nil:
			e.lanes[rail].flush()
		default:
			e.workers[rail-1].kick()
		}
	}
	e.fresh = 0
}

// ended accounts for a piece.
func (e *endpoint) ended(id pieceID) {
	t := &e.transfers[id.transfer]
	if p := &t.pieces[id.rail]; p.err != nil {
		t.err, p.err = cmp.Or(t.err, p.err), nil
		t.failed.Store(true)
	}
	switch t.left--; {
	case t.left > 0:
	case t.op.Kind == transport.WriteImm && !t.announcing && t.err == nil:
		t.announcing, t.left = true, 1
		e.lanes[0].add(id.transfer)
		e.count(0, 0)
	default:
		e.finished.push(e.transfers, 0, id.transfer)
	}
}

func (e *endpoint) Poll(out []transport.Completion) (n int, err error) {
	if e.closed {
		return 0, errClosed
	}
	watched := e.bell.disarm()
	if e.recalled || e.bell.rung() {
		e.collect()
	}
	n = e.report(out)
	got, err := e.pollFirst(out[n:])
	n += got
	e.polls++
	if e.sweeps {
		e.pollFurther(watched || e.sweepDue())
	}
	if first := e.lanes[0]; len(first.waiting) > 0 {
		first.flush()
	}
	if n += e.report(out[n:]); n == 0 && (e.away > 0 || crowd.awake.Load() > 0) {
		// A caller that only spins must not keep the core from the workers that it waits for.
		if crowded() {
			idle.Yield()
		} else if e.polls%rarely == 0 {
			runtime.Gosched()
		}
	}
	if err == nil {
		err = e.broken
	}
	return n, err
}

// collect takes what the workers have handed back, and sends out those that have work.
func (e *endpoint) collect() {
	e.bell.clear()
	e.recalled = false
	for len(e.returns) > 0 {
		e.away--
		e.ended(<-e.returns)
	}
	for _, w := range e.workers {
		if w.home() {
			if e.broken = cmp.Or(e.broken, w.err); w.watchful || w.asked.Load() {
				w.send()
			}
		}
	}
}

func (e *endpoint) pollFirst(out []transport.Completion) (n int, err error) {
	first := e.lanes[0]
	got, err := first.Poll(out)
	for _, c := range out[:got] {
		if c.Kind == transport.Recv || c.Kind == transport.Notice {
			c.Err = first.own(c.Err)
		} else if i := index(c.ID); e.transfers[i].whole {
			op := &e.transfers[i].op
			if c.ID = op.ID; c.Err != nil {
				c.Err = first.failure(op.Peer, c.Err)
			}
			e.release(i)
		} else {
			first.inFlight--
			first.end(i, c.Err)
			continue
		}
		out[n] = c
		n++
	}
	return n, first.own(err)
}

// sweepDue spares a caller that polls quickly most readings of the clock.
func (e *endpoint) sweepDue() bool {
	if e.unclocked > 0 {
		e.unclocked--
		return false
	}
	now := idle.Now()
	if now-e.swept < sweepEvery {
		e.unclocked = 15
		return false
	}
	e.swept = now
	return true
}

// pollFurther advances the further rails that no worker is watching. Quiet ones too need polling,
// to answer a peer's connection or to notice its nudge, but not so often as to slow the first.
func (e *endpoint) pollFurther(sweep bool) {
	for _, w := range e.workers {
		if sweep && !w.out {
			worked := w.step()
			if e.broken = cmp.Or(e.broken, w.err); worked {
				w.active = idle.Now()
				w.send()
			}
		}
	}
	for _, l := range e.lanes[1+len(e.workers):] {
		if sweep || l.inFlight > 0 || len(l.waiting) > 0 {
			if _, err := l.step(); err != nil {
				e.broken = cmp.Or(e.broken, err)
			}
		}
	}
}

func (e *endpoint) report(out []transport.Completion) (n int) {
	for ; n < len(out) && e.finished.length > 0; n++ {
		i := e.finished.pop(e.transfers, 0)
		t := &e.transfers[i]
		out[n] = transport.Completion{Kind: t.op.Kind, ID: t.op.ID, Err: t.err}
		if t.op.Local = nil; t.err != nil {
			t.err = nil
			t.failed.Store(false)
		}
		e.release(i)
	}
	return n
}
