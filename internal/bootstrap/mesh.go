package bootstrap

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"
)

// The mesh tells members of each other's going, and has no leader. All know one random line of the
// ranks. Each keeps connections to the first three in line that respond, so those are connected to
// everybody: they are the hubs, and pass on what they learn. When one goes, the next in line becomes
// a hub just by being dialled. Since the line is random, hubs change about 3 ln N times in whatever
// order the members go.
//
// What travels is one fact for each rank that has gone: it left, with a note, or it is lost. The
// first that a member learns is final. Two members that connect first tell each other what the other
// lacks.

const hubs = 3

// standing is what a member knows of a rank.
type standing byte

const (
	present standing = iota
	departed
	expelled
)

// mesh is one member's part. Its methods run under mu unless they say otherwise.
type mesh struct {
	self *member
	roster
	key      string // the job's secret
	door     *net.TCPListener
	patience time.Duration
	logger   *slog.Logger
	dial     dialFunc
	hellos   helloLog
	warnOnce sync.Once

	ctx     context.Context // ends dialling, greeting and the loop
	stop    context.CancelFunc
	wake    chan struct{}
	running sync.WaitGroup

	mu        sync.Mutex
	standing  []standing // by rank
	facts     [][]byte   // by rank: a frame, or nil
	contacts  map[int]*contact
	news      []byte    // facts not yet passed on
	upward    []byte    // those of them that members earlier in line may lack
	hubSince  time.Time // zero unless this member is a hub
	accused   bool      // somebody takes this member for lost
	greeting  int       // connections at the door that are not yet examined
	now       int       // ticks for which this process has run
	reachedAt int       // the last tick at which a member earlier in line was heard
	epoch     uint64    // counts the doors found shut
	pinged    uint64    // the last epoch that went to every wire
	overdue   uint64    // the last epoch whose echoes are no longer awaited
	alarm     time.Time // when the next review is due; zero for never
	parting   *parting  // nil until Leave
	questions
}

// contact is a member to which this one has a connection, or wants one.
type contact struct {
	rank  int
	wires []*wire // two if each has dialled the other
	since time.Time

	hangUp       context.CancelFunc // set while dialling
	dials        int
	noDescriptor bool // the last dial failed for want of one, and the next has not begun

	shut      time.Time // when its door was found shut
	shutEpoch uint64

	heard    int       // the tick of its last message
	presumed int       // ticks of silence before the first call, if no hub was heard in them
	trustAt  int       // the tick from which its word on others' silence counts
	deferred []message // what waits for that
}

// wire is one connection of the mesh.
type wire struct {
	*link
	open bool   // the peer has said what it knows, and been sent the rest
	echo uint64 // the last epoch that the peer has returned
	told bool   // the peer has heard that everybody has its note
}

func (c *contact) wire() *wire {
	if c != nil {
		if i := slices.IndexFunc(c.wires, func(w *wire) bool { return w.open }); i >= 0 {
			return c.wires[i]
		}
	}
	return nil
}

func newMesh(self *member, o Options, r roster, key string, door *net.TCPListener) *mesh {
	n := &mesh{
		self: self, roster: r, key: key, door: door, patience: o.Patience, logger: o.log(), dial: o.dial,
		wake: make(chan struct{}, 1), standing: make([]standing, self.size), facts: make([][]byte, self.size),
		contacts:  make(map[int]*contact),
		questions: questions{polls: make(map[uint64]*poll), answering: make(map[[2]uint64]*wire)},
	}
	if n.dial == nil {
		n.dial = dialDoor
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	return n
}

// start runs without mu. If it fails, the member has been freed.
func (n *mesh) start() (Group, error) {
	if n.patience > 0 {
		clock, err := newClock(max(n.patience/patienceTicks, time.Millisecond))
		if err != nil {
			n.stop()
			n.self.release()
			return nil, errors.Join(err, n.door.Close())
		}
		n.running.Go(func() { n.count(clock) })
	}
	n.self.mesh = n
	n.running.Go(n.accept)
	n.running.Go(n.loop)
	n.nudge()
	return n.self, nil
}

// nudge asks for a review. It needs no lock.
func (n *mesh) nudge() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// locked runs f under mu unless the mesh has stopped, and says whether it did.
func (n *mesh) locked(f func()) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return false
	}
	f()
	return true
}

// scaled is a time that allows for the size of the job.
func (n *mesh) scaled(base, each time.Duration) time.Duration {
	return base + each*time.Duration(n.self.size)
}

func (n *mesh) loop() {
	var alarm <-chan time.Time
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.wake:
		case <-alarm:
		}
		n.locked(func() {
			alarm, n.alarm = nil, time.Time{}
			if n.review(); !n.alarm.IsZero() {
				alarm = time.After(time.Until(n.alarm))
			}
		})
		// A hub's review writes to everybody, so news is left to gather.
		time.Sleep(n.scaled(0, 10*time.Microsecond))
	}
}

// passed says whether t has come, and if not arranges a review for then.
func (n *mesh) passed(t time.Time) bool {
	if !time.Now().Before(t) {
		return true
	}
	if n.alarm.IsZero() || t.Before(n.alarm) {
		n.alarm = t
	}
	return false
}

// review does whatever the present state calls for.
func (n *mesh) review() {
	n.judgeShutDoors()
	n.chooseContacts()
	for _, c := range n.contacts {
		if len(c.wires) == 0 && c.hangUp == nil && c.shut.IsZero() {
			n.call(c)
		}
	}
	n.spread()
	n.seeOff()
}

func (n *mesh) watch(rank int) *contact {
	c := n.contacts[rank]
	if c == nil {
		c = &contact{rank: rank, since: time.Now(), heard: n.now, trustAt: n.now + beatTicks}
		if unheard := n.now - n.reachedAt; unheard >= staleTicks {
			c.presumed = min(unheard, lostTicks-lastCallTicks)
		}
		n.contacts[rank] = c
	}
	return c
}

func (n *mesh) responds(c *contact) bool { return c.shut.IsZero() && n.now-c.heard < staleTicks }

// chooseContacts finds this member's hubs. One that leaves serves for as long as its wire lasts.
func (n *mesh) chooseContacts() {
	found, slow, tried, reached := 0, 0, false, false
	for _, rank := range n.line[:n.place[n.self.rank]] {
		if n.standing[rank] != present && n.contacts[rank] == nil {
			continue
		}
		c := n.watch(rank)
		tried = true
		if c.wire() != nil {
			n.reachedAt = max(n.reachedAt, c.heard)
		}
		// Calls that go unanswered are followed by others ever more slowly: the cause may be
		// overload, which more calls make worse.
		allowance := n.scaled(200*time.Millisecond, 2*time.Millisecond) << min(slow/hubs*3, 20)
		switch {
		case !n.responds(c):
		case c.wire() != nil:
			found, reached = found+1, true
		case reached || !n.passed(c.since.Add(allowance)):
			found++
		default:
			slow++
		}
		if found == hubs {
			break
		}
	}
	if !tried {
		n.reachedAt = n.now
	}
	// A member that seems cut off tries all at once, so that their times of silence run together.
	alone := n.accused || n.now-n.reachedAt >= silentTicks
	if found == hubs && !alone {
		n.hubSince = time.Time{}
		return
	}
	if n.hubSince.IsZero() {
		n.hubSince = time.Now()
		n.logger.Debug("this PE passes on the news of the others", "pe", n.self.rank)
	}
	// The others dial a new hub. It calls on those that do not.
	if alone || n.passed(n.hubSince.Add(n.scaled(50*time.Millisecond, 100*time.Microsecond))) {
		for rank, s := range n.standing {
			if s == present && rank != n.self.rank {
				n.watch(rank)
			}
		}
	}
}

func (n *mesh) isHub() bool { return !n.hubSince.IsZero() }

// earlier says whether rank comes before this member in line.
func (n *mesh) earlier(rank int) bool { return n.place[rank] < n.place[n.self.rank] }

// spread passes on the news. What a hub said need not go back to the hubs.
func (n *mesh) spread() {
	for _, c := range n.contacts {
		news := n.news
		if n.earlier(c.rank) && !n.isHub() {
			news = n.upward
		}
		for _, w := range c.wires {
			if w.open && len(news) > 0 {
				w.send(news)
			}
			if n.pinged < n.epoch {
				w.send(frame(kindPing, []uint64{n.epoch}))
			}
		}
	}
	n.news, n.upward, n.pinged = nil, nil, n.epoch
}

// learn takes in a fact, unless the rank has one.
func (n *mesh) learn(fact message, upward bool) {
	rank := int(fact.nums[0])
	if n.facts[rank] != nil {
		return
	}
	text := fact.frame()
	n.facts[rank], n.news = text, append(n.news, text...)
	if upward {
		n.upward = append(n.upward, text...)
	}
	d, c := Departure{Rank: rank}, n.contacts[rank]
	if fact.nums[1] == goneLeft {
		n.standing[rank], d.Note = departed, slices.Clone(fact.blobs[0])
	} else {
		n.standing[rank], d.Err, d.Silent = expelled, lost(rank, string(fact.blobs[0])), fact.nums[1] != goneDied
		n.logger.Debug("a PE is taken for lost", "pe", n.self.rank, "peer", rank, "why", string(fact.blobs[0]))
	}
	if c != nil && (d.Err != nil || len(c.wires) == 0) {
		n.drop(c)
	}
	for _, p := range n.polls {
		p.settle(rank, nil)
	}
	n.self.report(d)
	n.nudge()
}

// How a member has gone.
const (
	goneLeft = iota
	goneDied
	goneSilent
)

func goneFact(rank int, how uint64, text []byte) message {
	return message{kindGone, []uint64{uint64(rank), how}, [][]byte{text}}
}

// lose records a loss that this member has seen for itself.
func (n *mesh) lose(rank int, how uint64, why string) {
	n.learn(goneFact(rank, how, []byte(why)), true)
}

// drop ends the contact with a member that has gone. One that is taken for lost is told so.
func (n *mesh) drop(c *contact) {
	delete(n.contacts, c.rank)
	if c.hangUp != nil {
		c.hangUp()
	}
	for _, w := range c.wires {
		if n.standing[c.rank] == expelled {
			w.send(n.facts[c.rank])
		}
		w.finish()
	}
}

// handle acts on a message from a contact.
func (n *mesh) handle(c *contact, w *wire, msg message) error {
	if n.contacts[c.rank] != c {
		return nil
	}
	n.hear(c)
	switch {
	case msg.kind == kindKnown && len(msg.blobs[0]) == (n.self.size+7)/8:
		w.send(n.factsBeyond(msg.blobs[0]))
		w.open = true
		n.nudge()
	case msg.kind == kindGone && msg.nums[0] < uint64(n.self.size):
		n.consider(c, msg)
	case msg.kind == kindPing:
		w.send(frame(kindPong, msg.nums[:1]))
	case msg.kind == kindPong:
		if msg.nums[0] > w.echo {
			w.echo = msg.nums[0]
			n.nudge()
		}
	case msg.kind == kindTold && n.parting != nil:
		n.parting.end()
	case (msg.kind == kindQuestion || msg.kind == kindAnswer) && max(msg.nums[0], msg.nums[1]) < uint64(n.self.size) && len(msg.blobs[0]) <= MaxAnswer:
		n.route(c, w, msg)
	default:
		return msg.unexpected()
	}
	return nil
}

// known has a bit for each rank that has a fact.
func (n *mesh) known() []byte {
	bits := make([]byte, (n.self.size+7)/8)
	for rank, fact := range n.facts {
		if fact != nil {
			bits[rank/8] |= 1 << (rank % 8)
		}
	}
	return bits
}

// factsBeyond returns the frames of the facts whose bits are not set.
func (n *mesh) factsBeyond(known []byte) (frames []byte) {
	for rank, fact := range n.facts {
		if known[rank/8]&(1<<(rank%8)) == 0 {
			frames = append(frames, fact...)
		}
	}
	return frames
}
