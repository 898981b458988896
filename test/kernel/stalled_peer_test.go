package kernel_test

import (
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// The put is far more than the ring and the stalled peer's queues hold.
func TestKernelReachesOtherPEsWhileOneIsStalled(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const n = 512 << 10
		cfg, network := OverReorder(m.Config, kernelNarrow(t))
		cfg.Hooks.RingSlots = ring.MinSlots
		ready, source := NewBarrier(3), m.Global(n)
		m.Run(t, 3, cfg, func(pe *shmem.PE) {
			a := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Host))
			flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
			ready()
			switch pe.Rank() {
			case 0:
				network.Hold(1)
				m.play(pe, m.widest(), []kernelStep{
					{op: kernelFill, source: source, bytes: n, seed: 5},
					{op: kernelPut, pe: 1, dest: kerneltest.Address(a, 0), source: source, bytes: n},
					{op: kernelSignal, pe: 2, word: kerneltest.Address(flag, 0), value: 1},
				}).verify()
			case 2:
				Must(shmem.WaitUntil(t.Context(), flag, 0, shmem.Equal, 1))
				network.Resume(1)
			}
			ready()
			Check(pe.Barrier(t.Context()))
			if pe.Rank() == 1 {
				ExpectEqual("the stalled PE's bytes", Contents(a), kernelPattern(n, 5))
			}
		})
	})
}
