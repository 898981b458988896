package proxy

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
)

// Circle is the PEs that make one sequence of collective calls. One goroutine at a time may meet in it.
type Circle struct {
	e        *Engine
	slot     int
	serial   uint64
	hops     []hop
	mapped   bool          // every PE of the hops is
	finished atomic.Uint64 // the last call's number; each circle counts from a hash of its own
	side     int           // which of two boxes takes the next votes, since a member may still be in the last call
	fragile  bool          // any loss ends the present meeting, since it may have kept a member from coming
	tally    tally

	upset   atomic.Bool // a meeting must look at the fields below, which the mutex guards
	members []int
	group   uint64
	broken  error
	absent  *peer // if not nil, it takes part in no call after end
	end     uint64
}

// circles are those that this PE is in. After a loss the first one's members are the survivors. Their
// calls are numbered from a hash of who they are, so PEs that differ on that never meet.
type circles struct {
	all     [ipc.Slots]*Circle
	past    []uint64 // the last calls of some that have been dissolved
	outside *peer    // the first that was left out
	changed bool     // more have been since the survivors were counted

	lastMet time.Duration
	streak  int
	waits   atomic.Int32 // of collective calls in a streak
}

// World returns the circle of the whole job.
func (e *Engine) World() *Circle { return e.circles.all[0] }

// NewCircle makes a circle in a free slot. All members give the same arguments, and a slot's serials rise.
func (e *Engine) NewCircle(slot int, serial uint64, members []int) *Circle {
	c := &Circle{e: e, slot: slot, serial: serial}
	e.lock()
	defer e.mu.Unlock()
	e.circles.all[slot] = c
	c.seat(members, (serial*ipc.Slots+uint64(slot))*0x9e3779b97f4a7c15)
	return c
}

// seat starts a new sequence of calls, after the one with that number.
func (c *Circle) seat(members []int, start uint64) {
	e := c.e
	c.members, c.broken, c.absent = members, nil, nil
	c.finished.Store(start)
	c.hops, c.mapped = schedule(members, e.cfg.Rank, e.cfg.Islands), true
	for _, h := range c.hops {
		c.mapped = c.mapped && !slices.ContainsFunc(slices.Concat(h.to, h.from), func(rank int) bool { return e.near(rank) == nil })
	}
	for _, p := range e.known {
		if p.excused {
			c.excuse(p, nil)
		}
	}
}

func (e *Engine) near(rank int) *ipc.Peer {
	if e.cfg.Mapped == nil {
		return nil
	}
	return e.cfg.Mapped[rank]
}

// Members returns those of the last meeting, for its caller.
func (c *Circle) Members() []int { return c.members }

// Break makes later meetings fail, after a call that this PE has given up midway.
func (c *Circle) Break(cause error) {
	c.e.lock()
	defer c.e.mu.Unlock()
	_ = c.fail(cause)
}

// Skip is Break for a call that has not met, and is not repeated. The world's circle is left alone once
// it serves the survivors: calls that need every PE fail anyway.
func (c *Circle) Skip(cause error) {
	c.e.lock()
	defer c.e.mu.Unlock()
	if c.slot != 0 || c.e.circles.outside == nil {
		_ = c.fail(cause)
	}
}

// Deserted reports that a PE has given up a circle, after its call of that number.
func (e *Engine) Deserted(rank, slot int, serial, last uint64) {
	e.lock()
	defer e.mu.Unlock()
	if uint(slot) >= ipc.Slots || rank == e.cfg.Rank {
		return
	}
	if c := e.circles.all[slot]; c != nil && c.serial == serial {
		c.excuse(e.peer(rank), []uint64{last})
	}
}

func (c *Circle) fail(cause error) error {
	// Members that were not in the call cannot know that an outsider's loss has ended it.
	if c.broken == nil && c.absent == nil && c.slot != 0 && errors.Is(cause, errs.ErrPeerLost) && c.e.cfg.Desert != nil {
		c.e.cfg.Desert(c.slot, c.serial, c.finished.Load())
	}
	c.broken = cmp.Or(c.broken, cause)
	c.upset.Store(true)
	return cause
}

// Doomed reports whether a call has been interrupted, or a member is absent from the next.
func (c *Circle) Doomed() bool {
	c.e.lock()
	defer c.e.mu.Unlock()
	return c.broken != nil || c.absent != nil && int64(c.finished.Load()-c.end) >= 0
}

// Dissolve ends the circle. If the members have met for that and it returns nil, none reads this PE's
// votes any more, and so the slot may be used again. The doors must be safe from Close.
func (c *Circle) Dissolve(ctx context.Context, name string, met bool) error {
	e := c.e
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	s := &e.circles
	s.all[c.slot], s.past = nil, append(s.past[max(0, len(s.past)-ipc.Slots):], c.finished.Load())
	if e.door == nil {
		return nil
	}
	e.door.Leave(c.slot, c.serial)
	for _, h := range c.hops {
		for _, rank := range h.from {
			if near := e.near(rank); near != nil {
				near.Wake()
			}
		}
	}
	for _, h := range c.hops {
		for _, rank := range h.to {
			if !met || e.near(rank) == nil {
				continue
			}
			p := e.peer(rank)
			if err := e.await(ctx, name, p, func() (bool, error) { return p.near.Left(c.slot, c.serial), p.gone }); err != nil && !p.near.Left(c.slot, c.serial) {
				return e.waitError(err, name, p)
			}
		}
	}
	return nil
}

// absence says why a PE makes no more collective calls.
func (p *peer) absence() error {
	if p.gone != nil {
		return p.gone
	}
	return &errs.PeerError{Rank: p.rank, Err: lost(errors.New("it has finished without making this call"))}
}

// LastCalls returns the number of the last call that this PE has finished in each circle.
func (e *Engine) LastCalls() (calls []uint64) {
	e.lock()
	defer e.mu.Unlock()
	for _, c := range e.circles.all {
		if c != nil {
			calls = append(calls, c.finished.Load())
		}
	}
	return append(calls, e.circles.past...)
}

// Excuse reports that a PE makes no collective calls after those, so that later ones fail.
func (e *Engine) Excuse(rank int, last []uint64) {
	e.lock()
	defer e.mu.Unlock()
	if rank != e.cfg.Rank {
		e.excuse(e.peer(rank), last)
	}
}

func (e *Engine) excuse(p *peer, last []uint64) {
	p.excused = true
	for _, c := range e.circles.all {
		if c != nil {
			c.excuse(p, last)
		}
	}
}

// excuse notes that a PE has finished, perhaps having seen this PE's present call to its end.
func (c *Circle) excuse(p *peer, last []uint64) {
	end := c.finished.Load()
	if slices.Contains(last, end+1) {
		end++
	}
	if (c.absent == nil || int64(end-c.end) < 0) && slices.Contains(c.members, p.rank) {
		c.absent, c.end = p, end
		c.upset.Store(true)
		c.e.unpark()
	}
}

// leaveOut has later calls go on without the PEs that are gone.
func (e *Engine) leaveOut() {
	for _, p := range e.known {
		if s := &e.circles; (p.excused || p.gone != nil) && !p.outside && p.rank != e.cfg.Rank {
			p.outside, s.changed, s.outside = true, true, cmp.Or(s.outside, p)
			e.World().upset.Store(true)
		}
	}
}

// regroup makes the survivors the members of the world's circle.
func (e *Engine) regroup() {
	if !e.circles.changed {
		return
	}
	e.circles.changed = false
	c, name := e.World(), fnv.New64a()
	var members []int
	for rank, p := range e.peers {
		if p == nil || !p.outside {
			members = append(members, rank)
			_, _ = name.Write([]byte{byte(rank), byte(rank >> 8)}) // a hash takes everything
		}
	}
	if e.door != nil {
		e.door.Withdraw(c.slot, c.side)
	}
	c.group = name.Sum64()>>2 | 1<<62 // beyond any count of the whole job's calls
	c.seat(members, c.group)
}

// Forget ends a circle that has never met.
func (c *Circle) Forget() {
	c.e.lock()
	defer c.e.mu.Unlock()
	c.e.circles.all[c.slot] = nil
}
