package shmem

import (
	"fmt"

	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
)

// This file checks the ranks and ranges of one-sided calls, and finds the direct way to a mapped PE.

var errNoArray = fmt.Errorf("%w: the array is nil", ErrOutOfRange)

// owned checks a range of an array that a call takes as an argument.
func owned[T any](pe *PE, a *Array[T], index, n int) error {
	switch {
	case a == nil || a.b.pe != pe:
		return fmt.Errorf("%w: the array is not one of PE %d's", ErrOutOfRange, pe.rank)
	case !a.b.holds(index, n):
		return a.b.refuse(index, n)
	}
	return nil
}

func (b *block) reaches(rank, index, n int) bool {
	return uint(rank) < uint(b.pe.size) && b.holds(index, n)
}

// aim points a transfer at n elements, if they and its PE exist.
func (b *block) aim(c *proxy.Transfer, index, n int) bool {
	c.Remote, c.Length = b.address(index), uint64(n)*b.size
	return b.reaches(c.Rank, index, n)
}

// misaimed says why reaches is false.
func (b *block) misaimed(what string, rank, index, n int) error {
	if err := b.pe.checkRank(rank); err != nil {
		return fmt.Errorf("%s PE %d at offset %d, length %d: %w", what, rank, index, n, err)
	}
	return fmt.Errorf("%s PE %d: %w", what, rank, b.refuse(index, n))
}

// spans reports whether n elements, that stride apart, fit in length.
func spans(length, stride, n int) bool { return n == 0 || length > 0 && (length-1)/stride >= n-1 }

// aimStrided is aim for a strided call, whose slice has that length.
func (b *block) aimStrided(c *proxy.Transfer, index, stride, length, sliceStride, n int) error {
	switch err := b.pe.checkRank(c.Rank); {
	case err != nil:
		return err
	case stride < 1 || sliceStride < 1 || n < 0:
		return fmt.Errorf("%w: %d elements with strides %d and %d; a stride is 1 or more", ErrOutOfRange, n, stride, sliceStride)
	case !b.holds(index, 0) || !spans(b.count-index, stride, n):
		return fmt.Errorf("with stride %d: %w", stride, b.refuse(index, n))
	case !spans(length, sliceStride, n):
		return fmt.Errorf("%w: %d elements with stride %d, in a slice of %d", ErrOutOfRange, n, sliceStride, length)
	case n <= 1 || stride == 1 && sliceStride == 1:
		b.aim(c, index, n)
	default:
		b.aim(c, index, 1)
		c.More, c.Stride, c.DataStride = n-1, uint64(stride)*b.size, uint64(sliceStride)*b.size
	}
	return nil
}

// enterNearby returns the PE with that rank if the CPU can work on its elements directly, from or to
// that place. The caller must then release pe.mapped. ordered is as for Engine.Nearby.
func (b *block) enterNearby(rank int, local proxy.Place, ordered bool) (near *ipc.Peer) {
	pe := b.pe
	if pe.near == nil || b.memory == Device || local.Area > proxy.HostHeap {
		return nil
	}
	if pe.mapped.RLock(); !pe.closed.Load() {
		near = pe.engine.Nearby(rank, ordered)
	}
	if near == nil {
		pe.mapped.RUnlock()
	}
	return near
}

// bytesAt is the local end of a transfer that enterNearby has let in.
func (pe *PE) bytesAt(c *proxy.Transfer) []byte {
	if c.Local.Area == proxy.HostHeap {
		return pe.hostHeap.Bytes[c.Local.Offset:]
	}
	return c.Data
}
