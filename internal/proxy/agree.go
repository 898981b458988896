package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/bits"
	"slices"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/ipc"
	"github.com/warprail/warprail/internal/wire"
)

// Claim is what one PE says a collective call is.
type Claim struct {
	What [4]uint64
	Rank uint64
}

func (c Claim) compare(d Claim) int {
	return cmp.Or(slices.Compare(c.What[:], d.What[:]), cmp.Compare(c.Rank, d.Rank))
}

// Outcome is what a collective call found.
type Outcome struct {
	Low, High Claim  // the least and the greatest of all claims
	Group     uint64 // tells these PEs from any other set of them; 0 for the whole job
	Call      uint64 // its number
	Met       bool   // others may have completed the call, even if it failed here
}

// vote is the range of claims that one PE has heard of, in one round of one call.
type vote struct {
	call      uint64
	low, high Claim
}

func (v *vote) ballot() (b ipc.Ballot) {
	*(*[4]uint64)(b[:]), b[4], *(*[4]uint64)(b[5:]), b[9] = v.low.What, v.low.Rank, v.high.What, v.high.Rank
	return b
}

func voteOf(call uint64, b ipc.Ballot) vote {
	return vote{call, Claim{[4]uint64(b[:]), b[4]}, Claim{[4]uint64(b[5:]), b[9]}}
}

// ballots is the state of collective calls. They run as dissemination: in round r, a member tells
// the one 2^r above it all that it has heard. After a loss the members are the survivors. Their
// calls are numbered from a hash of who they are, so PEs that differ on that never meet.
type ballots struct {
	members  []int // nil for all
	group    uint64
	finished uint64 // the last call's number
	side     uint64 // which of its two boxes this PE votes in; it changes with each completed call
	broken   error
	absent   *peer // if not nil, it takes part in no call after end
	end      uint64
	outside  *peer // the first that was left out
	changed  bool  // more have been since members was made
}

// member is the one that many places above this PE.
func (e *Engine) member(distance int) *peer {
	members := e.ballots.members
	if members == nil {
		return e.peer((e.cfg.Rank + distance + e.cfg.Size) % e.cfg.Size)
	}
	me, _ := slices.BinarySearch(members, e.cfg.Rank)
	return e.peer(members[(me+distance+len(members))%len(members)])
}

// Agree is a barrier that also compares the PEs' claims. It includes a quiet. With survivors it
// spans the PEs that Acknowledge has left; otherwise it needs all. One goroutine at a time may call it.
func (e *Engine) Agree(ctx context.Context, name string, what [4]uint64, survivors bool) (o Outcome, err error) {
	if err := e.enter(); err != nil {
		return o, err
	}
	defer e.mu.Unlock()
	b := &e.ballots
	if b.outside != nil && !survivors {
		return o, fmt.Errorf("%s: %w", name, b.outside.absence())
	}
	if e.regroup(); b.broken != nil {
		return o, fmt.Errorf("%s: an earlier collective call was interrupted: %w", name, b.broken)
	}
	if err := e.quiet(ctx, name); err != nil {
		return o, e.waitError(err, name, e.laggard())
	}
	if b.absent != nil && b.finished >= b.end {
		return o, fmt.Errorf("%s: %w", name, b.absent.absence())
	}
	o.Group, o.Call, o.Met = b.group, b.finished+1, true
	mine := Claim{what, uint64(e.cfg.Rank)}
	v, rounds := vote{b.finished + 1, mine, mine}, bits.Len(uint(cmp.Or(len(b.members), e.cfg.Size)-1))
	for round := range rounds {
		from := e.member(-1 << round)
		if err := e.exchange(ctx, name, from, e.member(1<<round), &v); err != nil {
			b.broken = e.waitError(err, name, from)
			return o, b.broken
		}
	}
	b.finished++
	b.side ^= 1
	o.Low, o.High = v.low, v.high
	e.verdicts.last = o
	// The process may exit straight after the call, so the fabric must be done with the votes.
	for round := range rounds {
		to := e.member(1 << round)
		if err := e.await(ctx, name, to, func() (bool, error) { return to.votes == 0 || to.gone != nil, nil }); err != nil {
			b.broken = e.waitError(err, name, to)
			return o, b.broken
		}
	}
	return o, nil
}

// exchange runs one round, until this PE's vote is posted and its voter's has come.
func (e *Engine) exchange(ctx context.Context, name string, from, to *peer, v *vote) error {
	b, l, heard := &e.ballots, &to.lanes[hostLane], vote{}
	mine, cast := v.ballot(), false
	var place uint64
	err := e.await(ctx, name, from, func() (bool, error) {
		switch {
		case cast || to.gone != nil:
		case to.near != nil:
			to.near.Vote(e.cfg.Rank, b.side, v.call, mine)
			cast = true
		case e.newMessage(to, hostLane, &counts{}) != nil:
			words := [1 + len(mine)]uint64{v.call}
			copy(words[1:], mine[:])
			l.packer.Record(wire.Vote, b.side, words[:]...)
			l.seal()
			cast, place = true, l.issued
			e.flush()
		}
		if from.near != nil {
			if theirs, ok := e.door.Voted(from.rank, v.call); ok {
				heard = voteOf(v.call, theirs)
			}
		}
		for side := range from.ballots {
			if from.ballots[side].call == v.call {
				heard = from.ballots[side]
			}
		}
		switch doom := e.verdicts.forbid(v.call); {
		case doom != nil:
			return false, doom
		case cast && l.sent >= place && heard.call == v.call:
			return true, nil
		case !cast && to.gone != nil:
			return false, to.gone
		case b.absent != nil && v.call > b.end:
			e.failures.unreported = false
			return false, b.absent.absence()
		}
		if errors.Is(e.failures.sticky, errs.ErrTimeout) { // a member's loss shows above, and any other is no obstacle
			return e.interrupted()
		}
		return false, nil
	})
	if heard.low.compare(v.low) < 0 {
		v.low = heard.low
	}
	if heard.high.compare(v.high) > 0 {
		v.high = heard.high
	}
	return err
}

// count files a peer's vote, beside that of the last call that it completed.
func (p *peer) count(r wire.Record) {
	var theirs ipc.Ballot
	for i := range theirs {
		theirs[i] = r.Word(1 + i)
	}
	p.ballots[r.Offset%2] = voteOf(r.Word(0), theirs)
}

// absence says why a PE makes no more collective calls.
func (p *peer) absence() error {
	if p.gone != nil {
		return p.gone
	}
	return &errs.PeerError{Rank: p.rank, Err: lost(errors.New("it has finished without making this call"))}
}

// LastCall is the number of the last collective call that this PE has finished.
func (e *Engine) LastCall() uint64 {
	e.lock()
	defer e.mu.Unlock()
	return e.ballots.finished
}

// Excuse reports that a PE makes no collective call after that one, so that later ones fail.
func (e *Engine) Excuse(rank int, last uint64) {
	e.lock()
	defer e.mu.Unlock()
	if rank != e.cfg.Rank {
		e.excuse(e.peer(rank), last == e.ballots.finished+1)
	}
}

// excuse notes that a PE has finished, perhaps having seen this PE's present call to its end.
func (e *Engine) excuse(p *peer, ahead bool) {
	b := &e.ballots
	end := b.finished
	if p.excused = true; ahead {
		end++
	}
	if _, member := slices.BinarySearch(b.members, p.rank); (member || b.members == nil) && (b.absent == nil || end < b.end) {
		b.absent, b.end = p, end
		e.unpark()
	}
}

// leaveOut has later calls go on without the PEs that are gone.
func (e *Engine) leaveOut() {
	for _, p := range e.known {
		if b := &e.ballots; (p.excused || p.gone != nil) && !p.outside && p.rank != e.cfg.Rank {
			p.outside, b.changed, b.outside = true, true, cmp.Or(b.outside, p)
		}
	}
}

func (e *Engine) regroup() {
	b := &e.ballots
	if !b.changed {
		return
	}
	*b = ballots{outside: b.outside, side: b.side}
	name := fnv.New64a()
	for rank, p := range e.peers {
		if p == nil || !p.outside {
			b.members = append(b.members, rank)
			_, _ = name.Write([]byte{byte(rank), byte(rank >> 8)}) // a hash takes everything
		}
	}
	b.group = name.Sum64()>>2 | 1<<62 // beyond any count of the whole job's calls, and far from the wrap
	b.finished = b.group
	for _, p := range e.known {
		if p.excused {
			e.excuse(p, false)
		}
	}
}
