package shmem_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestConditions(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		for _, memory := range memories {
			a := Must(shmem.Alloc[int32](ctx, pe, 6, memory))
			Check(a.CopyIn(0, []int32{-9, -1, 5, -2, 7, -9}))
			c := shmem.Condition[int32]{Array: a, Index: 1, N: 4, Cmp: shmem.Less}
			ExpectEqual("some", Must(c.TestSome()), []int{0, 2})
			ExpectEqual("some", Must(c.WaitSome(ctx)), []int{0, 2})
			Expect(!Must(c.TestAll()) && Must(shmem.Test(a, 2, shmem.Equal, 5)) && !Must(shmem.Test(a, 1, shmem.Greater, 0)), "a test is wrong")
			seen := map[int]bool{}
			for range 100 {
				seen[Must(c.WaitAny(ctx))], seen[Must(c.TestAny())] = true, true
			}
			Expect(len(seen) == 2 && seen[0] && seen[2], "any gave %v", seen)

			brief, cancel := context.WithTimeout(ctx, time.Millisecond)
			err := c.WaitAll(brief)
			cancel()
			ExpectError(err, shmem.ErrTimeout, -1)
			Expect(memory == shmem.Device || strings.Contains(err.Error(), "element 2 is not < 0"), "error %v", err)

			c.Skip = []bool{false, true, false, true}
			Check(c.WaitAll(ctx))
			c.Cmp, c.Values = shmem.Equal, []int32{0, 5, 0, 7}
			Expect(Must(c.TestAny()) == -1 && Must(c.TestSome()) == nil, "an element that is left out was found")
			c.Skip = nil
			ExpectEqual("values", Must(c.TestSome()), []int{1, 3})
			c.Skip = slices.Repeat([]bool{true}, 4)
			Expect(Must(c.WaitAny(ctx)) == -1 && Must(c.WaitSome(ctx)) == nil && Must(c.TestAll()), "the empty set is wrong")

			for _, bad := range []shmem.Condition[int32]{{}, {Array: a, Index: 3, N: 4}, {Array: a, N: 1, Cmp: 6}, {Array: a, N: 2, Skip: []bool{true}}} {
				ExpectError(bad.WaitAll(ctx), shmem.ErrOutOfRange, -1)
			}
		}
	})
}

func TestConditionsSeePeersWrites(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			for _, memory := range memories {
				flags := Must(shmem.Alloc[uint64](t.Context(), pe, 2*pe.Size(), memory))
				c := shmem.Condition[uint64]{Array: flags, N: pe.Size(), Cmp: shmem.NotEqual, Skip: make([]bool, pe.Size())}
				time.Sleep(time.Duration(pe.Rank()) * 4 * time.Millisecond) // so that the first sleeps
				for other := range pe.Size() {
					Check(flags.P(other, pe.Rank(), 1))
					Check(flags.P(other, pe.Size()+pe.Rank(), 1))
				}
				for range pe.Size() {
					c.Skip[Must(c.WaitAny(t.Context()))] = true
				}
				c.Index, c.Skip = pe.Size(), nil
				for !Must(c.TestAll()) {
					time.Sleep(100 * time.Microsecond)
				}
				ExpectEqual("flags", Contents(flags), slices.Repeat([]uint64{1}, flags.Len()))
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}
