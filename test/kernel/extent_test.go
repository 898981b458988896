package kernel_test

import (
	"fmt"
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

const kernelGrowingHeap = 1 << 30

// kernelExtent is how much of a heap has memory now.
func kernelExtent(pe *shmem.PE, heap shmem.Memory) uint64 {
	return Core(pe).Engine().Shared.Extents[heap].Load()
}

func TestKernelCallsPastTheExtentAreRefused(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = kernelGrowingHeap, kernelGrowingHeap
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			arrays := AllocPair[byte](t, pe, 4096)
			if pe.Rank() == 1 {
				return
			}
			for _, a := range arrays {
				base, extent := kerneltest.Address(a, 0), kernelExtent(pe, a.Memory())
				end := base + extent
				Expect(extent < kernelGrowingHeap, "the %v heap has all its memory already", a.Memory())
				m.play(pe, m.threads(), []kernelStep{{op: kernelP, pe: 1, word: end - 8}, {op: kernelQuiet}}).verify("the last word")
				for _, s := range []kernelStep{
					{op: kernelP, word: end},
					{op: kernelG, word: end},
					{op: kernelAtomicAdd, word: end, value: 1},
					{op: kernelSignal, word: end, value: 1},
					{op: kernelWait, word: end},
					{op: kernelPut, dest: end - 299, source: base, bytes: 300},
					{op: kernelPut, dest: base, source: end - 299, bytes: 300},
					{op: kernelPut, dest: base, source: end + 4096, bytes: 8},
					{op: kernelGet, dest: end - 299, source: base, bytes: 300},
					{op: kernelGet, dest: base, source: end, bytes: 300},
				} {
					s.pe, s.want = 1, uint64(ring.OutOfRange)
					if s.givesValue() {
						s.want = s.onFailure()
					}
					m.play(pe, m.threads(), []kernelStep{s, kernelStatusIs(ring.OutOfRange)}).verify("past the extent")
					err := pe.Acknowledge()
					ExpectError(err, shmem.ErrOutOfRange, -1)
					ExpectText(err, fmt.Sprintf("of a %v heap of %d bytes", a.Memory(), extent))
				}
			}
		})
	})
}

func TestKernelReachesMemoryThatWasAddedWhileItRan(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = kernelGrowingHeap, kernelGrowingHeap
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			first := AllocPair[uint64](t, pe, 4)
			for i, a := range first {
				// The next array starts at the old extent or before it, so it has this word.
				heap, extent := a.Memory(), kernelExtent(pe, a.Memory())
				word := kerneltest.Address(a, 0) + extent + 4096
				var script *kernelScript
				if pe.Rank() == 0 {
					script = m.play(pe, m.threads(), []kernelStep{
						{op: kernelP, pe: 1, word: kerneltest.Address(a, 3), value: 1}, // so that it has read the old extent
						kernelWaitFor(kerneltest.Address(first[shmem.Host], i), 1),
						{op: kernelP, pe: 1, word: word, value: 7},
						{op: kernelQuiet},
						{op: kernelG, pe: 1, word: word, want: 7},
						kernelWaitFor(word, 9),
					})
					script.reach(0, 1)
				}
				later := Must(shmem.Alloc[uint64](t.Context(), pe, int(extent), heap))
				if pe.Rank() == 0 {
					script.verify(fmt.Sprintf("the %v heap", heap))
					continue
				}
				Check(first[shmem.Host].Put(0, i, []uint64{1}))
				Check(later.Put(0, int(word-kerneltest.Address(later, 0))/8, []uint64{9}))
				Check(pe.Quiet(t.Context()))
			}
		})
	})
}
