package shmem_test

import (
	"context"
	"slices"
	"testing"
	"time"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// PE 0 gives a call up and tries another, before PE 1 comes to the first.
func TestALateMemberNeverGetsTheDataOfALaterCall(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		retried, done := NewBarrier(2), NewBarrier(2)
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const n = 512
			defer done()
			ctx, sums := t.Context(), make([]int64, n)
			sum := func(ctx context.Context, value int64) error {
				return pe.World().Do(ctx, shmem.AllReduce(shmem.Slice(sums), shmem.Slice(slices.Repeat([]int64{value}, n)), shmem.Sum))
			}
			Check(sum(ctx, 0))
			if pe.Rank() == 0 {
				defer retried()
				brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
				defer cancel()
				ExpectError(sum(brief, 1), shmem.ErrTimeout, -1)
				ExpectText(sum(ctx, 100), "interrupted")
				return
			}
			retried()
			limited, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			if sum(limited, 2) == nil {
				ExpectEqual("the sums", sums, slices.Repeat([]int64{3}, n))
			}
		})
	})
}
