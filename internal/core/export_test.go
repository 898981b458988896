package core

import (
	"context"
	"reflect"

	"github.com/warprail/warprail/internal/core/memref"
)

// The tests that need whole jobs are in package core_test, since their rig imports this package.

// Queued counts the holder and the waiters in a lock's word.
func Queued(word uint64) uint32 { return lockWord(word).queued() }

// TicketsIn counts this PE's tickets for the locks in an array.
func (l *Locks) TicketsIn(array *memref.Ref) int { return len(l.ticketsIn(array)) }

// AllocCall is an allocation in the host heap that a test takes through its steps.
type AllocCall struct{ call allocCall }

func NewAllocCall[T any](pe *PE, count int) *AllocCall {
	return &AllocCall{allocCall{pe: pe, count: count, element: reflect.TypeFor[T]()}}
}

func (c *AllocCall) AgreeOnOffset(ctx context.Context) error    { return c.call.agreeOnOffset(ctx) }
func (c *AllocCall) Finish(ctx context.Context) (*Array, error) { return c.call.finish(ctx) }
func (c *AllocCall) Release()                                   { c.call.release(true) }

// KeepSegment leaves this PE alone with one more segment of its host heap, as an interrupted growth can. Every
// PE calls it, and only those with keep set keep the segment.
func (pe *PE) KeepSegment(ctx context.Context, keep bool) error {
	g := growth{pe: pe, heap: &pe.allocators[memref.Host]}
	before := g.heap.backed()
	if err := pe.grow(ctx, g.heap, before+1); err != nil || keep {
		return err
	}
	return g.dropFrom(ctx, before)
}

// TakeHostMemory takes bytes of this PE's host heap alone.
func (pe *PE) TakeHostMemory(bytes uint64) { _, _ = pe.allocators[memref.Host].take(0, bytes) }
