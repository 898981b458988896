package shmem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/plain"
	"github.com/warprail/warprail/internal/proxy"
)

// Alloc makes an array of n zeroed elements, aligned to 256 bytes. T holds no pointers.
// It is collective and includes a Barrier. If it fails on one PE, it fails on all.
func Alloc[T any](ctx context.Context, pe *PE, n int, memory Memory) (*Array[T], error) {
	t := reflect.TypeFor[T]()
	a := &Array[T]{block{pe: pe, memory: memory, count: n, size: uint64(t.Size())}}
	if err := a.b.alloc(ctx, t); err != nil {
		return nil, err
	}
	return a, nil
}

func (b *block) alloc(ctx context.Context, t reflect.Type) error {
	pe := b.pe
	if err := pe.takeTurn(ctx); err != nil {
		return err
	}
	defer pe.endTurn()
	if err := b.agreeOnPlace(ctx, t); err != nil {
		return err
	}
	return b.agreeOnZeros(ctx, t)
}

// agreeOnZeros ends an allocation. The meeting before has completed every stray put to the block's place,
// and this one keeps the peers' new puts from meeting the zeroing.
func (b *block) agreeOnZeros(ctx context.Context, t reflect.Type) error {
	o, err := b.agreeToAlloc(ctx, t, callSecond, b.zero(ctx))
	if err != nil {
		b.release(!o.Met || errors.Is(err, ErrMismatch))
		return err
	}
	b.group = o.Group
	return nil
}

// agreeOnPlace reserves the block at the same offset on every PE. After a loss the PEs' heaps can differ.
// They then try again from the highest place that any chose.
func (b *block) agreeOnPlace(ctx context.Context, t reflect.Type) error {
	for from := uint64(0); ; {
		refusal := b.reserve(t, from)
		o, err := b.agreeToAlloc(ctx, t, 0, refusal)
		from = o.High.What[3]
		if err == nil && o.Low.What[3] == from {
			return nil
		}
		if refusal == nil {
			b.release(true)
		}
		if err != nil {
			return err
		}
	}
}

// agreeToAlloc is one meeting of an allocation, whose stage is 0 or callSecond. A failure of this PE's
// fails it for the others too.
func (b *block) agreeToAlloc(ctx context.Context, t reflect.Type, stage uint64, failure error) (proxy.Outcome, error) {
	flags := stage | uint64(b.memory&1)
	if failure == nil {
		return b.pe.agree(ctx, "allocate", call{callAlloc | flags, uint64(b.count), b.size, b.offset})
	}
	_, disagreement := b.pe.agree(ctx, "allocate", call{callFailedAlloc | flags, uint64(b.count), b.size})
	return proxy.Outcome{}, errors.Join(fmt.Errorf("allocate %d elements of %v: %w", b.count, t, failure), disagreement)
}

// reserve places the block in this PE's heap, at the offset from or beyond.
func (b *block) reserve(t reflect.Type, from uint64) error {
	pe := b.pe
	if err := pe.checkMemory(b.memory); err != nil {
		return err
	}
	if err := plain.Check(t); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSupported, err)
	}
	if b.count < 0 || b.size != 0 && uint64(b.count) > config.MaxHeap/b.size {
		return fmt.Errorf("%w: an array has from 0 bytes to %s", ErrOutOfRange, config.FormatSize(config.MaxHeap))
	}
	heap, ok := pe.heaps[b.memory], false
	if b.offset, ok = heap.AllocFrom(from, b.bytes()); !ok {
		total, largest := heap.Available()
		setting := config.EnvHostHeapSize
		if b.memory == Device || pe.noGPU != nil && !pe.hostSized {
			setting = config.EnvHeapSize
		}
		err := fmt.Errorf("%w: the %v heap is full: %d bytes are needed and %d are free, %d in one piece; raise %s",
			ErrOutOfRange, b.memory, b.bytes(), total, largest, setting)
		if retired := pe.retired[b.memory]; retired != 0 {
			err = fmt.Errorf("%w (%d bytes are out of use, as a lost PE may still write to them)", err, retired)
		}
		return err
	}
	return nil
}

func (b *block) zero(ctx context.Context) (err error) {
	pe := b.pe
	if b.memory == Device {
		return errs.Timeout(pe.memory.Zero(ctx, pe.deviceHeap.Base+b.offset, b.bytes()))
	}
	end := b.offset + b.bytes()
	unused := min(max(b.offset, pe.touched), end)
	pe.touched = max(pe.touched, end)
	closed := pe.withHostHeap(func(heap []byte) {
		clear(heap[b.offset:unused])
		err = pe.self.ZeroUnused(unused, end)
	})
	return cmp.Or(closed, err)
}

// Free releases the array, which no kernel may still be using. It is collective and includes a
// Barrier. After an error it can be repeated, and after success repeating it does nothing. If it fails
// while it waits for the other PEs, they may have freed the array, so other calls on it then fail with
// ErrClosed. Memory that a PE knew before it was lost is never allocated again.
func (a *Array[T]) Free(ctx context.Context) error {
	b, pe := &a.b, a.b.pe
	if err := pe.takeTurn(ctx); err != nil {
		return err
	}
	defer pe.endTurn()
	if b.freed.Swap(true) && !b.inDoubt { // from here on, no put can slip in behind the barrier's quiet
		return nil
	}
	mine := call{callFree | uint64(b.memory), b.offset, b.bytes(), uint64(len(pe.tickets.within(b)))}
	o, err := pe.agree(ctx, "free", mine)
	if err == nil && o.High.What[3] != 0 {
		// Some PE has given up on a lock here. Its ticket had to stay in the queue until every PE had come.
		b.inDoubt = true
		if err = pe.tickets.cancel(ctx, b); err == nil {
			mine[0] |= callSecond
			o, err = pe.agree(ctx, "free", mine)
		}
	}
	if err != nil {
		b.inDoubt = b.inDoubt || o.Met && !errors.Is(err, ErrMismatch)
		b.freed.Store(b.inDoubt)
		return err
	}
	b.inDoubt = false
	b.release(o.Group == b.group)
	return nil
}

// release gives the block back to its heap if nothing can write to it any more.
func (b *block) release(quiet bool) {
	if quiet {
		b.pe.heaps[b.memory].Free(b.offset, b.bytes())
	} else {
		b.pe.retired[b.memory] += b.bytes()
	}
}
