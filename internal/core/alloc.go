package core

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/mem/plain"
)

// Array is a symmetric allocation. Its fields are unexported because shmem.Array is defined as this type.
type Array struct {
	pe       *PE
	ref      memref.Ref
	lifetime memref.Allocation

	// The world's turn guards these.
	survivors uint64 // the Agreement.Survivors of its allocation
	inDoubt   bool   // a Free has failed here that may have succeeded elsewhere
}

// PE returns the PE that allocated the array.
func (a *Array) PE() *PE { return a.pe }

// Ref returns the array's elements, or nil for a nil array.
func (a *Array) Ref() *memref.Ref {
	if a == nil {
		return nil
	}
	return &a.ref
}

// KernelAddress is where this PE's kernels see the first element.
func (a *Array) KernelAddress() uint64 {
	if a.ref.OnDevice() {
		return a.ref.Address()
	}
	return a.pe.heaps.Host.Address + a.ref.Offset(0)
}

// Alloc makes an array of count zeroed elements. It is collective and includes a barrier. If it fails on
// one PE, it fails on all.
func (pe *PE) Alloc(ctx context.Context, memory memref.Memory, count int, element reflect.Type) (*Array, error) {
	if err := pe.teams.BeginWorldCall(ctx); err != nil {
		return nil, err
	}
	defer pe.teams.EndWorldCall()
	c := allocCall{pe: pe, memory: memory, count: count, element: element}
	if err := c.agreeOnOffset(ctx); err != nil {
		return nil, err
	}
	return c.finish(ctx)
}

// allocCall is an Alloc that is under way.
type allocCall struct {
	pe      *PE
	memory  memref.Memory
	count   int
	element reflect.Type
	offset  uint64
}

func (c *allocCall) size() int     { return int(c.element.Size()) }
func (c *allocCall) bytes() uint64 { return uint64(c.count) * uint64(c.size()) }

func (c *allocCall) heap() *allocator { return &c.pe.allocators[c.memory] }

// end is the offset that follows the array's room in the heap.
func (c *allocCall) end() uint64 { return c.offset + heap.Round(c.bytes()) }

// needsGrowth marks, in the offset of a PE's signature, that its heap has no memory there yet.
const needsGrowth = 1

// agreeOnOffset reserves the array at the same offset on every PE, and grows the heap if it must. After a loss
// the PEs' heaps can differ. They then try again from the highest offset that any chose.
func (c *allocCall) agreeOnOffset(ctx context.Context) error {
	for from := uint64(0); ; {
		refusal := c.reserve(from)
		agreed, err := c.agree(ctx, false, refusal)
		from = agreed.Highest &^ needsGrowth
		alike := agreed.Lowest&^needsGrowth == from
		if err == nil && alike && agreed.Highest&needsGrowth != 0 {
			err = c.pe.grow(ctx, c.heap(), c.end())
			if err != nil {
				err = c.describe(err)
			}
		}
		if err == nil && alike {
			return nil
		}
		if refusal == nil {
			c.release(true)
		}
		if err != nil {
			return err
		}
	}
}

func (c *allocCall) describe(failure error) error {
	return fmt.Errorf("allocate %d elements of %v: %w", c.count, c.element, failure)
}

// finish zeroes the array, and runs the second sync round. The first has completed every stray put to the
// array's memory, and this one keeps the peers' new puts from arriving before the zeros.
func (c *allocCall) finish(ctx context.Context) (*Array, error) {
	agreed, err := c.agree(ctx, true, c.zero(ctx))
	if err != nil {
		c.release(!agreed.Entered || errors.Is(err, errs.ErrMismatch))
		return nil, err
	}
	c.excludeThoseWithoutMemory(agreed.Survivors)
	a := &Array{pe: c.pe, survivors: agreed.Survivors}
	a.ref = c.pe.heaps.Allocated(&a.lifetime, memref.HeapAddress(c.memory, c.offset), c.count, c.size())
	return a, nil
}

// excludeThoseWithoutMemory keeps calls from the PEs that have taken no part, if they may lack the array's
// memory. Even one that took part in the segment's growth may have given up in its last round, and dropped it.
func (c *allocCall) excludeThoseWithoutMemory(survivors uint64) {
	pe, common := c.pe, &c.pe.rma.commonExtents[c.memory]
	if survivors == 0 {
		common.Store(c.heap().backed())
	}
	for rank := 0; c.end() > common.Load() && rank < pe.Size(); rank++ {
		if pe.tookPart(rank) {
			continue
		}
		if err := pe.engine.Peers.Exclude(rank); err != nil { // the allocation has succeeded on the other PEs
			pe.engine.Errors.Fail(fmt.Errorf("tell kernels that PE %d is gone: %w", rank, err))
		}
	}
}

// agree is the first or the second sync round. A failure of this PE's fails it for the others too.
func (c *allocCall) agree(ctx context.Context, second bool, failure error) (team.Agreement, error) {
	var mine team.Signature
	switch {
	case failure != nil:
		mine = team.FailedAllocSignature(c.memory, c.count, c.size())
	case c.end() > c.heap().backed():
		mine = team.AllocSignature(c.memory, c.count, c.size(), c.offset|needsGrowth)
	default:
		mine = team.AllocSignature(c.memory, c.count, c.size(), c.offset)
	}
	if second {
		mine = mine.Second()
	}
	agreed, err := c.pe.teams.Agree(ctx, "allocate", mine)
	if failure != nil {
		return team.Agreement{}, errors.Join(c.describe(failure), err)
	}
	return agreed, err
}

// reserve places the array in this PE's heap, at the offset from or beyond.
func (c *allocCall) reserve(from uint64) (err error) {
	if err := c.pe.heaps.CheckMemory(c.memory); err != nil {
		return err
	}
	if err := plain.Check(c.element); err != nil {
		return fmt.Errorf("%w: %w", errs.ErrNotSupported, err)
	}
	if err := checkLength(c.count, c.size()); err != nil {
		return err
	}
	c.offset, err = c.heap().take(from, c.bytes())
	return err
}

func (c *allocCall) release(reusable bool) { c.heap().release(c.offset, c.bytes(), reusable) }

func (c *allocCall) zero(ctx context.Context) error {
	h, a := &c.pe.heaps, c.heap()
	if c.memory == memref.Device {
		return errs.Timeout(h.Memory.Zero(ctx, h.Device.Base+c.offset, c.bytes()))
	}
	end := c.offset + c.bytes()
	unused := min(max(c.offset, a.touched), end)
	a.touched = max(a.touched, end)
	if !h.Enter() {
		return errs.ErrClosed
	}
	defer h.Leave()
	clear(h.Host.Bytes[c.offset:unused])
	return h.Self.ZeroUnused(unused, end)
}

// Free releases the array, on the terms of shmem.Array.Free. It is collective and includes a barrier.
func (a *Array) Free(ctx context.Context) error {
	pe, freed := a.pe, &a.lifetime.Freed
	if err := pe.teams.BeginWorldCall(ctx); err != nil {
		return err
	}
	defer pe.teams.EndWorldCall()
	wasFreed := freed.Swap(true) // from here on, no put can slip in behind the barrier's quiet
	if wasFreed && !a.inDoubt {
		return nil
	}
	mine := team.FreeSignature(&a.ref, len(pe.locks.ticketsIn(&a.ref)))
	agreed, err := pe.teams.Agree(ctx, "free", mine)
	if err == nil && agreed.Highest != 0 {
		// Some PE has given up on a lock here. Its ticket had to stay in the queue until every PE had come.
		a.inDoubt = true
		err = pe.locks.cancelTickets(ctx, &a.ref)
		if err == nil {
			agreed, err = pe.teams.Agree(ctx, "free", mine.Second())
		}
	}
	if err != nil {
		a.inDoubt = a.inDoubt || agreed.Entered && !errors.Is(err, errs.ErrMismatch)
		freed.Store(a.inDoubt)
		return err
	}
	a.inDoubt = false
	pe.allocators[a.ref.Memory()].release(a.ref.Offset(0), uint64(a.ref.Len()), agreed.Survivors == a.survivors)
	return nil
}
