package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/ipc"
	"github.com/warprail/warprail/internal/wire"
)

const noLimit = math.MaxUint64

// Claim is what one PE says a collective call is.
type Claim struct {
	What [3]uint64
	Rank uint64
}

func (c Claim) compare(d Claim) int {
	return cmp.Or(cmp.Compare(c.What[0], d.What[0]), cmp.Compare(c.What[1], d.What[1]),
		cmp.Compare(c.What[2], d.What[2]), cmp.Compare(c.Rank, d.Rank))
}

// vote is the range of claims that one PE has heard of, in one round of one call.
type vote struct {
	call      uint64
	low, high Claim
}

func (v *vote) ballot() ipc.Ballot {
	l, h := v.low, v.high
	return ipc.Ballot{l.What[0], l.What[1], l.What[2], l.Rank, h.What[0], h.What[1], h.What[2], h.Rank}
}

func voteOf(call uint64, b ipc.Ballot) vote {
	return vote{call, Claim{[3]uint64(b[:3]), b[3]}, Claim{[3]uint64(b[4:7]), b[7]}}
}

// ballots is the state of collective calls. They run as dissemination: in round r, a PE tells the
// one 2^r above it all that it has heard.
type ballots struct {
	finished uint64
	votes    [2][ipc.Rounds]vote // no PE can be more than one call ahead
	broken   error
	possible uint64 // calls beyond it lack a PE
	absent   int
}

// Agree is a barrier that also returns the least and the greatest of all PEs' claims. It includes
// a quiet. One goroutine at a time may call it.
func (e *Engine) Agree(ctx context.Context, name string, what [3]uint64) (low, high Claim, err error) {
	if err := e.enter(); err != nil {
		return low, high, err
	}
	defer e.mu.Unlock()
	b := &e.ballots
	if b.broken != nil {
		return low, high, fmt.Errorf("%s: an earlier collective call was interrupted: %w", name, b.broken)
	}
	if err := e.quiet(ctx); err != nil {
		return low, high, e.waitError(err, name, e.laggard())
	}
	mine := Claim{what, uint64(e.cfg.Rank)}
	v := vote{b.finished + 1, mine, mine}
	for round := range bits.Len(uint(e.cfg.Size - 1)) {
		if err := e.exchange(ctx, round, &v); err != nil {
			b.broken = e.waitError(err, name, e.voter(round))
			return low, high, b.broken
		}
	}
	b.finished++
	// The process may exit straight after the call, so the fabric must be done with the votes.
	for round := range bits.Len(uint(e.cfg.Size - 1)) {
		to := e.listener(round)
		if err := e.await(ctx, func() (bool, error) { return to.votes == 0 || to.gone != nil, nil }); err != nil {
			b.broken = e.waitError(err, name, to)
			return low, high, b.broken
		}
	}
	return v.low, v.high, nil
}

func (e *Engine) voter(round int) *peer {
	return e.peer((e.cfg.Rank - 1<<round + e.cfg.Size) % e.cfg.Size)
}

func (e *Engine) listener(round int) *peer { return e.peer((e.cfg.Rank + 1<<round) % e.cfg.Size) }

// exchange runs one round, until this PE's vote is posted and its voter's has come.
func (e *Engine) exchange(ctx context.Context, round int, v *vote) error {
	b := &e.ballots
	to, heard := e.listener(round), &b.votes[v.call%2][round]
	l := &to.lanes[hostLane]
	mine, cast, nearby := v.ballot(), false, e.voter(round).near != nil
	var place uint64
	err := e.await(ctx, func() (bool, error) {
		switch {
		case cast || to.gone != nil:
		case to.near != nil:
			to.near.Vote(v.call, round, mine)
			cast = true
		case e.newMessage(to, hostLane, &counts{}) != nil:
			l.packer.Record(wire.Vote, 0, v.call, uint64(round), mine[0], mine[1], mine[2], mine[3], mine[4], mine[5], mine[6], mine[7])
			l.seal()
			cast, place = true, l.issued
			e.flush()
		}
		if nearby {
			if theirs, ok := e.door.Voted(v.call, round); ok {
				*heard = voteOf(v.call, theirs)
			}
		}
		switch {
		case cast && l.sent >= place && heard.call == v.call:
			return true, nil
		case !cast && to.gone != nil:
			return false, to.gone
		case v.call > b.possible:
			e.failures.unreported = false
			return false, cmp.Or(e.peer(b.absent).gone,
				error(&errs.PeerError{Rank: b.absent, Err: lost(errors.New("it has finished without making this call"))}))
		}
		return e.hopeless()
	})
	if heard.low.compare(v.low) < 0 {
		v.low = heard.low
	}
	if heard.high.compare(v.high) > 0 {
		v.high = heard.high
	}
	return err
}

// count files a peer's vote.
func (e *Engine) count(p *peer, r wire.Record) error {
	call, round := r.Word(0), r.Word(1)
	if round >= uint64(bits.Len(uint(e.cfg.Size-1))) || e.voter(int(round)) != p {
		return fmt.Errorf("it voted in round %d, which is not its turn", round)
	}
	var theirs ipc.Ballot
	for i := range theirs {
		theirs[i] = r.Word(2 + i)
	}
	e.ballots.votes[call%2][round] = voteOf(call, theirs)
	return nil
}

// Calls counts the collective calls that this PE has finished.
func (e *Engine) Calls() uint64 {
	e.lock()
	defer e.mu.Unlock()
	return e.ballots.finished
}

// Excuse reports that a PE makes no collective call after that many, so that later ones fail.
func (e *Engine) Excuse(rank int, calls uint64) {
	e.lock()
	defer e.mu.Unlock()
	e.excuse(rank, calls)
}

func (e *Engine) excuse(rank int, calls uint64) {
	if b := &e.ballots; calls < b.possible {
		b.possible, b.absent = calls, rank
		e.unpark()
	}
}
