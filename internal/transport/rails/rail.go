package rails

import (
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
)

// A target gets no completion for a write or a read, so its worker would take the rail for idle. Where
// no file descriptor tells it of traffic either, the origin sends it empty wake-up messages.
const (
	wakeupAfter = 250 * time.Microsecond // one is sent after this long,
	wakeupBytes = 512 << 10              // or this many bytes
	wakeupRecvs = 16                     // receives kept posted for them
)

// rail is one backend's endpoint, with the fragments that wait for it. One goroutine at a time uses it.
type rail struct {
	transport.Endpoint
	number    int
	name      string
	transfers []transfer // the joined endpoint's
	onEnd     func(fragmentID)
	onArrival func(transport.Completion) // takes the notices and the caller's receives of a further rail

	routes   []route          // by peer
	waiting  []transport.Peer // those with a backlog
	inFlight int              // fragments that the backend has accepted
	receives int              // the caller's, which are posted

	wakeups      bool // it sends and receives wake-up messages
	missingRecvs int  // receives for them that are yet to be posted

	ops  [batch]transport.Op
	done [batch]transport.Completion
}

// route is a rail's way to one peer. Each has a backlog of its own, so a stalled peer holds up no other.
type route struct {
	peer        transport.Peer // as the backend numbers it
	backlog     queue
	refused     bool // the backend was busy at the last Post
	lastWakeup  time.Duration
	sinceWakeup uint64 // bytes
}

// wrap names the rail in an error, if there is one.
func (r *rail) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", r.name, err)
}

// peerError names the rail and the peer in an error.
func (r *rail) peerError(peer transport.Peer, err error) error {
	return fmt.Errorf("%s, peer %d: %w", r.name, peer, err)
}

func (r *rail) addPeer(peer transport.Peer) {
	r.routes = append(r.routes, route{peer: peer})
	r.waiting = slices.Grow(r.waiting, len(r.routes))
}

// postReceive posts a receive of the caller's on a further rail that has no worker.
func (r *rail) postReceive(op *transport.Op) (n int, err error) {
	r.ops[0] = *op
	r.ops[0].Local = nil
	if local, ok := op.Local.(*region); ok {
		r.ops[0].Local = local.Handle[r.number]
	}
	n, err = r.Post(r.ops[:1])
	r.receives += n
	return n, r.wrap(err)
}

// add queues this rail's fragment of a transfer.
func (r *rail) add(i index) {
	peer := r.transfers[i].op.Peer
	backlog := &r.routes[peer].backlog
	if backlog.length == 0 {
		r.waiting = append(r.waiting, peer)
	}
	backlog.push(r.transfers, r.number, i)
}

// end records the outcome of this rail's fragment of a transfer, and hands the fragment back.
func (r *rail) end(i index, err error) {
	if err != nil {
		t := &r.transfers[i]
		t.fragments[r.number].err = r.peerError(t.op.Peer, err)
	}
	r.onEnd(fragmentID{i, uint8(r.number)})
}

// flush posts what the backend will take, and reports whether any fragment left a backlog.
func (r *rail) flush() (worked bool) {
	// Ending a fragment can add one to the first rail, so the list may grow meanwhile.
	for i := 0; i < len(r.waiting); {
		to := &r.routes[r.waiting[i]]
		before := to.backlog.length
		failed, err := r.postBacklog(to)
		worked = worked || to.backlog.length < before
		switch last := len(r.waiting) - 1; {
		case to.backlog.length == 0:
			r.waiting[i], r.waiting = r.waiting[last], r.waiting[:last]
		case to.refused:
			i++
		}
		if failed != nil {
			r.end(index(failed.ID), err)
		}
	}
	return worked
}

// postBacklog offers the backend the first fragments of a backlog. If one can never start, it is taken
// off and returned: with the backend's error, or with none if its transfer has failed on another rail.
// A backend may refuse a dead peer's fragments for ever, which would otherwise hide that failure.
func (r *rail) postBacklog(to *route) (failed *transport.Op, err error) {
	count := min(to.backlog.length, batch)
	if to.refused || r.wakeups {
		count = 1
	}
	for n, i := 0, to.backlog.head; n < count; n++ {
		t, op := &r.transfers[i], &r.ops[n]
		t.describe(r.number, op)
		op.Peer, op.ID = to.peer, uint64(i)
		i = t.fragments[r.number].next
	}
	if to.refused && r.transfers[to.backlog.head].failed.Load() {
		to.backlog.pop(r.transfers, r.number)
		return &r.ops[0], nil
	}
	if r.wakeups {
		r.sendWakeup(to)
	}
	n, err := r.Post(r.ops[:count])
	for i := range n {
		to.backlog.pop(r.transfers, r.number)
		to.sinceWakeup += r.ops[i].Length
	}
	r.inFlight += n
	to.refused = n < count && err == nil
	if err != nil {
		to.backlog.pop(r.transfers, r.number)
		return &r.ops[n], err
	}
	return nil, nil
}

// sendWakeup sends a wake-up message if one is due. It uses ops[1], since ops[0] holds the fragment that
// is about to be posted. It ignores a refusal, which that fragment will meet as well.
func (r *rail) sendWakeup(to *route) {
	now := idle.Now()
	if now-to.lastWakeup < wakeupAfter && to.sinceWakeup < wakeupBytes {
		return
	}
	r.ops[1] = transport.Op{Kind: transport.Send, Peer: to.peer}
	n, _ := r.Post(r.ops[1:2])
	if n == 1 {
		to.lastWakeup, to.sinceWakeup = now, 0
	}
}

// step polls and flushes a rail other than the first, and reports whether anything happened on it.
func (r *rail) step() (worked bool, err error) {
	n, err := r.Poll(r.done[:])
	for i := range n {
		switch c := &r.done[i]; {
		case c.Kind == transport.Recv && r.wakeups:
			r.missingRecvs++
		case c.Kind == transport.Send && r.wakeups:
		case c.Kind == transport.Recv || c.Kind == transport.Notice:
			if c.Kind == transport.Recv {
				r.receives--
			}
			c.Err = r.wrap(c.Err)
			r.onArrival(*c)
		default:
			r.inFlight--
			r.end(index(c.ID), c.Err)
		}
	}
	for err == nil && r.missingRecvs > 0 {
		r.ops[0] = transport.Op{Kind: transport.Recv}
		var posted int
		posted, err = r.Post(r.ops[:1])
		if posted == 0 {
			break
		}
		r.missingRecvs--
	}
	return r.flush() || n > 0, r.wrap(err)
}

// idle says how to watch the rail. There is no probe if it cannot be watched.
func (r *rail) idle() idle.Fabric {
	if idler, ok := r.Endpoint.(transport.Idler); ok {
		return idler.Idle()
	}
	return idle.Nothing.Fabric
}
