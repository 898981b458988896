package kernel_test

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// These tests have PE 0 signal its mapped neighbour, PE 1, in a job that needs a network for PE 2.

func TestKernelStoresASignalThatSets(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		const n = 1000
		cfg, network := OverReorder(m.Config, Hostile(t))
		ready, done := NewBarrier(3), NewBarrier(3)
		var neighbours *shmem.Array[uint64]
		m.Run(t, 3, Mixed(cfg), func(pe *shmem.PE) {
			data := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Device))
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device))
			if pe.Rank() == 1 {
				neighbours = words
			}
			ready()
			if pe.Rank() == 0 {
				network.Hold(1)
				add := kernelStep{op: kernelSignal, pe: 1, how: kernelAdd, word: kerneltest.Address(words, 1), value: 5}
				set := kernelStep{op: kernelPutSignal, pe: 1, seed: 1, dest: kerneltest.Address(data, 0), source: m.Global(n), bytes: n, word: kerneltest.Address(words, 0), value: 7}
				m.play(pe, m.widest(), []kernelStep{add, set.as(kernelFill), set}).verify()
				got := Contents(neighbours)
				network.Resume(1)
				ExpectEqual("a set, and an add to another word that the network holds", got, []uint64{7, 0})
			}
			done()
			Check(pe.Barrier(t.Context()))
			if pe.Rank() == 1 {
				ExpectEqual("the words", Contents(words), []uint64{7, 5})
				ExpectEqual("the data", Contents(data), kernelPattern(n, 1))
			}
		})
	})
}

func TestKernelSetsAndAddsKeepTheirOrder(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		// Each program has a word, and the bits of its number say which of its updates add.
		const updates, programs = 4, 2 << 4
		m.Run(t, 3, Mixed(m.Hostile()), func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, programs, shmem.Device))
			scripts, want := make([][]kernelStep, programs), make([]uint64, programs)
			for p := range scripts {
				for i := range updates {
					s := kernelStep{op: kernelSignal, pe: 1, word: kerneltest.Address(words, p), value: 1 << i}
					if p>>i&1 == 0 {
						want[p] = 0
					} else {
						s.how = kernelAdd
					}
					if i == 0 && p>>updates == 1 && p&3 == 1 { // a set does not overtake an atomic either
						s.op = kernelAtomicAdd
					}
					scripts[p], want[p] = append(scripts[p], s), want[p]+s.value
				}
			}
			if pe.Rank() == 0 {
				m.play(pe, m.threads(), scripts...).verify()
			}
			Check(pe.Barrier(t.Context()))
			if pe.Rank() == 1 {
				ExpectEqual("the words", Contents(words), want)
			}
		})
	})
}

func TestKernelStoresAgainOnceAnAddIsComplete(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 3, Mixed(m.Hostile()), func(pe *shmem.PE) {
			word := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
			if pe.Rank() == 0 {
				set := kernelStep{op: kernelSignal, pe: 1, word: kerneltest.Address(word, 0), value: 1}
				add := set
				add.how = kernelAdd
				for _, program := range [][]kernelStep{{add, set}, {set, set, set}} { // no kernel calls a fence or a quiet
					m.play(pe, m.threads(), program).verify()
					Check(pe.Quiet(t.Context()))
					proxied := pe.Stats().Peers[1].Atomics
					Expect(proxied == 2, "the proxy has had %d signals, want the add and the set behind it", proxied)
				}
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}
