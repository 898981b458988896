package shmem

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestConditions(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	run(t, 1, cfg, func(pe *PE) {
		ctx := t.Context()
		for _, memory := range memories {
			a := must(Alloc[int32](ctx, pe, 6, memory))
			check(a.CopyIn(0, []int32{-9, -1, 5, -2, 7, -9}))
			c := Condition[int32]{Array: a, Index: 1, N: 4, Cmp: Less}
			expectEqual("some", must(c.TestSome()), []int{0, 2})
			expectEqual("some", must(c.WaitSome(ctx)), []int{0, 2})
			expect(!must(c.TestAll()) && must(Test(a, 2, Equal, 5)) && !must(Test(a, 1, Greater, 0)), "a test is wrong")
			seen := map[int]bool{}
			for range 100 {
				seen[must(c.WaitAny(ctx))], seen[must(c.TestAny())] = true, true
			}
			expect(len(seen) == 2 && seen[0] && seen[2], "any gave %v", seen)

			brief, cancel := context.WithTimeout(ctx, time.Millisecond)
			err := c.WaitAll(brief)
			cancel()
			expectError(err, ErrTimeout, -1)
			expect(memory == Device || strings.Contains(err.Error(), "element 2 is not < 0"), "error %v", err)

			c.Skip = []bool{false, true, false, true}
			check(c.WaitAll(ctx))
			c.Cmp, c.Values = Equal, []int32{0, 5, 0, 7}
			expect(must(c.TestAny()) == -1 && must(c.TestSome()) == nil, "an element that is left out was found")
			c.Skip = nil
			expectEqual("values", must(c.TestSome()), []int{1, 3})
			c.Skip = slices.Repeat([]bool{true}, 4)
			expect(must(c.WaitAny(ctx)) == -1 && must(c.WaitSome(ctx)) == nil && must(c.TestAll()), "the empty set is wrong")

			for _, bad := range []Condition[int32]{{}, {Array: a, Index: 3, N: 4}, {Array: a, N: 1, Cmp: 6}, {Array: a, N: 2, Skip: []bool{true}}} {
				expectError(bad.WaitAll(ctx), ErrOutOfRange, -1)
			}
		}
	})
}

func TestConditionsSeePeersWrites(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	eachTransport(t, cfg, func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			for _, memory := range memories {
				flags := must(Alloc[uint64](t.Context(), pe, 2*pe.Size(), memory))
				c := Condition[uint64]{Array: flags, N: pe.Size(), Cmp: NotEqual, Skip: make([]bool, pe.Size())}
				time.Sleep(time.Duration(pe.Rank()) * 4 * time.Millisecond) // so that the first sleeps
				for other := range pe.Size() {
					check(flags.P(other, pe.Rank(), 1))
					check(flags.P(other, pe.Size()+pe.Rank(), 1))
				}
				for range pe.Size() {
					c.Skip[must(c.WaitAny(t.Context()))] = true
				}
				c.Index, c.Skip = pe.Size(), nil
				for !must(c.TestAll()) {
					time.Sleep(100 * time.Microsecond)
				}
				expectEqual("flags", contents(flags), slices.Repeat([]uint64{1}, flags.Len()))
			}
			check(pe.Barrier(t.Context()))
		})
	})
}
