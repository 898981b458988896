package rails

import (
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
)

// A target gets no completion for a write or a read. Where no descriptor tells it of traffic either,
// the origin keeps its worker going with empty messages.
const (
	nudgeAfter = 250 * time.Microsecond
	nudgeBytes = 512 << 10
	nudgeRecvs = 16
)

// lane is one rail, with the pieces that wait for it. One goroutine at a time uses it.
type lane struct {
	transport.Endpoint
	rail      int
	name      string
	transfers []transfer
	ended     func(pieceID)

	routes   []route          // by peer
	waiting  []transport.Peer // those with a backlog
	inFlight int              // pieces that the rail has accepted

	nudges bool
	owed   int // receives for nudges that are not posted

	ops  [batch]transport.Op
	done [batch]transport.Completion
}

// route is the way to one peer. Each has a backlog of its own, so a stalled peer holds up no other.
type route struct {
	peer     transport.Peer // as the rail numbers it
	backlog  queue
	refused  bool // the rail took nothing last time
	nudged   time.Duration
	unnudged uint64 // bytes since
}

// own names the rail in an error, if there is one.
func (l *lane) own(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", l.name, err)
}

func (l *lane) failure(peer transport.Peer, err error) error {
	return fmt.Errorf("%s, peer %d: %w", l.name, peer, err)
}

func (l *lane) addPeer(peer transport.Peer) {
	l.routes = append(l.routes, route{peer: peer})
	l.waiting = slices.Grow(l.waiting, len(l.routes))
}

// add queues this rail's piece of a transfer.
func (l *lane) add(i index) {
	peer := l.transfers[i].op.Peer
	backlog := &l.routes[peer].backlog
	if backlog.length == 0 {
		l.waiting = append(l.waiting, peer)
	}
	backlog.push(l.transfers, l.rail, i)
}

func (l *lane) end(i index, err error) {
	if t := &l.transfers[i]; err != nil {
		t.pieces[l.rail].err = l.failure(t.op.Peer, err)
	}
	l.ended(pieceID{i, uint8(l.rail)})
}

// flush posts what the rail will take, and reports whether any piece left a backlog.
func (l *lane) flush() (worked bool) {
	// Ending a piece can add one to the first lane, so the list may grow meanwhile.
	for i := 0; i < len(l.waiting); {
		r := &l.routes[l.waiting[i]]
		before := r.backlog.length
		failed, err := l.post(r)
		worked = worked || r.backlog.length < before
		switch last := len(l.waiting) - 1; {
		case r.backlog.length == 0:
			l.waiting[i], l.waiting = l.waiting[last], l.waiting[:last]
		case r.refused:
			i++
		}
		if failed != nil {
			l.end(index(failed.ID), err)
		}
	}
	return worked
}

// post offers the rail the head of a backlog. It also takes off, and returns, a piece that can never
// start: with the reason, or with none if its transfer has failed on another rail. A rail may refuse
// a dead peer's pieces for ever, which would otherwise hide that failure.
func (l *lane) post(r *route) (failed *transport.Op, err error) {
	count := min(r.backlog.length, batch)
	if r.refused || l.nudges {
		count = 1
	}
	for n, i := 0, r.backlog.head; n < count; n++ {
		t, op := &l.transfers[i], &l.ops[n]
		t.describe(l.rail, op)
		op.Peer, op.ID, i = r.peer, uint64(i), t.pieces[l.rail].next
	}
	if r.refused && l.transfers[r.backlog.head].failed.Load() {
		r.backlog.pop(l.transfers, l.rail)
		return &l.ops[0], nil
	}
	if l.nudges {
		l.nudge(r)
	}
	n, err := l.Post(l.ops[:count])
	for i := range n {
		r.backlog.pop(l.transfers, l.rail)
		r.unnudged += l.ops[i].Length
	}
	l.inFlight += n
	if r.refused = n < count && err == nil; err != nil {
		r.backlog.pop(l.transfers, l.rail)
		return &l.ops[n], err
	}
	return nil, nil
}

// nudge follows post's one piece in ops. If the rail turns it down, it will the piece as well.
func (l *lane) nudge(r *route) {
	now := idle.Now()
	if now-r.nudged < nudgeAfter && r.unnudged < nudgeBytes {
		return
	}
	l.ops[1] = transport.Op{Kind: transport.Send, Peer: r.peer}
	if n, _ := l.Post(l.ops[1:2]); n == 1 {
		r.nudged, r.unnudged = now, 0
	}
}

// step advances a further rail, and reports whether anything happened on it.
func (l *lane) step() (worked bool, err error) {
	n, err := l.Poll(l.done[:])
	for i := range n {
		switch c := &l.done[i]; c.Kind {
		case transport.Write, transport.Read:
			l.inFlight--
			l.end(index(c.ID), c.Err)
		case transport.Recv:
			l.owed++
		}
	}
	for posted := 1; err == nil && l.owed > 0 && posted > 0; l.owed -= posted {
		l.ops[0] = transport.Op{Kind: transport.Recv}
		posted, err = l.Post(l.ops[:1])
	}
	return l.flush() || n > 0, l.own(err)
}

// idle says how to watch the rail. There is no probe if it cannot be watched.
func (l *lane) idle() idle.Fabric {
	if idler, ok := l.Endpoint.(transport.Idler); ok {
		return idler.Idle()
	}
	return idle.Nothing.Fabric
}
