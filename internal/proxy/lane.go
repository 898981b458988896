package proxy

import (
	"math"
	"time"

	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/staging"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

type laneID uint8

// The lanes, which the package's comment describes. The first four are channels.
const (
	hostLane   = laneID(wire.Host)
	lateLane   = laneID(wire.Late)
	deviceLane = laneID(wire.Device)
	answerLane = laneID(wire.Answers)
	writeLane  = laneID(wire.Channels)
	stagedLane = writeLane + 1
	directLane = stagedLane + 1
	readLane   = directLane + 1 // no item waits for one of this lane or a later one
	borrowLane = readLane + 1
	serveLane  = borrowLane + 1
	laneCount  = serveLane + 1
)

// What one lane may hold, so that a slow peer leaves room for the others.
const (
	maxLaneMessages = 24   // buffers, queued or in flight
	maxControls     = 24   // the same, for a peer's acknowledgements and pulls
	maxLaneSlots    = 8    // staging buffers
	maxLaneItems    = 1024 // of any kind
	maxUnacked      = 256  // items sent on a channel
	maxPieces       = 4096 // in all peers' lanes of one kind
)

// firstPosition lies just under the wrap, so that every stream soon crosses it.
const firstPosition = math.MaxUint32 - 255

// counts is a number of items for each lane that can be waited for.
type counts [readLane]uint64

// item is one message, or one piece of a long put or get.
type item struct {
	next       *item
	peer       *peer
	id         uint32
	lane       laneID
	after      counts      // what must be retired before it starts
	generation *generation // nil for a vote or an answer, which no quiet waits for
	release    *release    // told when a put has read its source, or a get is complete

	pool   *pool // where its buffer is from; nil while it has none
	buffer uint32
	length uint64 // of a piece's data or a sealed message's records
	owed   uint64 // bytes that a message's records fetch
	end    uint32 // on a channel, the position after it, once sent

	piece   bool
	remote  uint64         // a piece's address at the peer
	local   Place          // and here, if it lies in an area
	data    []byte         // a get's destination, if the CPU can address it
	key     *transport.Key // of the buffer that a lent piece goes to, unless that is on the card
	ordered bool           // a pull that must follow the records before it
	sources []staging.Part // of a piece that gathers several puts: where they lie in its area
	targets []staging.Part // and in the peer's heap
	busy    bool           // the fabric or the GPU is using it
	written bool
	dropped bool // retired while busy
}

// lane is a queue of items: first those sent, then those ready to be, then the rest.
type lane struct {
	packer wire.Packer // fills the tail, while that is an open message
	fences uint64      // the engine's count when this lane last caught up with it

	head, unsent, unready, tail *item
	open                        bool
	issued, sent, retired       uint64
	messages                    int // buffers held
	copied                      int // pieces with a buffer that stands in for the caller's memory

	position, acked uint32
	wanted          uint64 // items whose acknowledgement something waits for
	asked           uint64 // items whose acknowledgement has been asked for
	askedAt         uint32
}

// peer is everything that passes between this PE and one other, or itself.
type peer struct {
	lanes  [laneCount]lane
	rank   int
	near   *ipc.Peer // nil unless it is mapped
	fences uint64
	floor  counts // what the last fence puts ahead of every new item
	late   uint64 // a one-word Bloom filter of the signal words in the late lane

	streams    [wire.Channels]stream
	deliveries deliveries
	debts      [2]debts    // what it owes this PE, for each heap
	answers    [2]answers  // what this PE owes it
	lends      fifo[*item] // pieces that it has been asked to write here
	lent       uint64      // pieces written there, of which it has yet to hear

	ready, dirty bool
	sending      int // messages posted and not yet complete
	votes        int // those among them that are votes
	controls     int // those among them in control buffers
	slots        int // pieces staged from the device
	nudgedAt     time.Duration
	nudgeBytes   uint64

	ballots          map[uint64]*vote // its latest, by box
	excused, outside bool             // it makes no more collective calls; they go on without it
	counters         Counters

	contacted    bool // the fabric has been used between the two
	accused      bool // every PE has been told to try the fabric to it
	silence      int  // beats since its last sign of life
	ping, pinged bool // one is to be asked for; or given
	progress     progress

	gone     error         // why nothing more can be sent
	failed   bool          // that was an error, and not its closing
	lostPuts bool          // puts were outstanding then
	held     []*item       // pieces that it may still read or write, though it is taken for lost
	blamed   bool          // the sticky error says so
	farewell time.Duration // if not zero, a goodbye is to be sent before this time
	parted   bool          // one has been
	left     bool          // its endpoint is closed
}

func (e *Engine) peer(rank int) *peer {
	if p := e.peers[rank]; p != nil {
		return p
	}
	p := &peer{rank: rank}
	if e.cfg.Mapped != nil {
		p.near = e.cfg.Mapped[rank]
	}
	for c := range p.streams {
		l, s := &p.lanes[c], &p.streams[c]
		l.position, l.acked, l.askedAt = firstPosition, firstPosition, firstPosition
		s.received, s.applied, s.wanted, s.acked = firstPosition, firstPosition, firstPosition, firstPosition
	}
	e.peers[rank], e.known = p, append(e.known, p)
	return p
}

// touch has the next step look at p.
func (e *Engine) touch(p *peer) {
	if !p.ready {
		p.ready, e.ready = true, append(e.ready, p)
	}
}

// covers reports whether all that need asks for is retired, or is asked for by have.
func (p *peer) covers(have, need *counts) bool {
	for id := range need {
		if need[id] > max(p.lanes[id].retired, have[id]) {
			return false
		}
	}
	return true
}

// wantAll asks for every channel of puts to be acknowledged as far as it has been filled.
func (e *Engine) wantAll(p *peer) {
	for c := range answerLane {
		p.lanes[c].wanted = p.lanes[c].issued
	}
	e.touch(p)
}

// gets reports whether the item is a piece of a get.
func (it *item) gets() bool { return it.lane == readLane || it.lane == borrowLane }

func (l *lane) backlog() uint64 { return l.issued - l.sent }

// seal closes the lane's open message to further records.
func (l *lane) seal() {
	if l.open {
		l.tail.length, l.open = uint64(l.packer.Len()), false
		l.packer.Reset(nil)
	}
}

// itemTable recycles items, and finds them by the id that a completion carries.
type itemTable struct {
	all     []*item
	free    *item
	live    int
	debts   int // answers that are awaited
	pieces  [laneCount]int
	retired uint64
}

// issue appends a new item to a lane.
func (e *Engine) issue(p *peer, id laneID, after *counts) *item {
	t := &e.items
	it := t.free
	if it == nil {
		it = &item{id: uint32(len(t.all))}
		t.all = append(t.all, it)
	}
	t.free = it.next
	t.live++
	*it = item{id: it.id, peer: p, lane: id, after: *after, sources: it.sources[:0], targets: it.targets[:0]}
	for c := range p.streams {
		p.lanes[c].wanted = max(p.lanes[c].wanted, after[c])
	}

	l := &p.lanes[id]
	l.seal()
	if l.head == nil {
		l.head = it
	} else {
		l.tail.next = it
	}
	if l.unsent == nil {
		l.unsent = it
	}
	if l.unready == nil {
		l.unready = it
	}
	l.tail = it
	l.issued++
	e.touch(p)
	return it
}

// retire removes a lane's head, which has been applied or never will be.
func (e *Engine) retire(l *lane) {
	it := l.head
	l.head = it.next
	l.retired++
	e.items.live--
	e.items.retired++
	if it.generation != nil {
		if it.generation.pending--; it.detour() {
			e.detours.Add(-1)
		}
	}
	if it.piece {
		e.items.pieces[it.lane]--
		if it.pool == &e.buffers.fromDevice {
			it.peer.slots--
		} else if it.pool != nil {
			l.copied--
		}
	}
	e.sourceRead(it)
	if it.dropped = it.busy; !it.busy {
		e.recycle(it)
	}
}

func (e *Engine) recycle(it *item) {
	if it.pool != nil {
		it.pool.put(it.buffer)
	}
	it.busy, it.data, it.next, e.items.free = false, nil, e.items.free, it
}
