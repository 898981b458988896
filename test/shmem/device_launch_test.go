package shmem_test

// This file checks what the kernels of collectives need of the GPU.

import (
	"sync"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestMaxSMsCapsTheBlocksOfACollective(t *testing.T) {
	onEachGPU(t, []string{"aa"}, func(t *testing.T, cfg Config, pes int) {
		for _, most := range []int{1, 3} {
			cfg.MaxSMs = most
			RunJob(t, pes, cfg, func(pe *shmem.PE) {
				a := Must(shmem.Alloc[float32](t.Context(), pe, 1<<20, shmem.Device))
				for _, n := range []int{4096, a.Len()} {
					steps := stepsOf(Must(pe.Prepare(shmem.OnTeam(pe.World(), shmem.AllReduce(a.Span(0, n), a.Span(0, n), shmem.Sum)))))
					blocks := steps[len(steps)-1].Launch.Blocks
					Expect(blocks == most || blocks < most && n < a.Len(), "a sum of %d takes %d blocks, with MaxSMs %d", n, blocks, most)
				}
			})
			runVariedTrials(t, cfg, pes, 1, 100_000, (*shmem.PE).World, variation{change: onDevice})
		}
	})
}

func TestProgramCannotHoldUpABlockingCollective(t *testing.T) {
	for _, obstacle := range []string{"blocked context", "full SMs"} {
		t.Run(obstacle, func(t *testing.T) {
			cfg, gpu := WithStandIn(t, Small())
			lock := map[string]*sync.RWMutex{"blocked context": &gpu.Primary, "full SMs": &gpu.SMs}[obstacle]
			ready, locked, summed, unlocked := NewBarrier(2), NewBarrier(2), NewBarrier(2), NewBarrier(2)
			RunJob(t, 2, placed(t, cfg, "aa"), func(pe *shmem.PE) {
				ctx, world, s := t.Context(), pe.World(), NewStream(pe)
				defer s.Close()
				host, streamed := newSummand(t, pe, shmem.Host), newSummand(t, pe, shmem.Device)
				short, long := newSummand(t, pe, shmem.Device), newSummand(t, pe, shmem.Device)
				ready()
				func() {
					if pe.Rank() == 0 {
						lock.Lock()
						defer lock.Unlock()
					}
					locked()
					defer summed()
					Check(world.Do(ctx, short.sum(eagerSum)))
					Check(world.Do(ctx, long.sum(stripedSum)))
					// The host makes this call for the stream.
					s.Post(shmem.OnTeam(world, shmem.AllReduce(streamed.Span(0, eagerSum), host.Span(0, eagerSum), shmem.Sum)))
					s.Finish(ctx)
				}()
				unlocked()
				// The launches that were held up run now, and must do nothing.
				Check(gpu.Synchronize())
				Check(world.Sync(ctx))
				short.expectSum(eagerSum)
				streamed.expectSum(eagerSum)
				long.expectSum(stripedSum)
				long.reset()
				Check(world.Do(ctx, long.sum(stripedSum)))
				long.expectSum(stripedSum)
			})
		})
	}
}
