package kernel_test

import (
	_ "embed"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

var (
	//go:embed testdata/pages.cu
	pagesSource string

	pagesOnHost = sync.OnceValues(func() (*hostkernel.Module, error) { return hostkernel.Compile(pagesSource) })
	pagesOnGPU  = sync.OnceValues(func() (*gpu.Module, error) {
		d, err := gpu.Open(0)
		if err != nil {
			return nil, err
		}
		return d.Compile(pagesSource)
	})
)

// pagesEach is kernelNearAndFar for pages.cu.
func pagesEach(t *testing.T, test func(t *testing.T, m *kernelMachine, cfg Config)) {
	both := func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { test(t, m, m.Hostile()) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.Mapped()) })
	}
	t.Run("standin", func(t *testing.T) { both(t, kernelOnStandInWith(t, pagesOnHost)) })
	t.Run("gpu", func(t *testing.T) {
		m := kernelOnBareGPU(t)
		module, err := pagesOnGPU()
		testenv.Need(t, "nvrtc", err)
		m.Find = func(name string, _ any) (*gpu.Kernel, error) { return module.Kernel(name) }
		both(t, m)
	})
}

// sendPages runs a case from that source, and returns each block's status.
func sendPages(r PagesRig, m *kernelMachine, shape gpu.Shape, c PagesCase, source uint64) []uint64 {
	lists, at := kerneltest.Pinned[int32](m.Machine, 2*len(c.To))
	for i := range c.To {
		lists[i], lists[len(c.To)+i] = int32(c.To[i]), int32(c.From[i])
	}
	status, statusAt := kerneltest.Pinned[uint64](m.Machine, shape.Grid)
	var spoiled int32
	if c.Blocking {
		spoiled = 1
	}
	m.Start("send_pages", shape, r.PE.Context(), r.Data[c.Dest], source, uint64(c.Len), at, at+4*uint64(len(c.To)), uint64(len(c.To)),
		r.Words[c.Word], int32(1), spoiled, statusAt)()
	return status
}

func TestKernelPagesArriveBeforeTheirSignal(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		shapes := []gpu.Shape{{Grid: 1, Block: 1}, {Grid: 3, Block: 32}, {Grid: 2, Block: 7}, {Grid: 5, Block: 100}, {Grid: 2, Block: 1024}}
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			r := NewPagesRig(t, pe)
			noise, noiseAt := kerneltest.Pinned[byte](m.Machine, PagesSpan)
			copy(noise, PagesNoise)
			outside := m.Global(PagesSpan)
			for round := range m.Pick(2, len(shapes)) {
				for i, c := range PagesCases(uint64(100 + round)) {
					shape := shapes[(i+round)%len(shapes)]
					r.Try(c, uint64(shape.Grid), func() {
						source := kerneltest.Address(r.Data[c.Source], 0)
						if i >= 8 && c.Len <= 1000 {
							source = outside
							m.Start("copy_bytes", gpu.Shape{Grid: 1, Block: 1024}, outside, noiseAt, uint64(150*c.Len))()
						}
						ExpectEqual(c.String(), sendPages(r, m, shape, c, source), make([]uint64, shape.Grid))
					})
				}
			}
		})
	})
}

func TestKernelPagesFromTheStack(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			for _, a := range AllocPair[uint64](t, pe, 5) {
				m.Start("swap_pages", kerneltest.OneThread, pe.Context(), a, int32(1-pe.Rank()))()
				Check(pe.Barrier(t.Context()))
				ExpectEqual(a.Memory().String(), Contents(a), []uint64{3, 4, 1, 2, 0})
			}
		})
	})
}

func TestKernelBadPagesChangeNothing(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			r := NewPagesRig(t, pe)
			for i, pages := range []shmem.Pages{
				{Len: 4096, To: []int{0, 1, -1}, From: []int{0, 1, 2}},
				{Len: 4096, To: []int{0, 1, 2}, From: []int{0, 1, -1}},
				{Len: 4096, To: []int{0, 1, 4096}, From: []int{0, 1, 2}},
				{Len: 4096, To: []int{0, 1, 2}, From: []int{0, 1, math.MaxInt32}},
				{Len: 1 << 62, To: []int{0, 4}, From: []int{0, 4}},
			} {
				c := PagesCase{Source: shmem.Device, Dest: shmem.Device}
				r.Try(c, 0, func() {
					c.Pages = pages
					status := sendPages(r, m, gpu.Shape{Grid: 1, Block: []int{1, 32, 64}[i%3]}, c, kerneltest.Address(r.Data[shmem.Device], 0))
					ExpectEqual(c.String(), status, []uint64{uint64(ring.OutOfRange)})
					ExpectError(pe.Quiet(t.Context()), shmem.ErrOutOfRange, -1)
					ExpectError(pe.Acknowledge(), shmem.ErrOutOfRange, -1)
				})
				if pe.Rank() == 1 {
					ExpectEqual("data", Contents(r.Data[shmem.Device]), PagesBackground)
					ExpectEqual("signal", Contents(r.Words[shmem.Host]), []uint64{0})
				}
			}
		})
	})
}

func TestConcurrentKernelFillsEverySMWhilePagesMove(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		shape := gpu.Shape{Grid: 2, Block: 1024}
		if m.Device != nil {
			shape.Grid = 4 * m.Device.Info().SMs // at least twice what fits
		}
		m.Run(t, 2, cfg, func(pe *shmem.PE) {
			r, random := NewPagesRig(t, pe), rand.New(rand.NewPCG(testenv.Seed(t), 2))
			for _, length := range []int{64, 4 << 10, 64 << 10} {
				count := min(PagesSpan/length, 150)
				c := PagesCase{Pages: shmem.Pages{Len: length, To: random.Perm(count), From: random.Perm(count)}, Source: shmem.Device, Dest: shmem.Device}
				r.Try(c, 1, func() {
					Check(r.Words[shmem.Device].CopyIn(0, []uint64{0}))
					running, at := kerneltest.Pinned[uint64](m.Machine, 1)
					wait := m.Start("await_pages", shape, pe.Context(), r.Words[shmem.Device], at)
					kerneltest.AwaitWord(&running[0])
					time.Sleep(5 * time.Millisecond)
					Check(r.Data[shmem.Device].PutPagesNBI(1, r.Data[shmem.Device], c.Pages, shmem.Signal{Word: r.Words[shmem.Host], Value: 1}))
					Check(pe.Quiet(t.Context()))
					Check(r.Words[shmem.Device].Put(0, 0, []uint64{1}))
					wait()
				})
			}
		})
	})
}
