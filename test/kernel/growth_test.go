package kernel_test

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// The kernel has its context from before the heaps grow.
func TestConcurrentKernelUsesMemoryThatCameWhileItWaited(t *testing.T) {
	const n, length = 9 << 20, 100_000
	grow := func(t *testing.T, m *kernelMachine, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = 0, 0
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 3, shmem.Device))
			// The arrays' places are known beforehand: one follows the words, and the other starts its heap.
			heaps := Core(pe).Heaps()
			starts := [2]uint64{shmem.Host: heaps.Host.Address, shmem.Device: kerneltest.Address(words, 0) + 256}
			program := []kernelStep{kernelWaitFor(kerneltest.Address(words, 2), 1)}
			for i, start := range starts {
				s := kernelStep{
					op: kernelPutSignal, pe: int32(1 - pe.Rank()), seed: int32(1 + pe.Rank()), bytes: length,
					dest: start + 8<<20 - length/2, source: start + n - length, word: kerneltest.Address(words, i), value: 1,
				}
				theirs := s.as(kernelCheck)
				theirs.seed = int32(2 - pe.Rank())
				program = append(program, s.as(kernelFill), s, kernelWaitFor(s.word, 1), theirs)
			}
			script := m.play(pe, m.widest(), append(program, kernelStep{op: kernelQuiet}))
			script.reach(0, 0)
			for memory, a := range AllocPair[byte](t, pe, n) {
				Expect(kerneltest.Address(a, 0) == starts[memory], "an array is at %#x, not %#x", kerneltest.Address(a, 0), starts[memory])
			}
			Check(words.Put(pe.Rank(), 2, []uint64{1}))
			script.verify()
			Check(pe.Barrier(t.Context()))
		})
	}
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("mapped", func(t *testing.T) { grow(t, m, m.Mapped()) })
		t.Run("reorder", func(t *testing.T) { grow(t, m, m.Hostile()) })
	})
}
