package shmem

import (
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/reduce"
)

// claim is what all members must have in common.
func (c *Collective) claim() call {
	kind := callData + 2*uint64(c.kind)
	mine := call{kind | uint64(uint8(c.op))<<opShift | uint64(c.element)<<elementShift | uint64(uint32(c.root))<<rootShift, uint64(c.src.n), uint64(c.size)}
	switch c.kind {
	case collective.AllGatherV:
		mine[1] = uint64(c.dst.n)
		for _, count := range c.recv {
			mine[3] = collective.Mix(mine[3], uint64(count))
		}
	case collective.AllToAllV:
		mine[1] = 0
	}
	return mine
}

// check fills out with what this member is to do, if the arguments are good.
func (t *Team) check(c *Collective, out *collective.Call) (err error) {
	if c.err != nil {
		return c.err
	}
	out.Kind, out.Op, out.Root, out.Recv, out.Send, out.Size = c.kind, reduce.Op(c.op), c.root, c.recv, c.send, c.size
	if c.kind.Reduces() {
		if out.Type, err = c.element.number(c.op); err != nil {
			return err
		}
	}
	if uint(c.root) >= uint(t.Size()) {
		return fmt.Errorf("%w: the root is %d, in a team of %d", ErrOutOfRange, c.root, t.Size())
	}
	if err := c.src.locate(t.pe, c.size, &out.Src); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if c.kind == collective.Reduce && c.root != t.rank {
		return nil
	}
	if err := c.dst.locate(t.pe, c.size, &out.Dst); err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	own, err := t.checkLengths(c)
	if err != nil {
		return err
	}
	dst, src := out.Dst.Address(), out.Src.Address()
	if out.Dst.Len == 0 || out.Src.Len == 0 || dst >= src+uint64(out.Src.Len) || src >= dst+uint64(out.Dst.Len) {
		return nil
	}
	if src-dst != uint64(own*c.size) || c.kind == collective.AllToAllV && !slices.Equal(c.recv, c.send) {
		return fmt.Errorf("%w: the destination and the source overlap, but not as for a call in place", ErrOutOfRange)
	}
	return nil
}

// checkLengths also returns how many elements the source lies past the destination in a call in place.
func (t *Team) checkLengths(c *Collective) (own int, err error) {
	dst, src, n := c.dst.n, c.src.n, t.Size()
	want := ""
	switch c.kind {
	case collective.AllGatherV:
		if err := t.checkCounts("counts", c.recv, "destination", dst); err != nil {
			return 0, err
		}
		for _, count := range c.recv[:t.rank] {
			own += count
		}
		if src != c.recv[t.rank] {
			want = fmt.Sprintf("this member's count is %d", c.recv[t.rank])
		}
	case collective.AllToAllV:
		if err := t.checkCounts("receive counts", c.recv, "destination", dst); err != nil {
			return 0, err
		}
		return 0, t.checkCounts("send counts", c.send, "source", src)
	case collective.AllGather:
		if own = t.rank * src; dst%n != 0 || dst/n != src {
			want = fmt.Sprintf("the destination must be %d times as long", n)
		}
	case collective.ReduceScatter:
		if own = -t.rank * dst; src%n != 0 || src/n != dst {
			want = fmt.Sprintf("the source must be %d times as long", n)
		}
	default:
		if dst != src {
			want = "they must be equal"
		} else if c.kind == collective.AllToAll && src%n != 0 {
			want = fmt.Sprintf("they must divide into %d blocks", n)
		}
	}
	if want != "" {
		return 0, fmt.Errorf("%w: the destination has %d elements and the source %d; %s", ErrOutOfRange, dst, src, want)
	}
	return own, nil
}

func (t *Team) checkCounts(name string, counts []int, spanName string, length int) error {
	if len(counts) != t.Size() {
		return fmt.Errorf("%w: %d %s, in a team of %d", ErrOutOfRange, len(counts), name, t.Size())
	}
	left := length
	for member, count := range counts {
		if count < 0 {
			return fmt.Errorf("%w: the %s have %d for member %d", ErrOutOfRange, name, count, member)
		}
		if left -= count; left < 0 {
			break
		}
	}
	if left != 0 {
		return fmt.Errorf("%w: the %s do not add up to the %s's %d elements", ErrOutOfRange, name, spanName, length)
	}
	return nil
}
