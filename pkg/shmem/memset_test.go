package shmem

import (
	"context"
	"encoding/binary"
	"testing"
)

// The stand-in runs a memset as late as a driver may.
func TestCollectivesCompleteAnEarlierMemset(t *testing.T) {
	for name, meet := range map[string]func(ctx context.Context, pe *PE) error{
		"Barrier": func(ctx context.Context, pe *PE) error { return pe.Barrier(ctx) },
		"Sync":    func(ctx context.Context, pe *PE) error { return pe.World().Sync(ctx) },
		"Alloc of host memory": func(ctx context.Context, pe *PE) error {
			_, err := Alloc[byte](ctx, pe, 1, Host)
			return err
		},
		"Do":    func(ctx context.Context, pe *PE) error { return pe.World().Do(ctx, Barrier()) },
		"Start": func(ctx context.Context, pe *PE) error { return pe.World().Start(ctx, Sync()).Wait(ctx) },
		"Alloc of device memory": func(ctx context.Context, pe *PE) error {
			_, err := Alloc[byte](ctx, pe, 1, Device)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, gpu := withStandIn(t, small())
			run(t, 2, cfg, func(pe *PE) {
				ctx := t.Context()
				words := must(Alloc[uint64](ctx, pe, 2, Device))
				address := binary.NativeEndian.Uint64(must(words.KernelArg(pe.device)))
				gpu.Memset(address, 1, 16)
				check(meet(ctx, pe))
				check(words.P(1-pe.Rank(), 0, 42))
				check(pe.Barrier(ctx))
				check(gpu.FinishMemops(address))
				expectEqual("the put, and the rest of the memset", contents(words), []uint64{42, 0x0101010101010101})
			})
		})
	}
}
