package shmem_test

import (
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// withNeighbour runs a test of PE 0 and its mapped neighbour, PE 1, in a job that needs a network for PE 2.
func withNeighbour(t *testing.T, test func(t *testing.T, cfg Config)) {
	t.Run("standin", func(t *testing.T) {
		cfg, _ := WithStandIn(t, Small())
		test(t, Mixed(cfg))
	})
	t.Run("gpu", func(t *testing.T) { test(t, Mixed(WithGPU(t, Small()))) })
}

func TestSignalThatSetsNeedsNoNetworkToAMappedPE(t *testing.T) {
	withNeighbour(t, func(t *testing.T, cfg Config) {
		const short, long = 100, 100_000
		cfg, network := OverReorder(cfg, Hostile(t))
		ready, done := NewBarrier(3), NewBarrier(3)
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			data, words := Must(shmem.Alloc[byte](ctx, pe, short+2*long, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 4, shmem.Device))
			want := Noise(1, short+2*long)
			set := func(index int) shmem.Signal { return shmem.Signal{Word: words, Index: index, Value: 7} }
			ready()
			switch pe.Rank() {
			case 0:
				network.Hold(1)
				Check(data.CopyIn(0, want))
				Check(data.PutSignal(1, 0, want[:short], set(0)))
				Check(data.PutSignalNBI(1, short, want[short:][:long], set(1)))
				s.Post(shmem.PutSignal(data, 1, short+long, data.Span(short+long, long), set(2)))
				Check(pe.Signal(1, set(3)))
				s.Synchronize()
			case 1:
				for index := range 4 {
					Must(pe.SignalWait(ctx, words, index, shmem.Equal, 7))
				}
				ExpectEqual("the data", Contents(data), want)
				network.Resume(1)
			}
			done()
			Check(pe.Barrier(ctx))
		})
	})
}

func TestSetsAndAddsToAMappedPEKeepTheirOrder(t *testing.T) {
	withNeighbour(t, func(t *testing.T, cfg Config) {
		// The bits of a word's index say which of its signals add.
		const signals, n = 4, 100_000
		cfg, _ = OverReorder(cfg, Hostile(t))
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			data, words := Must(shmem.Alloc[byte](ctx, pe, n, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 1<<signals, shmem.Device))
			want := make([]uint64, 1<<signals)
			for index := range want {
				for i := range signals {
					signal := shmem.Signal{Word: words, Index: index, Value: 1 << i, Add: index>>i&1 == 1}
					if !signal.Add {
						want[index] = 0
					}
					want[index] += signal.Value
					if pe.Rank() == 0 {
						length := 0
						if i == 0 && !signal.Add { // a set that waits for its data is the easier to overtake
							length = n
						}
						Check(data.PutSignalFromNBI(1, 0, data, 0, length, signal))
					}
				}
				Check(pe.Quiet(ctx))
			}
			Check(pe.Barrier(ctx))
			if pe.Rank() == 1 {
				ExpectEqual("the words", Contents(words), want)
			}
		})
	})
}
