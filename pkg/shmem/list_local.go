package shmem

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/proxy"
)

// localEnd is a Span as this PE's end of a transfer. Its other methods need check to have passed.
type localEnd struct {
	span
	size  int    // of an element
	total uint64 // bytes
}

func localEndOf[T any](s Span[T]) localEnd {
	l := localEnd{span: s.s, size: int(unsafe.Sizeof(*new(T)))}
	if l.total = uint64(l.n * l.size); l.err == nil {
		_, l.err = elementOf[T]()
	}
	return l
}

func (l *localEnd) check(pe *PE) error { return l.locate(pe, l.size, &collective.Buffer{}) }

// place is the zero Place for a slice.
func (l *localEnd) place() proxy.Place {
	switch {
	case l.array != nil:
		return l.array.place(l.index)
	case l.buffer != nil:
		return proxy.Place{Area: proxy.AnyDevice, Offset: l.address + uint64(l.index*l.size)}
	}
	return proxy.Place{}
}

func (l *localEnd) transfer(rank int, blocking bool) proxy.Transfer {
	return proxy.Transfer{Rank: rank, Data: l.bytes, Local: l.place(), Blocking: blocking}
}

// deviceAddress is where the elements lie in device memory, or zero if they are on the host.
func (l *localEnd) deviceAddress() uint64 {
	switch at := l.place(); at.Area {
	case proxy.DeviceHeap:
		return l.array.pe.deviceHeap.Base + at.Offset
	case proxy.AnyDevice:
		return at.Offset
	default:
		return 0
	}
}

// symmetric is the address at which other PEs can read the elements, or unplaced.
func (l *localEnd) symmetric() uint64 {
	if l.array == nil {
		return unplaced
	}
	return l.array.address(l.index)
}

// copyOut fills dst from that offset of a slice or a GPU buffer.
func (l *localEnd) copyOut(pe *PE, dst []byte, at uint64) error {
	if l.buffer == nil {
		copy(dst, l.bytes[at:])
		return nil
	}
	return pe.memory.CopyOut(context.Background(), dst, l.deviceAddress()+at)
}

// checkOnTeam reports what is wrong with this member's part in a collective.
func checkOnTeam(pe *PE, t *Team, c *Collective) error {
	switch {
	case t == nil:
		return errNoTeam
	case t.pe != pe:
		return fmt.Errorf("%w: the team is not one of PE %d's", ErrOutOfRange, pe.rank)
	case t.closed.Load():
		return fmt.Errorf("%w: the team has been closed", ErrClosed)
	case c.meets:
		return nil
	case !c.moves:
		return fmt.Errorf("%w: it is the zero Collective", ErrOutOfRange)
	}
	return t.check(c, &collective.Call{})
}
