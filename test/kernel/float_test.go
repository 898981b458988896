package kernel_test

import (
	_ "embed"
	"sync"
	"testing"

	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

var (
	//go:embed testdata/floats.cu
	floatsSource string

	floatsOnHost = sync.OnceValues(func() (*hostkernel.Module, error) { return hostkernel.Compile(floatsSource) })
)

// addFromGo adds step twice to each of PE 0's elements but the last.
func addFromGo[T shmem.Addable](t *testing.T, a *shmem.Array[T], step T) {
	for i := range a.Len() - 1 {
		Check(shmem.AtomicAdd(a, 0, i, step))
		Must(shmem.AtomicFetchAdd(t.Context(), a, 0, i, step))
	}
}

func checkFloatAdds(t *testing.T, m *kernelMachine, cfg Config) {
	const pes = 3
	shape, threads := gpu.Shape{Grid: 3, Block: 40}, m.Pick(3, 120)
	m.Run(t, pes, cfg, func(pe *shmem.PE) {
		allHalves, allFloats, allDoubles := AllocPair[shmem.Float16](t, pe, 4), AllocPair[float32](t, pe, 4), AllocPair[float64](t, pe, 4)
		for heap, halves := range allHalves {
			floats, doubles := allFloats[heap], allDoubles[heap]
			wrong, at := kerneltest.Pinned[uint32](m.Machine, threads)
			wait := m.Start("add_floats", shape, pe.Context(), halves, floats, doubles, int32(0), at)
			addFromGo(t, halves, shmem.NewFloat16(0.5))
			addFromGo(t, floats, 0.5)
			addFromGo(t, doubles, 0.5)
			wait()
			Check(pe.Barrier(t.Context()))
			ExpectEqual("wrong old values", wrong, make([]uint32, threads))
			if sum := float32(pes * (threads + 1)); pe.Rank() == 0 {
				half := shmem.NewFloat16(sum)
				ExpectEqual("halves", Contents(halves), []shmem.Float16{half, half, half, 0})
				ExpectEqual("floats", Contents(floats), []float32{sum, sum, sum, 0})
				ExpectEqual("doubles", Contents(doubles), []float64{float64(sum), float64(sum), float64(sum), 0})
			}
		}
	})
}

// In pairs, PE 0 owns the words, PE 1 maps them and PE 2 reaches them over the network.
func TestConcurrentKernelsAndGoAddFloats(t *testing.T) {
	everywhere := func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { checkFloatAdds(t, m, m.Hostile()) })
		t.Run("ipc", func(t *testing.T) { checkFloatAdds(t, m, m.Mapped()) })
		t.Run("pairs", func(t *testing.T) { checkFloatAdds(t, m, Mixed(m.Hostile())) })
	}
	t.Run("standin", func(t *testing.T) { everywhere(t, kernelOnStandInWith(t, floatsOnHost)) })
	t.Run("gpu", func(t *testing.T) {
		m := kernelOnBareGPU(t)
		module, err := Must(gpu.Open(0)).Compile(floatsSource)
		testenv.Need(t, "nvrtc", err)
		m.Find = func(name string, _ any) (*gpu.Kernel, error) { return module.Kernel(name) }
		everywhere(t, m)
	})
}
