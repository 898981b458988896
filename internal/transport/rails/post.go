package rails

import (
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/stall"
)

func (e *endpoint) Post(ops []transport.Op) (n int, err error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	n, err = e.accept(ops)
	if e.unflushed != 0 {
		e.flushRails()
	}
	return n, err
}

// accept posts the operations that go whole to the first rail, in batches, and queues the fragments
// of the others on their rails.
func (e *endpoint) accept(ops []transport.Op) (n int, err error) {
	batched := 0 // ops[n:n+batched] are in e.batch
	for n+batched < len(ops) {
		op := &ops[n+batched]
		var local *region
		local, err = e.regions.Local(op.Local)
		if err == nil {
			err = opcheck.Op(op, local.Length(), len(e.peers), &e.info)
		}
		if err != nil || op.Kind != transport.Recv && !e.hasRoom(op.Peer) {
			break
		}
		first, count := 0, 1
		if op.Kind != transport.Recv {
			first, count = e.policy.plan(op, &e.peers[op.Peer])
		} else if op.Flags&transport.AnyRail != 0 && e.pool.workers == nil { // whatever the policy, since the peers' may differ
			first = e.shortestOfReceives(batched)
		}
		whole := first == 0 && count == 1
		if whole {
			e.translateWhole(op, local, &e.batch[batched])
			batched++
			if batched < batch {
				continue
			}
		}
		posted, err := e.postWhole(ops[n : n+batched])
		n += posted
		if posted < batched {
			return n, err
		}
		batched = 0
		switch {
		case whole:
			continue
		case op.Kind != transport.Recv:
			e.split(op, first, count)
		default:
			if posted, err := e.rails[first].postReceive(op); posted == 0 {
				return n, err
			}
		}
		n++
	}
	posted, refusal := e.postWhole(ops[n : n+batched])
	if posted < batched {
		err = refusal
	}
	return n + posted, err
}

// shortestOfReceives returns the rail with the fewest receives posted. The first is about to get the
// receives among that many operations in e.batch.
func (e *endpoint) shortestOfReceives(batched int) (number int) {
	fewest := e.rails[0].receives
	for i := range batched {
		if e.batch[i].Kind == transport.Recv {
			fewest++
		}
	}
	for _, r := range e.rails[1:] {
		if r.receives < fewest {
			number, fewest = r.number, r.receives
		}
	}
	return number
}

func (e *endpoint) hasRoom(peer transport.Peer) bool {
	return stall.HasRoom(e.peers[peer].inFlight, len(e.free), depth/4)
}

// newTransfer takes a free transfer for an operation to peer. hasRoom must have allowed it.
func (e *endpoint) newTransfer(peer transport.Peer) index {
	last := len(e.free) - 1
	i := e.free[last]
	e.free = e.free[:last]
	e.peers[peer].inFlight++
	return i
}

func (e *endpoint) freeTransfer(i index) {
	e.peers[e.transfers[i].op.Peer].inFlight--
	e.free = append(e.free, i)
}

// translateWhole puts into out what the first rail runs for an operation that is not split.
func (e *endpoint) translateWhole(op *transport.Op, local *region, out *transport.Op) {
	*out = *op
	out.Local = local.Handle[0]
	if op.Kind != transport.Recv {
		i := e.newTransfer(op.Peer)
		t := &e.transfers[i]
		t.whole, t.op.Peer, t.op.ID = true, op.Peer, op.ID
		out.Peer, out.ID = e.rails[0].routes[op.Peer].peer, uint64(i)
	}
}

// postWhole posts the translations of ops, which are in e.batch, and frees the transfers of those
// that the first rail did not accept.
func (e *endpoint) postWhole(ops []transport.Op) (int, error) {
	if len(ops) == 0 {
		return 0, nil
	}
	first := e.rails[0]
	n, err := first.Post(e.batch[:len(ops)])
	for i := range ops {
		switch {
		case ops[i].Kind == transport.Recv && i < n:
			first.receives++
		case ops[i].Kind == transport.Recv:
		case i < n:
			e.countTraffic(0, ops[i].Length)
		default:
			e.freeTransfer(index(e.batch[i].ID))
		}
	}
	if err != nil && ops[n].Kind != transport.Recv {
		return n, first.peerError(ops[n].Peer, err)
	}
	return n, first.wrap(err)
}

// split cuts op into count fragments, and queues one on each rail from the one numbered first on.
func (e *endpoint) split(op *transport.Op, first, count int) {
	i := e.newTransfer(op.Peer)
	t := &e.transfers[i]
	t.op, t.whole, t.notifying, t.left = *op, false, false, count
	if op.Kind == transport.WriteImm && !needsOneNotice(op) {
		t.op.Imm |= uint32(count - 1)
	}
	for k := range count {
		number := (first + k) % e.peers[op.Peer].rails
		f := &t.fragments[number]
		f.offset = boundary(op, k, count)
		f.length = boundary(op, k+1, count) - f.offset
		e.unflushed |= 1 << number
		e.countTraffic(number, f.length)
		if w := e.pool.workerOf(number); w != nil {
			e.pool.outstanding++
			w.requests <- i // there is room for every transfer
		} else {
			e.rails[number].add(i)
		}
	}
}

// flushRails starts the fragments that split has queued. It does the first rail last, since that
// one's Post may spend a long time copying.
func (e *endpoint) flushRails() {
	for number := len(e.rails) - 1; number >= 0; number-- {
		switch w := e.pool.workerOf(number); {
		case e.unflushed&(1<<number) == 0:
		case w != nil:
			w.notify()
		default:
			e.rails[number].flush()
		}
	}
	e.unflushed = 0
}
