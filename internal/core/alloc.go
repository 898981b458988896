package core

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/mem/plain"
)

// allocator keeps track of the free parts of a PE's heaps. The world's turn guards it.
type allocator struct {
	free        [2]*heap.Heap // by Memory
	retired     [2]uint64     // bytes that a lost PE may still write to
	touched     uint64        // the host heap has never been allocated from here on
	hostSetting string        // the environment variable that sizes the host heap
}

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

// agreeOnOffset reserves the array at the same offset on every PE. After a loss the PEs' heaps can differ.
// They then try again from the highest offset that any chose.
func (c *allocCall) agreeOnOffset(ctx context.Context) error {
	for from := uint64(0); ; {
		refusal := c.reserve(from)
		agreed, err := c.agree(ctx, false, refusal)
		from = agreed.Highest
		if err == nil && agreed.Lowest == from {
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

// finish zeroes the array, and runs the second sync round. The first has completed every stray put to the
// array's memory, and this one keeps the peers' new puts from arriving before the zeros.
func (c *allocCall) finish(ctx context.Context) (*Array, error) {
	agreed, err := c.agree(ctx, true, c.zero(ctx))
	if err != nil {
		c.release(!agreed.Entered || errors.Is(err, errs.ErrMismatch))
		return nil, err
	}
	a := &Array{pe: c.pe, survivors: agreed.Survivors}
	a.ref = c.pe.heaps.Allocated(&a.lifetime, memref.HeapAddress(c.memory, c.offset), c.count, c.size())
	return a, nil
}

// agree is the first or the second sync round. A failure of this PE's fails it for the others too.
func (c *allocCall) agree(ctx context.Context, second bool, failure error) (team.Agreement, error) {
	mine := team.AllocSignature(c.memory, c.count, c.size(), c.offset)
	if failure != nil {
		mine = team.FailedAllocSignature(c.memory, c.count, c.size())
	}
	if second {
		mine = mine.Second()
	}
	agreed, err := c.pe.teams.Agree(ctx, "allocate", mine)
	if failure != nil {
		return team.Agreement{}, errors.Join(fmt.Errorf("allocate %d elements of %v: %w", c.count, c.element, failure), err)
	}
	return agreed, err
}

// reserve places the array in this PE's heap, at the offset from or beyond.
func (c *allocCall) reserve(from uint64) error {
	if err := c.pe.heaps.CheckMemory(c.memory); err != nil {
		return err
	}
	if err := plain.Check(c.element); err != nil {
		return fmt.Errorf("%w: %w", errs.ErrNotSupported, err)
	}
	if c.count < 0 || c.size() != 0 && uint64(c.count) > config.MaxHeap/uint64(c.size()) {
		return fmt.Errorf("%w: an array has from 0 bytes to %s", errs.ErrOutOfRange, config.FormatSize(config.MaxHeap))
	}
	var fits bool
	c.offset, fits = c.pe.allocator.free[c.memory].AllocFrom(from, c.bytes())
	if !fits {
		return c.pe.allocator.fullError(c.memory, c.bytes())
	}
	return nil
}

func (c *allocCall) release(reusable bool) {
	c.pe.allocator.release(c.memory, c.offset, c.bytes(), reusable)
}

func (c *allocCall) zero(ctx context.Context) error {
	h, a := &c.pe.heaps, &c.pe.allocator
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

func (a *allocator) fullError(memory memref.Memory, needed uint64) error {
	total, largest := a.free[memory].Available()
	setting := a.hostSetting
	if memory == memref.Device {
		setting = config.EnvHeapSize
	}
	err := fmt.Errorf("%w: the %v heap is full: %d bytes are needed and %d are free, %d in one piece; raise %s",
		errs.ErrOutOfRange, memory, needed, total, largest, setting)
	if retired := a.retired[memory]; retired != 0 {
		err = fmt.Errorf("%w (%d bytes are out of use, as a lost PE may still write to them)", err, retired)
	}
	return err
}

// release gives memory back to its heap if it is reusable, which it is once no PE can write to it any more.
func (a *allocator) release(memory memref.Memory, offset, bytes uint64, reusable bool) {
	if reusable {
		a.free[memory].Free(offset, bytes)
	} else {
		a.retired[memory] += bytes
	}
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
	pe.allocator.release(a.ref.Memory(), a.ref.Offset(0), uint64(a.ref.Len()), agreed.Survivors == a.survivors)
	return nil
}
