package core_test

import (
	"testing"

	"github.com/warprail/warprail/internal/core"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// Only C gives a strided call device memory as its local end.
func TestStridesThroughDeviceMemory(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			ctx, rma, other := t.Context(), Core(pe).RMA(), 1-pe.Rank()
			local := Must(shmem.Alloc[uint64](ctx, pe, 5, shmem.Device))
			for _, remote := range AllocPair[uint64](t, pe, 8) {
				Check(local.CopyIn(0, Ramp(1, 5)))
				Check(rma.PutStrided(other, Elements(remote), 1, Elements(local), core.Strides{N: 3, Remote: 3, Local: 2}))
				Check(pe.Barrier(ctx))
				ExpectEqual("the put", Contents(remote), []uint64{0, 1, 0, 0, 3, 0, 0, 5})
				Check(rma.GetStrided(ctx, Elements(local), other, Elements(remote), 4, core.Strides{N: 2, Remote: 3, Local: 3}))
				ExpectEqual("the get", Contents(local), []uint64{3, 2, 3, 5, 5})
			}
			Check(pe.Barrier(ctx))
		})
	})
}
