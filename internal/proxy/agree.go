package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// Meeting is one PE's part in a barrier that also compares the members' claims.
type Meeting struct {
	Name      string
	What      [4]uint64
	Quiet     bool // it includes one
	Survivors bool // the world's circle may lack the PEs that Acknowledge has left out

	// Payload, of at most MaxPayload bytes, is replaced by all members' combined, if their claims are
	// equal. Those get the same bytes in every run. Merge's dst is its a.
	Payload []byte
	Merge   func(dst, a, b []byte)

	Outcome
}

// Outcome is what a meeting found.
type Outcome struct {
	Low, High Claim  // the least and the greatest of all claims
	Group     uint64 // tells the survivors from any other set of them; 0 for the whole job
	Call      uint64 // its number
	Met       bool   // others may have completed the call, even if it failed here
}

// MaxPayload is the same on every PE, and a multiple of 8.
func (e *Engine) MaxPayload() int {
	return min(wire.MaxBallot, ipc.MaxBallot, e.limits.message-wire.HeaderSize-wire.RecordSize-8) - wire.MinBallot
}

// spinLooks is how often a meeting looks for a mapped member's vote before it turns to the engine.
const spinLooks = 1024

// Meet returns once every member has called it. The doors must be safe from Close. Between mapped
// members that arrive together it takes no lock and reads no clock.
func (c *Circle) Meet(ctx context.Context, m *Meeting) error {
	e, t := c.e, &c.tally
	m.Met, c.fragile = false, m.Quiet && c.slot != 0
	if c.upset.Load() || e.troubled.Load() || m.Quiet && !e.inert() {
		if err := c.prepare(ctx, m); err != nil {
			return err
		}
	}
	call, hops := c.finished.Load()+1, c.hops
	m.Group, m.Call, m.Met = c.group, call, true
	t.low, t.payload, t.merge = Claim{m.What, uint64(e.cfg.Rank)}, m.Payload, m.Merge
	t.high = t.low
	for ; len(hops) > 0 && c.mapped; hops = hops[1:] {
		if c.post(&hops[0], call); !c.spin(&hops[0], call) || !c.count(&hops[0], call) {
			break
		}
	}
	if len(hops) > 0 || m.Survivors { // a verdict needs the mutex
		return c.persist(ctx, m, hops)
	}
	c.finish(m)
	return nil
}

func (c *Circle) finish(m *Meeting) {
	m.Low, m.High = c.tally.low, c.tally.high
	c.finished.Store(m.Call)
	c.side ^= 1
}

// prepare does what comes before the members meet.
func (c *Circle) prepare(ctx context.Context, m *Meeting) error {
	e := c.e
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	if outside := e.circles.outside; c.slot == 0 && outside != nil {
		if !m.Survivors {
			return fmt.Errorf("%s: %w", m.Name, outside.absence())
		}
		e.regroup()
	}
	if c.broken != nil {
		return fmt.Errorf("%s: an earlier collective call was interrupted: %w", m.Name, c.broken)
	}
	if m.Quiet {
		if err := e.quiet(ctx, m.Name); err != nil {
			return e.waitError(err, m.Name, e.laggard())
		}
	}
	if _, err := c.futile(); err != nil {
		return e.waitError(err, m.Name, nil)
	}
	return nil
}

// post writes this PE's ballot for a step, and shows it to the mapped members that read it.
func (c *Circle) post(h *hop, call uint64) {
	c.tally.write()
	shown := false
	for _, rank := range h.to {
		near := c.e.near(rank)
		if near == nil {
			continue
		}
		if !shown {
			c.e.door.Vote(c.slot, h.stage, c.side, call, c.tally.cast)
			shown = true
		}
		near.Wake()
	}
}

// heard returns a member's ballot for a step, or nil. Unless that member is mapped it needs the mutex.
func (c *Circle) heard(h *hop, rank int, call uint64) []byte {
	if rank == c.e.cfg.Rank {
		return c.tally.cast
	}
	if near := c.e.near(rank); near != nil {
		return near.Voted(c.slot, h.stage, c.side, call)
	}
	return c.e.peer(rank).voted(c.slot, call)
}

// missing returns the first member whose ballot has not come, or -1. It looks at all, so that the
// cache misses overlap.
func (c *Circle) missing(h *hop, call uint64) int {
	first := -1
	for _, rank := range h.from {
		if c.heard(h, rank, call) == nil && first < 0 {
			first = rank
		}
	}
	return first
}

func (c *Circle) spin(h *hop, call uint64) bool {
	for looks := 0; c.missing(h, call) >= 0; looks++ {
		if looks == spinLooks || c.e.pace.collective.Spin == 0 {
			return false
		}
		idle.Relax()
	}
	return true
}

// count tallies a step's ballots. It fails if one is withdrawn meanwhile, which never comes back.
func (c *Circle) count(h *hop, call uint64) bool {
	for i, rank := range h.from {
		ballot := c.heard(h, rank, call)
		if ballot == nil {
			return false
		}
		c.tally.count(ballot, i == 0)
	}
	return c.missing(h, call) < 0
}

// persist makes the remaining steps while it drives progress.
func (c *Circle) persist(ctx context.Context, m *Meeting, hops []hop) error {
	e, name, call := c.e, m.Name, m.Call
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	e.burst = 0
	s, now := &e.circles, idle.Now()
	if now-s.lastMet > streakGap {
		s.streak = 0
	}
	s.streak, s.lastMet = s.streak+1, now
	for i := range hops {
		if i > 0 || !c.mapped {
			c.post(&hops[i], call)
		}
		if err := c.exchange(ctx, name, &hops[i], call); err != nil {
			return c.fail(err)
		}
	}
	if err := e.verdicts.forbid(call); err != nil {
		return c.fail(e.waitError(err, name, nil))
	}
	if c.finish(m); m.Survivors {
		e.verdicts.last = m.Outcome
	}
	// The process may exit straight after the call, so the fabric must be done with the votes.
	for i := range hops {
		for _, rank := range hops[i].to {
			to := e.peer(rank)
			if err := c.await(ctx, name, to, func() (bool, error) { return to.votes == 0 || to.gone != nil, nil }); err != nil {
				return c.fail(e.waitError(err, name, to))
			}
		}
	}
	return nil
}

// exchange runs one step, until this PE's votes are posted and its voters' have come.
func (c *Circle) exchange(ctx context.Context, name string, h *hop, call uint64) error {
	e := c.e
	for _, rank := range h.to {
		to := e.peer(rank)
		shy := e.shy(to) && slices.Contains(h.from, to.rank)
		l, place := &to.lanes[hostLane], uint64(0)
		err := c.await(ctx, name, to, func() (bool, error) {
			if to.near == nil && place == 0 && to.gone == nil && (!shy || to.contacted) && e.newMessage(to, hostLane, &counts{}) != nil {
				l.packer.Vote(uint64(2*c.slot+c.side), call, c.tally.cast)
				l.seal()
				place = l.issued
				e.flush()
			}
			switch {
			case to.near != nil || place != 0 && l.sent >= place:
				return true, nil
			case to.gone != nil:
				return false, to.gone
			}
			return c.futile()
		})
		if err != nil {
			return e.waitError(err, name, to)
		}
	}
	for _, rank := range h.from {
		if c.heard(h, rank, call) != nil {
			continue
		}
		from := e.peer(rank)
		err := c.await(ctx, name, from, func() (bool, error) {
			if c.heard(h, rank, call) != nil {
				return true, nil
			}
			return c.futile()
		})
		if err != nil {
			return e.waitError(err, name, from)
		}
	}
	if !c.count(h, call) { // a member has gone on without a PE, and the news will say which
		from := e.peer(max(c.missing(h, call), 0))
		return e.waitError(c.await(ctx, name, from, c.futile), name, from)
	}
	return nil
}

// That many meetings, each within streakGap of the one before, make a streak.
const streakLength, streakGap = 8, 50 * time.Millisecond

// await lets the proxy sleep meanwhile, in a streak. A collective goes at the pace of its slowest member,
// so one caller that shares a core with a spinning proxy holds up all. After a lone barrier, though,
// the proxy should be ready at once.
func (c *Circle) await(ctx context.Context, name string, p *peer, done func() (bool, error)) error {
	if s := &c.e.circles; s.streak >= streakLength {
		s.waits.Add(1)
		defer s.waits.Add(-1)
	}
	return c.e.awaitAt(ctx, c.e.pace.collective, name, p, done)
}

// shy reports whether to leave it to a peer to make the first contact, where each has something for
// the other. libfabric's TCP providers can drop a connection that both ends open at once.
func (e *Engine) shy(p *peer) bool { return p.near == nil && !p.contacted && p.rank < e.cfg.Rank }

// futile ends a wait in a call that cannot be completed.
// A member's loss shows as its absence, and any other is no obstacle unless it ends a quiet.
func (c *Circle) futile() (bool, error) {
	call := c.finished.Load() + 1
	if err := c.e.verdicts.forbid(call); err != nil {
		return false, err
	}
	if c.absent != nil && int64(call-c.end) > 0 {
		c.e.failures.unreported = false
		return false, c.absent.absence()
	}
	if c.fragile || errors.Is(c.e.failures.sticky, errs.ErrTimeout) {
		return c.e.hopeless()
	}
	return false, nil
}
