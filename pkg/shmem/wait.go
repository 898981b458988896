package shmem

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
)

// Cmp is a comparison of a word, on the left, with a value.
type Cmp int

// The comparisons.
const (
	Equal        = Cmp(core.Equal)
	NotEqual     = Cmp(core.NotEqual)
	Greater      = Cmp(core.Greater)
	GreaterEqual = Cmp(core.GreaterEqual)
	Less         = Cmp(core.Less)
	LessEqual    = Cmp(core.LessEqual)
)

// String returns the comparison's sign in Go.
func (c Cmp) String() string { return core.Cmp(c).String() }

func isSigned[T Integer]() bool { return ^T(0) < 0 }

// SignalWait waits until this PE's element of word compares to value as cmp says, and returns the
// element. The data of the put that set it is then visible.
func (pe *PE) SignalWait(ctx context.Context, word *Array[uint64], index int, cmp Cmp, value uint64) (uint64, error) {
	if word != nil && word.core().PE() == pe.core() {
		if seen, read := pe.core().Peek(word.elements(), index); read && core.Meets(seen, core.Cmp(cmp), value) {
			return seen, nil
		}
	}
	if err := pe.core().Heaps().CheckRange(word.elements(), index, 1); err != nil {
		return 0, fmt.Errorf("signal wait: %w", err)
	}
	return waitUntil(ctx, "signal wait", word, index, cmp, value)
}

// SignalFetch returns this PE's element of word, with the guarantee of SignalWait.
func (pe *PE) SignalFetch(ctx context.Context, word *Array[uint64], index int) (seen uint64, err error) {
	if word != nil && word.core().PE() == pe.core() {
		if seen, read := pe.core().Peek(word.elements(), index); read {
			return seen, nil
		}
	}
	err = pe.core().Heaps().CheckRange(word.elements(), index, 1)
	if err == nil {
		seen, err = pe.core().Load(ctx, word.elements(), index)
	}
	if err != nil {
		return 0, fmt.Errorf("signal fetch: %w", err)
	}
	return seen, nil
}

// WaitUntil waits until this PE's element compares to value as cmp says, and returns the element.
// What a Fence ordered before the put or atomic that set it is then visible.
func WaitUntil[T Integer](ctx context.Context, a *Array[T], index int, cmp Cmp, value T) (T, error) {
	return waitUntil(ctx, "wait", a, index, cmp, value)
}

func waitUntil[T Integer](ctx context.Context, name string, a *Array[T], index int, cmp Cmp, value T) (T, error) {
	if a == nil {
		return 0, fmt.Errorf("%s: %w", name, core.ErrNoArray)
	}
	if seen, read := a.core().PE().Peek(a.elements(), index); read && core.Meets(T(seen), core.Cmp(cmp), value) {
		return T(seen), nil
	}
	r, err := a.core().PE().Wait(ctx, &core.Condition{
		Name: name, Words: a.elements(), Index: index, N: 1, Signed: isSigned[T](), Cmp: core.Cmp(cmp), Value: uint64(value),
	})
	return T(r.Seen), err
}

// Test is WaitUntil without the waiting. Where that would end with the PE's sticky error, so does this.
func Test[T Integer](a *Array[T], index int, cmp Cmp, value T) (bool, error) {
	if a != nil && core.Cmp(cmp).Valid() {
		pe := a.core().PE()
		seen, read := pe.Peek(a.elements(), index)
		if met := core.Meets(T(seen), core.Cmp(cmp), value); read && (met || pe.Engine().QuietIsFree()) {
			return met, nil
		}
	}
	return Condition[T]{Array: a, Index: index, N: 1, Cmp: cmp, Value: value}.TestAll()
}

// Condition compares each of N elements of this PE, from Index on, with a value. The indices that its
// methods return count from Index. The waits end as WaitUntil does, and the tests as Test does.
type Condition[T Integer] struct {
	Array    *Array[T]
	Index, N int
	Skip     []bool // if not nil, N flags that leave elements out
	Cmp      Cmp
	Value    T
	Values   []T // if not nil, N values in place of Value
}

// WaitAll waits until every element has been seen to meet the condition.
func (c Condition[T]) WaitAll(ctx context.Context) error {
	_, err := c.search(ctx, core.All, true)
	return err
}

// WaitAny waits until an element meets the condition, and returns its index; any of them, if there are
// several. If every element is left out it returns -1.
func (c Condition[T]) WaitAny(ctx context.Context) (int, error) {
	r, err := c.search(ctx, core.Any, true)
	return r.Index, err
}

// WaitSome waits until an element meets the condition, and returns the indices of all that do, in
// order. If every element is left out it returns none.
func (c Condition[T]) WaitSome(ctx context.Context) ([]int, error) {
	r, err := c.search(ctx, core.Some, true)
	return r.Found, err
}

// TestAll reports whether every element meets the condition.
func (c Condition[T]) TestAll() (bool, error) {
	r, err := c.search(context.Background(), core.All, false)
	return r.Met, err
}

// TestAny returns the index of any element that meets the condition, or -1.
func (c Condition[T]) TestAny() (int, error) {
	r, err := c.search(context.Background(), core.Any, false)
	return r.Index, err
}

// TestSome returns the indices of the elements that meet the condition, in order.
func (c Condition[T]) TestSome() ([]int, error) {
	r, err := c.search(context.Background(), core.Some, false)
	return r.Found, err
}

func (c *Condition[T]) search(ctx context.Context, want core.Quantifier, waits bool) (core.Result, error) {
	if c.Array == nil {
		return core.Result{Index: -1}, fmt.Errorf("condition: %w", core.ErrNoArray)
	}
	untyped := core.Condition{
		Name: "test", Words: c.Array.elements(), Index: c.Index, N: c.N, Want: want, Signed: isSigned[T](), Cmp: core.Cmp(c.Cmp),
		Value: uint64(c.Value), Values: memref.BytesOf(c.Values), Skip: memref.BytesOf(c.Skip), SkipSize: 1,
	}
	if !waits {
		return c.Array.core().PE().Test(ctx, &untyped)
	}
	untyped.Name = "wait"
	return c.Array.core().PE().Wait(ctx, &untyped)
}
