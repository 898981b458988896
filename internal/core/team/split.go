package team

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/errs"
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
	mine, n := Signature{callSplit, uint64(start), uint64(stride), uint64(size)}, t.Size()
	if size < 1 || size > n || uint(start) >= uint(n) || size > 1 && (stride == 0 || stride >= n || stride <= -n || uint(start+(size-1)*stride) >= uint(n)) {
		return nil, t.refuse(ctx, name, mine, fmt.Errorf("%w: %d PEs from %d with stride %d, in a team of %d", errs.ErrOutOfRange, size, start, stride, n))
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
	mine, n := Signature{callSplit2D, uint64(width)}, t.Size()
	if width < 1 {
		return nil, nil, t.refuse(ctx, name, mine, fmt.Errorf("%w: rows of %d PEs", errs.ErrOutOfRange, width))
	}
	width = min(width, n)
	x := t.rank % width
	row, err = t.split(ctx, name, mine, t.pick(t.rank-x, 1, min(width, n-t.rank+x)))
	if err != nil {
		return nil, nil, err
	}
	column, err = t.split(ctx, name, mine, t.pick(x, width, (n-x+width-1)/width))
	if err != nil {
		discardUnused(row, t)
		return nil, nil, err
	}
	return row, column, nil
}

// Survivors makes a team of the PEs that Acknowledge has left, in the order of their ranks. It is
// collective among them.
func (s *Set) Survivors(ctx context.Context) (*Team, error) {
	const name = "make a team of the survivors"
	t := s.world
	if err := t.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer t.turns.end()
	return t.split(ctx, name, Signature{callSurvivors}, t.ranks)
}

// pick returns the ranks in the job of some members, or nil if this PE is not among them.
func (t *Team) pick(start, stride, size int) []int {
	ranks := strided(start, stride, size)
	for i, rank := range ranks {
		ranks[i] = t.ranks[rank]
	}
	if !slices.Contains(ranks, t.set.Heaps.Rank) {
		return nil
	}
	return ranks
}

// splitPayload is the payload of a split's sync rounds: a number, of which the members keep the greatest, and
// then bits, which they combine by or. Those are a slotSet in the first round, and flags in the second.
type splitPayload []byte

func newSplitPayload(number uint64, bits []byte) splitPayload {
	return append(binary.LittleEndian.AppendUint64(nil, number), bits...)
}

func newFailures(flags byte, number uint64) splitPayload {
	return newSplitPayload(number, []byte{flags, 7: 0})
}

func (p splitPayload) number() uint64  { return binary.LittleEndian.Uint64(p) }
func (p splitPayload) slots() *slotSet { return (*slotSet)(p[8:]) }
func (p splitPayload) flags() byte     { return p[8] }

func mergeSplitPayloads(dst, a, b []byte) {
	binary.LittleEndian.PutUint64(dst, max(splitPayload(a).number(), splitPayload(b).number()))
	mergeByOr(dst[8:], a[8:], b[8:])
}

// unusableSlots is this PE's payload in the first sync round of a split that gives it a team of those ranks.
func (s *Set) unusableSlots(ranks []int) splitPayload {
	var taken slotSet
	var serial uint64
	if ranks != nil {
		taken, serial = s.slotsInUse()
	}
	for slot := slotsFor(len(ranks)); slot < maxTeams; slot++ {
		taken.add(slot)
	}
	return newSplitPayload(serial, taken[:])
}

// The flags of a split's second sync round: what has gone wrong on a member of the new team.
const (
	slotTaken  = 1 << iota // by a split of another team, meanwhile
	unprepared             // it could not set the team up for kernels; the number is its rank
)

// split makes a team of those ranks, which are nil on a PE that is left out. In a first sync round t's
// members find a slot that is free on all, and in a second they hear whether all have taken it.
func (t *Team) split(ctx context.Context, name string, mine Signature, ranks []int) (*Team, error) {
	set := t.set
	for clashes := 0; ; clashes++ {
		inUse := set.unusableSlots(ranks)
		if err := t.agree(ctx, name, mine, inUse, mergeSplitPayloads); err != nil {
			return nil, err
		}
		slot, ok := chooseSlot(inUse.slots(), t.slot, clashes)
		if !ok {
			return nil, fmt.Errorf("%s: %w: all %d slots for such a team are taken on the new members; close some teams",
				name, errs.ErrOutOfRange, slotsFor(len(ranks)))
		}
		if mine[0] == callSurvivors {
			ranks = t.state.Members()
		}
		serial, survivors := inUse.number()+1, t.round.Group
		var made *Team
		var prepareErr error
		failures := newFailures(0, 0)
		if ranks != nil && !set.occupy(slot, serial) {
			failures = newFailures(slotTaken, 0)
		} else if ranks != nil {
			made = set.newTeam(slot, serial, ranks)
			prepareErr = made.prepareForKernels(ctx)
		}
		if prepareErr != nil {
			failures = newFailures(unprepared, uint64(set.Heaps.Rank))
		}
		err := t.agree(ctx, name, mine, failures, mergeSplitPayloads)
		if err == nil && mine[0] == callSurvivors && t.round.Group == survivors { // a further round, which ends alike on all
			_, err = set.Agree(ctx, name, mine)
		}
		switch {
		case err != nil:
			t.state.Break(err) // even if this PE never entered the round, the others are midway
			t.shareBreak()
		case t.round.Group != survivors:
			err = fmt.Errorf("%s: %w: a loss was acknowledged meanwhile", name, errs.ErrPeerLost)
		case failures.flags() == 0:
			return made, nil
		case failures.flags()&unprepared != 0:
			err = errors.Join(fmt.Errorf("%s: %w", name, &errs.PeerError{
				Rank: int(failures.number()), Err: fmt.Errorf("%w: it could not set the team up on its GPU", errs.ErrMismatch),
			}), prepareErr)
		}
		discardUnused(made, t)
		if err != nil {
			return nil, err
		}
	}
}

// discardUnused gives up a new team, which may be nil, before its first call. If its parent's call was
// interrupted, other members may be using the team, and so its slot stays taken.
func discardUnused(t, parent *Team) {
	if t == nil {
		return
	}
	t.state.Forget()
	if !parent.state.Doomed() {
		t.set.vacate(t.slot)
	}
}
