package shmem

import (
	_ "embed"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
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
		t.Run("reorder", func(t *testing.T) { test(t, m, m.hostile()) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.mapped()) })
	}
	t.Run("standin", func(t *testing.T) { both(t, kernelOnStandInWith(t, pagesOnHost)) })
	t.Run("gpu", func(t *testing.T) {
		m := kernelOnBareGPU(t)
		module, err := pagesOnGPU()
		testenv.Need(t, "nvrtc", err)
		m.find = func(name string, _ any) (*gpu.Kernel, error) { return module.Kernel(name) }
		both(t, m)
	})
}

// sendPages runs a case from that source, and returns each block's status.
func (r pagesRig) sendPages(m *kernelMachine, shape gpu.Shape, c pagesCase, source uint64) []uint64 {
	lists, at := kernelPinned[int32](m, 2*len(c.To))
	for i := range c.To {
		lists[i], lists[len(c.To)+i] = int32(c.To[i]), int32(c.From[i])
	}
	status, statusAt := kernelPinned[uint64](m, shape.Grid)
	var spoiled int32
	if c.blocking {
		spoiled = 1
	}
	m.start("send_pages", shape, r.pe.Context(), r.data[c.dest], source, uint64(c.Len), at, at+4*uint64(len(c.To)), uint64(len(c.To)),
		r.words[c.word], int32(1), spoiled, statusAt)()
	return status
}

func TestKernelPagesArriveBeforeTheirSignal(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		shapes := []gpu.Shape{{Grid: 1, Block: 1}, {Grid: 3, Block: 32}, {Grid: 2, Block: 7}, {Grid: 5, Block: 100}, {Grid: 2, Block: 1024}}
		m.run(t, 2, cfg, func(pe *PE) {
			r := newPagesRig(t, pe)
			noise, noiseAt := kernelPinned[byte](m, pagesSpan)
			copy(noise, pagesNoise)
			outside := m.global(pagesSpan)
			for round := range m.pick(2, len(shapes)) {
				for i, c := range pagesCases(uint64(100 + round)) {
					shape := shapes[(i+round)%len(shapes)]
					r.try(c, uint64(shape.Grid), func() {
						source := kernelAddress(r.data[c.source], 0)
						if i >= 8 && c.Len <= 1000 {
							source = outside
							m.start("copy_bytes", gpu.Shape{Grid: 1, Block: 1024}, outside, noiseAt, uint64(150*c.Len))()
						}
						expectEqual(c.String(), r.sendPages(m, shape, c, source), make([]uint64, shape.Grid))
					})
				}
			}
		})
	})
}

func TestKernelPagesFromTheStack(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.run(t, 2, cfg, func(pe *PE) {
			for _, a := range kernelPair[uint64](t, pe, 5) {
				m.start("swap_pages", kernelAlone, pe.Context(), a, int32(1-pe.Rank()))()
				check(pe.Barrier(t.Context()))
				expectEqual(a.Memory().String(), contents(a), []uint64{3, 4, 1, 2, 0})
			}
		})
	})
}

func TestKernelBadPagesChangeNothing(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.run(t, 2, cfg, func(pe *PE) {
			r := newPagesRig(t, pe)
			for i, pages := range []Pages{
				{4096, []int{0, 1, -1}, []int{0, 1, 2}}, {4096, []int{0, 1, 2}, []int{0, 1, -1}},
				{4096, []int{0, 1, 4096}, []int{0, 1, 2}}, {4096, []int{0, 1, 2}, []int{0, 1, math.MaxInt32}},
				{1 << 62, []int{0, 4}, []int{0, 4}},
			} {
				c := pagesCase{source: Device, dest: Device}
				r.try(c, 0, func() {
					c.Pages = pages
					status := r.sendPages(m, gpu.Shape{Grid: 1, Block: []int{1, 32, 64}[i%3]}, c, kernelAddress(r.data[Device], 0))
					expectEqual(c.String(), status, []uint64{uint64(ring.OutOfRange)})
					expectError(pe.Quiet(t.Context()), ErrOutOfRange, -1)
					expectError(pe.Acknowledge(), ErrOutOfRange, -1)
				})
				if pe.Rank() == 1 {
					expectEqual("data", contents(r.data[Device]), pagesBackground)
					expectEqual("signal", contents(r.words[Host]), []uint64{0})
				}
			}
		})
	})
}

func TestConcurrentKernelFillsEverySMWhilePagesMove(t *testing.T) {
	pagesEach(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		shape := gpu.Shape{Grid: 2, Block: 1024}
		if m.device != nil {
			shape.Grid = 4 * m.device.Info().SMs // at least twice what fits
		}
		m.run(t, 2, cfg, func(pe *PE) {
			r, random := newPagesRig(t, pe), rand.New(rand.NewPCG(1, 2))
			for _, length := range []int{64, 4 << 10, 64 << 10} {
				count := min(pagesSpan/length, 150)
				c := pagesCase{Pages: Pages{length, random.Perm(count), random.Perm(count)}, source: Device, dest: Device}
				r.try(c, 1, func() {
					check(r.words[Device].CopyIn(0, []uint64{0}))
					running, at := kernelPinned[uint64](m, 1)
					wait := m.start("await_pages", shape, pe.Context(), r.words[Device], at)
					kernelUntil(&running[0])
					time.Sleep(5 * time.Millisecond)
					check(r.data[Device].PutPagesNBI(1, r.data[Device], c.Pages, Signal{Word: r.words[Host], Value: 1}))
					check(pe.Quiet(t.Context()))
					check(r.words[Device].Put(0, 0, []uint64{1}))
					wait()
				})
			}
		})
	})
}
