package team

import (
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/reduce"
	"github.com/warprail/warprail/internal/errs"
)

var errZeroCollective = fmt.Errorf("%w: it is the zero Collective", errs.ErrOutOfRange)

// Check says what is wrong with this PE's part in a collective on t, without making the call.
func (s *Set) Check(t *Team, c *Collective) error {
	switch {
	case t == nil:
		return ErrNil
	case t.set != s:
		return fmt.Errorf("%w: the team is not one of PE %d's", errs.ErrOutOfRange, s.Heaps.Rank)
	case t.closed.Load():
		return fmt.Errorf("%w: the team has been closed", errs.ErrClosed)
	case c.Form == Barrier || c.Form == Sync:
		return nil
	case c.Form != Data:
		return errZeroCollective
	}
	return c.check(t, &collective.Call{})
}

// check fills out with what this member of t is to do, if the arguments are good.
func (c *Collective) check(t *Team, out *collective.Call) (err error) {
	if c.Element.err != nil {
		return c.Element.err
	}
	out.Kind, out.Op, out.Root, out.Recv, out.Send, out.Size = c.Kind, reduce.Op(c.Op), c.Root, c.Recv, c.Send, c.Element.size
	if c.Kind.Reduces() {
		out.Type, err = c.Element.kind.reducedAs(c.Op)
		if err != nil {
			return err
		}
	}
	if uint(c.Root) >= uint(t.Size()) {
		return fmt.Errorf("%w: the root is %d, in a team of %d", errs.ErrOutOfRange, c.Root, t.Size())
	}
	ignoresSrc := c.Root != t.rank && (c.Kind == collective.Scatter || c.Kind == collective.Broadcast)
	ignoresDst := c.Root != t.rank && (c.Kind == collective.Reduce || c.Kind == collective.Gather)
	if !ignoresSrc {
		if err := checkOperand(t.set.Heaps, &c.Src, &out.Src); err != nil {
			return fmt.Errorf("source: %w", err)
		}
	}
	if !ignoresDst {
		if err := checkOperand(t.set.Heaps, &c.Dst, &out.Dst); err != nil {
			return fmt.Errorf("destination: %w", err)
		}
	}
	if ignoresSrc || ignoresDst {
		return nil
	}
	own, err := c.checkLengths(t.rank, t.Size())
	if err != nil {
		return err
	}
	dst, src := out.Dst.Address(), out.Src.Address()
	if out.Dst.Len() == 0 || out.Src.Len() == 0 || dst >= src+uint64(out.Src.Len()) || src >= dst+uint64(out.Dst.Len()) {
		return nil
	}
	if src-dst != uint64(own*c.Element.size) || c.Kind == collective.AllToAllV && !slices.Equal(c.Recv, c.Send) {
		return fmt.Errorf("%w: the destination and the source overlap, but not as for a call in place", errs.ErrOutOfRange)
	}
	return nil
}

// checkOperand copies a good operand to out, as symmetric memory if it can be, which peers read without a copy.
func checkOperand(heaps *memref.Heaps, operand, out *memref.Ref) error {
	if err := heaps.Check(operand); err != nil {
		return err
	}
	*out = *operand
	heaps.Promote(out)
	return nil
}

// checkLengths checks the lengths for the member of that rank. It returns how many elements the source lies
// past the destination in a call in place.
func (c *Collective) checkLengths(rank, members int) (own int, err error) {
	dst, src, n := c.Dst.Count(), c.Src.Count(), members
	want := ""
	switch c.Kind {
	case collective.AllGatherV:
		if err := checkCounts(n, "counts", c.Recv, "destination", dst); err != nil {
			return 0, err
		}
		for _, count := range c.Recv[:rank] {
			own += count
		}
		if src != c.Recv[rank] {
			want = fmt.Sprintf("this member's count is %d", c.Recv[rank])
		}
	case collective.ReduceScatterV:
		if err := checkCounts(n, "counts", c.Send, "source", src); err != nil {
			return 0, err
		}
		for _, count := range c.Send[:rank] {
			own -= count
		}
		if dst != c.Send[rank] {
			want = fmt.Sprintf("this member's count is %d", c.Send[rank])
		}
	case collective.AllToAllV:
		if err := checkCounts(n, "receive counts", c.Recv, "destination", dst); err != nil {
			return 0, err
		}
		return 0, checkCounts(n, "send counts", c.Send, "source", src)
	case collective.AllGather, collective.Gather:
		own = rank * src
		if dst%n != 0 || dst/n != src {
			want = fmt.Sprintf("the destination must be %d times as long", n)
		}
	case collective.ReduceScatter, collective.Scatter:
		own = -rank * dst
		if src%n != 0 || src/n != dst {
			want = fmt.Sprintf("the source must be %d times as long", n)
		}
	default:
		if dst != src {
			want = "they must be equal"
		} else if c.Kind == collective.AllToAll && src%n != 0 {
			want = fmt.Sprintf("they must divide into %d blocks", n)
		}
	}
	if want != "" {
		return 0, fmt.Errorf("%w: the destination has %d elements and the source %d; %s", errs.ErrOutOfRange, dst, src, want)
	}
	return own, nil
}

func checkCounts(members int, name string, counts []int, spanName string, length int) error {
	if len(counts) != members {
		return fmt.Errorf("%w: %d %s, in a team of %d", errs.ErrOutOfRange, len(counts), name, members)
	}
	left := length
	for member, count := range counts {
		if count < 0 {
			return fmt.Errorf("%w: the %s have %d for member %d", errs.ErrOutOfRange, name, count, member)
		}
		left -= count
		if left < 0 {
			break
		}
	}
	if left != 0 {
		return fmt.Errorf("%w: the %s do not add up to the %s's %d elements", errs.ErrOutOfRange, name, spanName, length)
	}
	return nil
}
