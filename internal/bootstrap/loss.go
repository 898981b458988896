package bootstrap

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/sys/rlimit"
)

// Silence is counted in ticks. A stopped process has none, so it holds that time against nobody.
const (
	patienceTicks = 32
	beatTicks     = 2  // a quiet contact is pinged this often
	staleTicks    = 6  // it no longer counts as a hub
	lastCallTicks = 12 // the least time that it gets to answer a member which has lost its hubs
	doubtTicks    = 16 // it may have been cut off, and so have taken others for lost

	// A contact's last message may precede its silence by a beat and a tick. When one has been
	// silent for lostTicks, all that may have fallen silent with it go too. So a member that is cut
	// off has no wire left on which to blame the others.
	silentTicks = patienceTicks + beatTicks + 1
	lostTicks   = silentTicks + beatTicks + 1
)

// A shut door is judged no sooner and no later than this.
const (
	leastInquiry = 100 * time.Millisecond
	mostInquiry  = 500 * time.Millisecond
)

func (n *mesh) tick() {
	defer n.nudge()
	n.now++
	n.resetUndialled()
	longest, ping := 0, frame(kindPing, []uint64{n.epoch})
	for _, c := range n.contacts {
		quiet := n.now - c.heard
		if longest = max(longest, quiet+c.presumed); quiet%beatTicks == 0 {
			for _, w := range c.wires {
				w.send(ping)
			}
		}
	}
	whySilent := sync.OnceValue(func() string {
		return n.withShortage(fmt.Sprintf("it has been silent for %v: paused, or cut off from rank %d", n.patience, n.self.rank))
	})
	for _, c := range n.contacts {
		if longest >= lostTicks && n.now-c.heard+c.presumed >= silentTicks {
			n.lose(c.rank, goneSilent, whySilent())
			if n.contacts[c.rank] == c { // it had left
				n.drop(c)
			}
		}
	}
	for _, c := range n.contacts {
		deferred := c.deferred
		c.deferred = nil
		for _, fact := range deferred {
			n.consider(c, fact)
		}
	}
}

// resetUndialled keeps this member's want of descriptors from counting as the silence of the members
// that it cannot dial, for which the whole job would take them for lost. It relies on its wires for
// news of them. Without any wire it would never hear of a loss, and can mislead nobody, so silence counts.
func (n *mesh) resetUndialled() {
	var undialled []*contact
	connected := false
	for _, c := range n.contacts {
		if c.noDescriptor && len(c.wires) == 0 {
			undialled = append(undialled, c)
		}
		connected = connected || c.wire() != nil
	}
	if connected {
		for _, c := range undialled {
			c.heard, c.presumed = n.now, 0
		}
	}
}

func (n *mesh) hear(c *contact) {
	if n.now-c.heard >= doubtTicks {
		c.trustAt = c.heard + lostTicks + lastCallTicks
	}
	c.heard, c.presumed = n.now, 0
}

// consider takes in a fact from a contact. One that is new, or back from a long silence, may be about
// to be taken for lost itself. Its word on others' silence waits until that would be known.
func (n *mesh) consider(c *contact, fact message) {
	rank, how := int(fact.nums[0]), fact.nums[1]
	doubted := how != goneLeft && how != goneDied && n.now < c.trustAt
	switch {
	case n.standing[c.rank] == expelled:
	case rank == n.self.rank:
		if how != goneLeft && n.parting == nil {
			n.accuse(c.rank, string(fact.blobs[0]))
		}
	case n.facts[rank] != nil:
	case doubted && n.patience > 0:
		if len(c.deferred) < n.self.size {
			c.deferred = append(c.deferred, fact)
		}
	default:
		n.learn(fact, rank == c.rank || !n.earlier(c.rank))
	}
}

// withShortage adds to the reason for a loss that this member is short of descriptors, if it is.
func (n *mesh) withShortage(why string) string {
	if shortage := rlimit.Shortage(); shortage != "" {
		return fmt.Sprintf("%s; on rank %d, %s", why, n.self.rank, shortage)
	}
	return why
}

// accuse parts from a member that takes this one for lost.
func (n *mesh) accuse(by int, why string) {
	if !n.accused {
		n.logger.Warn("this PE has been taken for lost", "pe", n.self.rank, "by", by, "why", n.withShortage(why))
	}
	n.accused = true
	n.lose(by, goneSilent, n.withShortage(fmt.Sprintf("it has taken rank %d for lost (%.300s)", n.self.rank, why)))
}

// ended acts on the end of a wire. A peer that has opened one says so before it leaves.
func (n *mesh) ended(c *contact, w *wire, err error) {
	c.wires = slices.DeleteFunc(c.wires, func(other *wire) bool { return other == w })
	switch {
	case n.contacts[c.rank] != c:
	case n.standing[c.rank] != present:
		if len(c.wires) == 0 {
			n.drop(c)
		}
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET):
		if w.open {
			n.lose(c.rank, goneDied, whyEnded(err))
		}
	case w.open:
		n.lose(c.rank, goneSilent, whyEnded(err))
	}
	n.nudge()
}

// foundShut notes that nobody of this job listens at a contact's door. It has died, or has left and
// its note is on the way.
func (n *mesh) foundShut(c *contact) {
	if n.parting != nil { // the verdict is for those who stay
		n.standing[c.rank] = departed
		n.drop(c)
		return
	}
	n.epoch++
	c.shut, c.shutEpoch = time.Now(), n.epoch
}

// judgeShutDoors takes a member for dead once every wire has echoed a ping that was sent after its
// door was found shut. A member keeps its door open until its note has been sent to all, so the note
// would have come before the echoes.
func (n *mesh) judgeShutDoors() {
	if epoch := n.epoch; n.pinged < epoch {
		inquiry, end := n.allow(mostInquiry)
		n.running.Go(func() {
			defer end()
			<-inquiry.Done()
			n.locked(func() { n.overdue = max(n.overdue, epoch) })
			n.nudge()
		})
	}
	echoed := n.epoch
	if n.greeting > 0 {
		echoed = 0
	}
	for _, c := range n.contacts {
		if c.hangUp != nil {
			echoed = 0
		}
		for _, w := range c.wires {
			echoed = min(echoed, w.echo)
		}
	}
	for _, c := range n.contacts {
		switch {
		case c.shut.IsZero():
		case len(c.wires) > 0: // its end will tell
			c.shut = time.Time{}
		case n.parting != nil:
			n.foundShut(c)
		case n.passed(c.shut.Add(leastInquiry)) && max(echoed, n.overdue) >= c.shutEpoch:
			n.lose(c.rank, goneDied, "its process ended, and it takes no connection")
		}
	}
}
