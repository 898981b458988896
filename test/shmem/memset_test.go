package shmem_test

import (
	"context"
	"encoding/binary"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// The stand-in runs a memset as late as a driver may.
func TestCollectivesCompleteAnEarlierMemset(t *testing.T) {
	for name, synchronise := range map[string]func(ctx context.Context, pe *shmem.PE) error{
		"Barrier": func(ctx context.Context, pe *shmem.PE) error { return pe.Barrier(ctx) },
		"Sync":    func(ctx context.Context, pe *shmem.PE) error { return pe.World().Sync(ctx) },
		"Alloc of host memory": func(ctx context.Context, pe *shmem.PE) error {
			_, err := shmem.Alloc[byte](ctx, pe, 1, shmem.Host)
			return err
		},
		"Do":    func(ctx context.Context, pe *shmem.PE) error { return pe.World().Do(ctx, shmem.Barrier()) },
		"Start": func(ctx context.Context, pe *shmem.PE) error { return pe.World().Start(ctx, shmem.Sync()).Wait(ctx) },
		"Alloc of device memory": func(ctx context.Context, pe *shmem.PE) error {
			_, err := shmem.Alloc[byte](ctx, pe, 1, shmem.Device)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, gpu := WithStandIn(t, Small())
			RunJob(t, 2, cfg, func(pe *shmem.PE) {
				ctx := t.Context()
				words := Must(shmem.Alloc[uint64](ctx, pe, 2, shmem.Device))
				address := binary.NativeEndian.Uint64(Must(words.KernelArg(GPUOf(pe))))
				finish := gpu.Memset(address, 1, 16)
				Check(synchronise(ctx, pe))
				Check(words.P(1-pe.Rank(), 0, 42))
				Check(pe.Barrier(ctx))
				finish()
				ExpectEqual("the put, and the rest of the memset", Contents(words), []uint64{42, 0x0101010101010101})
			})
		})
	}
}
