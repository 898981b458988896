package shmem

import (
	"context"
	"fmt"
	"math/rand/v2"
)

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
	_, _, err := c.search(ctx, allElements, true)
	return err
}

// WaitAny waits until an element meets the condition, and returns its index; any of them, if there are
// several. If every element is left out it returns -1.
func (c Condition[T]) WaitAny(ctx context.Context) (int, error) {
	found, _, err := c.search(ctx, anyElement, true)
	return append(found, -1)[0], err
}

// WaitSome waits until an element meets the condition, and returns the indices of all that do, in
// order. If every element is left out it returns none.
func (c Condition[T]) WaitSome(ctx context.Context) ([]int, error) {
	found, _, err := c.search(ctx, someElements, true)
	return found, err
}

// TestAll reports whether every element meets the condition.
func (c Condition[T]) TestAll() (bool, error) {
	_, done, err := c.search(context.Background(), allElements, false)
	return done, err
}

// TestAny returns the index of any element that meets the condition, or -1.
func (c Condition[T]) TestAny() (int, error) {
	found, _, err := c.search(context.Background(), anyElement, false)
	return append(found, -1)[0], err
}

// TestSome returns the indices of the elements that meet the condition, in order.
func (c Condition[T]) TestSome() ([]int, error) {
	found, _, err := c.search(context.Background(), someElements, false)
	return found, err
}

type quantifier int

const (
	allElements quantifier = iota
	anyElement
	someElements
)

// search is one call's progress.
type search[T Integer] struct {
	Condition[T]
	want     quantifier
	snapshot []T // of elements in the device heap
	next     int // for all, the first that has yet to be met; for any, where to begin
	found    []int
}

func (c Condition[T]) search(ctx context.Context, want quantifier, wait bool) (found []int, done bool, err error) {
	err = checkWait(c.Array, c.Index, c.N, c.Cmp)
	if err == nil && (c.Skip != nil && len(c.Skip) != c.N || c.Values != nil && len(c.Values) != c.N) {
		err = fmt.Errorf("%w: %d flags and %d values for %d elements", ErrOutOfRange, len(c.Skip), len(c.Values), c.N)
	}
	if err != nil {
		return nil, false, fmt.Errorf("condition: %w", err)
	}
	s, b := search[T]{Condition: c, want: want}, &c.Array.b
	if want == anyElement && c.N > 0 { // so that repeated calls starve no element
		s.next = rand.IntN(c.N)
	}
	if b.memory == Device {
		s.snapshot = make([]T, c.N)
	}
	if wait {
		err = b.wait(ctx, c.N, func() (bool, error) { return s.look(ctx) }, s.describe)
	} else {
		done, err = s.test(ctx)
	}
	if err != nil {
		return nil, false, err
	}
	return s.found, done, nil
}

func (s *search[T]) test(ctx context.Context) (done bool, err error) {
	pe := s.Array.b.pe
	if s.snapshot != nil {
		done, err = s.look(ctx)
	} else {
		err = pe.withHostHeap(func([]byte) { done, _ = s.look(ctx) })
	}
	if err == nil && !done {
		err = pe.engine.Glance()
	}
	if err != nil {
		return false, fmt.Errorf("test: %w", err)
	}
	raceAcquire()
	return done, nil
}

// look reads the elements once, and reports whether a wait is over.
func (s *search[T]) look(ctx context.Context) (bool, error) {
	b := &s.Array.b
	if s.snapshot != nil {
		if err := b.fromDevice(ctx, bytesOf(s.snapshot), s.Index); err != nil {
			return false, err
		}
	}
	if s.want == allElements {
		for s.next < s.N && (s.skipped(s.next) || s.meets(s.next)) {
			s.next++
		}
		return s.next == s.N, nil
	}
	empty := true
	for k := 0; k < s.N && (s.want == someElements || s.found == nil); k++ {
		if i := (s.next + k) % s.N; !s.skipped(i) {
			if empty = false; s.meets(i) {
				s.found = append(s.found, i)
			}
		}
	}
	return empty || s.found != nil, nil
}

func (s *search[T]) skipped(i int) bool { return s.Skip != nil && s.Skip[i] }

func (s *search[T]) value(i int) T {
	if s.Values != nil {
		return s.Values[i]
	}
	return s.Value
}

func (s *search[T]) meets(i int) bool {
	if s.snapshot != nil {
		return compare(s.snapshot[i], s.Cmp, s.value(i))
	}
	return compare(load[T](&s.Array.b, s.Index+i), s.Cmp, s.value(i))
}

func (s *search[T]) describe() string {
	if s.want == allElements && s.next < s.N {
		return fmt.Sprintf("wait for all of %d elements, of which element %d is not %v %d", s.N, s.Index+s.next, s.Cmp, s.value(s.next))
	}
	return fmt.Sprintf("wait for one of the %d elements from %d on", s.N, s.Index)
}
