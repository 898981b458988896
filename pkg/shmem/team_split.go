package shmem

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/warprail/warprail/internal/core/collective"
)

func strided(start, stride, size int) []int {
	ranks := make([]int, size)
	for i := range ranks {
		ranks[i] = start + i*stride
	}
	return ranks
}

// SplitStrided makes a team of the size members whose ranks in t are start, start+stride and so on.
// The stride may be negative. It is collective over t, and returns nil on a PE that is left out.
func (t *Team) SplitStrided(ctx context.Context, start, stride, size int) (*Team, error) {
	const name = "split a team"
	if err := t.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer t.turns.end()
	mine, n := call{callSplit, uint64(start), uint64(stride), uint64(size)}, t.Size()
	if size < 1 || size > n || uint(start) >= uint(n) || size > 1 && (stride == 0 || stride >= n || stride <= -n || uint(start+(size-1)*stride) >= uint(n)) {
		return nil, t.refuse(ctx, name, mine, fmt.Errorf("%w: %d PEs from %d with stride %d, in a team of %d", ErrOutOfRange, size, start, stride, n))
	}
	return t.split(ctx, name, mine, t.pick(start, stride, size))
}

// Split2D lays t's members out in rows of that width, of which the last may be short, and returns the
// teams of this PE's row and column. It is collective over t.
func (t *Team) Split2D(ctx context.Context, width int) (row, column *Team, err error) {
	const name = "split a team"
	if err := t.takeTurn(ctx); err != nil {
		return nil, nil, err
	}
	defer t.turns.end()
	mine, n := call{callSplit2D, uint64(width)}, t.Size()
	if width < 1 {
		return nil, nil, t.refuse(ctx, name, mine, fmt.Errorf("%w: rows of %d PEs", ErrOutOfRange, width))
	}
	width = min(width, n)
	x := t.rank % width
	if row, err = t.split(ctx, name, mine, t.pick(t.rank-x, 1, min(width, n-t.rank+x))); err != nil {
		return nil, nil, err
	}
	if column, err = t.split(ctx, name, mine, t.pick(x, width, (n-x+width-1)/width)); err != nil {
		row.forget(t)
		return nil, nil, err
	}
	return row, column, nil
}

// Survivors makes a team of the PEs that Acknowledge has left, in the order of their ranks. It is
// collective among them, on the terms of Alloc: on ErrPeerLost, acknowledge and call again.
func (pe *PE) Survivors(ctx context.Context) (*Team, error) {
	const name = "make a team of the survivors"
	t := pe.World()
	if err := t.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer t.turns.end()
	return t.split(ctx, name, call{callSurvivors}, t.ranks)
}

// pick returns the ranks in the job of some members, or nil if this PE is not among them.
func (t *Team) pick(start, stride, size int) []int {
	ranks := strided(start, stride, size)
	for i, rank := range ranks {
		ranks[i] = t.ranks[rank]
	}
	if !slices.Contains(ranks, t.pe.rank) {
		return nil
	}
	return ranks
}

// bid is two words that the members combine: the first by or, the second by taking the greatest.
type bid [16]byte

func newBid(flags, number uint64) (b *bid) {
	return (*bid)(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, flags), number))
}

func (b *bid) flags() uint64  { return binary.LittleEndian.Uint64(b[:]) }
func (b *bid) number() uint64 { return binary.LittleEndian.Uint64(b[8:]) }

func mergeBids(dst, a, b []byte) {
	x, y := (*bid)(a), (*bid)(b)
	*(*bid)(dst) = *newBid(x.flags()|y.flags(), max(x.number(), y.number()))
}

// What can go wrong on a member of a new team.
const (
	slotTaken = 1 << iota // by a split of another team, meanwhile
	unprepared
)

// split makes a team of those ranks, which are nil on a PE that is left out. In a first meeting t's
// members find a slot that is free on all, and in a second they hear whether all have taken it.
func (t *Team) split(ctx context.Context, name string, mine call, ranks []int) (*Team, error) {
	pe := t.pe
	for attempt := uint64(0); ; attempt++ {
		offer := newBid(0, 0)
		if ranks != nil {
			offer = pe.teams.offer()
		}
		if err := t.agree(ctx, name, mine, offer[:], mergeBids); err != nil {
			return nil, err
		}
		// Splits of different teams look in different places, and again so after a clash.
		from := int(collective.Mix(uint64(t.slot), attempt) % maxTeams)
		free := bits.RotateLeft32(^uint32(offer.flags()), -from)
		if free == 0 {
			return nil, fmt.Errorf("%s: %w: all %d places for teams are taken on the new members; close some teams", name, ErrOutOfRange, maxTeams)
		}
		if mine[0] == callSurvivors {
			ranks = t.circle.Members()
		}
		slot, serial, group := (from+bits.TrailingZeros32(free))%maxTeams, offer.number()+1, t.meeting.Group
		var made *Team
		var trouble error
		verdict := newBid(0, 0)
		if ranks != nil && !pe.teams.occupy(slot, serial) {
			verdict = newBid(slotTaken, 0)
		} else if ranks != nil {
			made = pe.newTeam(slot, serial, ranks)
			if trouble = pe.prepareKernelTeam(ctx, made); trouble != nil {
				verdict = newBid(unprepared, uint64(pe.rank))
			}
		}
		err := t.agree(ctx, name, mine, verdict[:], mergeBids)
		if err == nil && mine[0] == callSurvivors && t.meeting.Group == group { // this one ends alike on all
			_, err = pe.agree(ctx, name, mine)
		}
		switch {
		case err != nil:
			t.circle.Break(err) // even if it did not meet, the others are midway
		case t.meeting.Group != group:
			err = fmt.Errorf("%s: %w: a loss was acknowledged meanwhile", name, ErrPeerLost)
		case verdict.flags() == 0:
			return made, nil
		case verdict.flags()&unprepared != 0:
			err = errors.Join(fmt.Errorf("%s: %w", name, &PeerError{
				Rank: int(verdict.number()), Err: fmt.Errorf("%w: it could not set the team up on its GPU", ErrMismatch),
			}), trouble)
		}
		if made.forget(t); err != nil {
			return nil, err
		}
	}
}

// forget gives up a team that has never met, which may be nil. If its parent's call was interrupted,
// others may have it in use.
func (t *Team) forget(parent *Team) {
	if t == nil {
		return
	}
	if t.circle.Forget(); !parent.circle.Doomed() {
		t.pe.teams.vacate(t.slot)
	}
}

func (s *teams) offer() *bid {
	s.mu.Lock()
	defer s.mu.Unlock()
	return newBid(s.taken, slices.Max(s.serials[:]))
}

func (s *teams) occupy(slot int, serial uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken>>slot&1 != 0 || serial <= s.serials[slot] {
		return false
	}
	s.taken, s.serials[slot] = s.taken|1<<slot, serial
	return true
}

func (s *teams) vacate(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken &^= 1 << slot
}
