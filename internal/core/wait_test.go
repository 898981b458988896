package core_test

import (
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// Only C has such words, and flags of 4 bytes.
func TestWaitForWordsOfTwoBytes(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		for _, a := range AllocPair[int16](t, pe, 6) {
			Check(a.Put(1-pe.Rank(), 1, []int16{-3, 7, -1, -2, 9}))
			c := core.Condition{Name: "wait", Words: Elements(a), Index: 1, N: 5, Signed: true, Cmp: core.NotEqual}
			Must(Core(pe).Wait(ctx, &c))

			c.Want, c.Cmp, c.Skip, c.SkipSize = core.Some, core.Less, memref.BytesOf([]int32{0, 0, 1 << 24, 0, 0}), 4
			found := Must(Core(pe).Wait(ctx, &c)).Found
			Expect(slices.Equal(found, []int{0, 3}), "the negative words are %v", found)

			c.Signed = false
			Expect(!Must(Core(pe).Test(ctx, &c)).Met, "an unsigned word is less than 0")

			c.Want, c.Cmp, c.Values = core.Any, core.Equal, memref.BytesOf([]int16{3, 8, -1, 2, 9})
			r := Must(Core(pe).Wait(ctx, &c))
			Expect(r.Index == 4 && r.Seen == 9, "the result is %+v", r)
		}
		Check(pe.Barrier(ctx))
	})
}
