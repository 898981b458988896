package shmem_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestGetFromAnyPEIntoAnyMemory(t *testing.T) {
	const pes, gap = 3, 5
	sizes := []int{0, 1, 3, 8, 9, 4095, 16 << 10, 16<<10 + 1, Scaled(600<<10) + 3}
	share := 0
	for _, n := range sizes {
		share += n + gap
	}
	var data [pes][]byte
	for rank := range data {
		data[rank] = Noise(uint64(rank), share+8)
	}
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			for _, memory := range memories {
				src := Must(shmem.Alloc[byte](ctx, pe, share+8, memory))
				Check(src.CopyIn(0, data[pe.Rank()]))
				heaps := [2]*shmem.Array[byte]{Must(shmem.Alloc[byte](ctx, pe, pes*share, shmem.Host)), Must(shmem.Alloc[byte](ctx, pe, pes*share, shmem.Device))}
				slice, want := make([]byte, pes*share), make([]byte, pes*share)
				for other := range pes {
					at := 0
					for i, n := range sizes {
						to, from := other*share+at, at+(i+other)%8
						if (i+other+pe.Rank())%2 == 0 {
							Check(src.Get(ctx, slice[to:][:n], other, from))
							ExpectEqual("a blocking get", slice[to:][:n], data[other][from:][:n])
							Check(src.GetIntoNBI(heaps[shmem.Host], to, other, from, n))
							Check(src.GetInto(ctx, heaps[shmem.Device], to, other, from, n))
						} else {
							Check(src.GetNBI(slice[to:][:n], other, from))
							Check(src.Get(ctx, heaps[shmem.Host].Local()[to:][:n], other, from))
							Check(src.GetIntoNBI(heaps[shmem.Device], to, other, from, n))
						}
						copy(want[to:], data[other][from:][:n])
						at += n + gap
					}
				}
				Check(pe.Quiet(ctx))
				ExpectEqual("into a slice", slice, want)
				ExpectEqual("into the host heap", Contents(heaps[shmem.Host]), want)
				ExpectEqual("into the device heap", Contents(heaps[shmem.Device]), want)
				Check(pe.Barrier(ctx))
			}
		})
	})
}

func TestManyProducersEachGetAndQuiet(t *testing.T) {
	const producers, share = 4, 3 << 10
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			var wg sync.WaitGroup
			failures := make([]error, producers)
			for i := range producers {
				a, target := Must(shmem.Alloc[uint64](ctx, pe, share, memories[i%2])), Must(shmem.Alloc[uint64](ctx, pe, share, memories[i/2]))
				wg.Go(func() {
					failures[i] = Guarded(func(pe *shmem.PE) {
						for round := range uint64(6) {
							want := slices.Repeat([]uint64{round + 1}, []int{1, 100, share}[round%3])
							got := make([]uint64, len(want))
							Check(a.Put(other, 0, want))
							Check(pe.Fence())
							Check(a.GetNBI(got, other, 0))
							Check(a.GetIntoNBI(target, 0, other, 0, len(want)))
							Check(pe.Quiet(ctx))
							ExpectEqual("a slice after quiet", got, want)
							ExpectEqual("an array after quiet", Contents(target)[:len(want)], want)
						}
					})(pe)
				})
			}
			wg.Wait()
			for _, err := range failures {
				Check(err)
			}
			Check(pe.Barrier(ctx))
		})
	})
}

func TestShortGetsOverflowEveryWindow(t *testing.T) {
	const n = 80 << 10
	cfg, _ := WithStandIn(t, Small())
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			data, other := Noise(7, n), 1-pe.Rank()
			for _, memory := range memories {
				a := Must(shmem.Alloc[byte](t.Context(), pe, n, memory))
				Check(a.CopyIn(0, data))
				Check(pe.Barrier(t.Context()))
				singles, runs := make([]byte, 9000), make([]byte, 10*n)
				for i := range singles {
					Check(a.GetNBI(singles[i:i+1], other, i))
				}
				for at := 0; at < len(runs); at += 10 << 10 {
					Check(a.GetNBI(runs[at:][:10<<10], other, at%n))
				}
				Check(pe.Barrier(t.Context()))
				ExpectEqual("single bytes", singles, data[:len(singles)])
				ExpectEqual("runs", runs, slices.Repeat(data, 10))
			}
		})
	})
}

func TestStridedPutsAndGets(t *testing.T) {
	type triple [3]uint16
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			src := make([]triple, 400)
			for i := range src {
				src[i] = triple{uint16(i), 1, uint16(7 * i)}
			}
			for _, memory := range memories {
				a, want := Must(shmem.Alloc[triple](ctx, pe, 1000, memory)), make([]triple, 1000)
				for _, c := range []struct{ index, stride, srcStride, n int }{{0, 1, 1, 50}, {51, 3, 2, 200}, {700, 1, 7, 57}, {999, 1 << 62, 5, 1}, {1000, 1, 1, 0}} {
					Check(a.PutStrided(other, c.index, c.stride, src, c.srcStride, c.n))
					Check(pe.Fence())
					got, back := make([]triple, len(src)), make([]triple, len(src))
					for i := range c.n {
						want[c.index+i*c.stride], back[i*c.srcStride] = src[i*c.srcStride], src[i*c.srcStride]
					}
					Check(a.GetStrided(ctx, got, c.srcStride, other, c.index, c.stride, c.n))
					ExpectEqual("a strided get", got, back)
				}
				Expect(Must(a.G(ctx, other, 54)) == src[2], "G gave another element")
				Check(pe.Barrier(ctx))
				ExpectEqual("strided puts", Contents(a), want)
			}
		})
	})
}

func TestRegisteredMemoryGoesWithoutACopy(t *testing.T) {
	const n = 700 << 10
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			data := Noise(3, n)
			buffer := make([]byte, 2*n+5)
			registration := Must(shmem.Register(pe, buffer))
			for _, memory := range memories {
				a := Must(shmem.Alloc[byte](ctx, pe, n, memory))
				copy(buffer[3:], data)
				Check(a.Put(other, 0, buffer[3:][:n]))
				clear(buffer)
				Check(pe.Fence())
				Check(a.Get(ctx, buffer[n+4:][:n], other, 0))
				ExpectEqual("into a registered slice", buffer, slices.Concat(make([]byte, n+4), data, []byte{0}))
			}
			Check(registration.Close(ctx))
			Check(registration.Close(ctx))
			Check(pe.Barrier(ctx))
		})
	})
	t.Run("the fabric reads it late", func(t *testing.T) {
		cfg, network := OverReorder(Small(), Hostile(t))
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			a, buffer := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Host)), make([]byte, n)
			if pe.Rank() == 0 {
				registration := Must(shmem.Register(pe, buffer))
				network.Hold(1)
				Check(a.PutNBI(1, 0, buffer))
				buffer[n-1] = 1
				network.Resume(1)
				Check(registration.Close(t.Context()))
			}
			Check(pe.Barrier(t.Context()))
			Expect(int(a.Local()[n-1]) == pe.Rank(), "the source was copied")
		})
	})
}

func TestRegisteredDeviceMemoryUsesGPUDirect(t *testing.T) {
	const n = 300 << 10
	cfg, standIn := OverGPUDirect(t, Small(), standin.RDMA{DMABuf: true, Unordered: true})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx, data := t.Context(), Noise(5, n)
		a, address := Must(shmem.Alloc[byte](ctx, pe, n, shmem.Host)), Must(Core(pe).Heaps().Memory.Alloc(2<<20))+4096
		copy(a.Local(), data)
		Check(pe.Barrier(ctx))
		if pe.Rank() == 0 {
			buffer := memref.OfDevice(address, n, 1, nil)
			registration := Must(Core(pe).Register(&buffer, 0))
			Check(Core(pe).RMA().Get(ctx, &buffer, 1, Elements(a), 0, true))
			Expect(standIn.Landed.Load() == n, "the NIC wrote %d bytes", standIn.Landed.Load())
			got := make([]byte, n)
			Check(Core(pe).Heaps().Memory.CopyOut(ctx, got, address))
			ExpectEqual("the buffer", got, data)
			copies := standIn.Copies.Load()
			rest := buffer.Sub(1, n-1)
			Check(Core(pe).RMA().Put(1, Elements(a), 0, &rest, nil, true))
			Expect(standIn.Copies.Load() == copies, "the put was staged")
			Check(registration.Close(ctx))
		}
		Check(pe.Barrier(ctx))
		ExpectEqual("the put", a.Local()[:n-1], data[pe.Rank():][:n-1])
	})
}

func TestGPUBuffersAreSourcesAndDestinations(t *testing.T) {
	const n = 200 << 10
	EachTransport(t, WithGPU(t, Small()), func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, other, d := t.Context(), (pe.Rank()+1)%pe.Size(), Must(pe.GPU())
			buffer := Must(gpu.Alloc[int32](d, 2*n))
			defer func() { Check(buffer.Free()) }()
			for round, memory := range []shmem.Memory{shmem.Host, shmem.Device, shmem.Host, shmem.Device} {
				if round == 2 {
					registration := Must(shmem.RegisterGPU(pe, buffer))
					defer func() { Check(registration.Close(ctx)) }()
				}
				a, data, got := Must(shmem.Alloc[int32](ctx, pe, n, memory)), make([]int32, n), make([]int32, n)
				copy(memref.BytesOf(data), Noise(uint64(round), 4*n))
				Check(buffer.CopyIn(0, data))
				Check(a.PutGPU(other, 0, buffer, 0, 5))
				Check(a.PutGPUNBI(other, 5, buffer, 5, n-5))
				Check(pe.Fence())
				Check(a.GetGPUNBI(buffer, n, other, 0, 3))
				Check(a.GetGPU(ctx, buffer, n+3, other, 3, n-3))
				Check(pe.Barrier(ctx))
				Check(buffer.CopyOut(got, n))
				ExpectEqual("there and back", got, data)
				ExpectError(a.PutGPU(other, 0, buffer, 2*n, 1), shmem.ErrOutOfRange, -1)
			}
		})
	})
}

// A driver lays short buffers end to end, and their puts share a fragment.
func TestGPUBuffersThatAdjoinArePutTogether(t *testing.T) {
	const n, count = 4096, 64
	EachTransport(t, WithGPU(t, Small()), func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			a, data := Must(shmem.Alloc[byte](t.Context(), pe, n*count, shmem.Device)), Noise(1, n*count)
			var buffers [count]*gpu.Buffer[byte]
			for i := range buffers {
				buffers[i] = Must(gpu.Alloc[byte](Must(pe.GPU()), n))
				defer func() { Check(buffers[i].Free()) }()
				Check(buffers[i].CopyIn(0, data[i*n:][:n]))
			}
			for i := 0; i < count && pe.Rank() == 0; i++ {
				Check(a.PutGPUNBI(1, i*n, buffers[i], 0, n))
			}
			Check(pe.Barrier(t.Context()))
			if pe.Rank() == 1 {
				ExpectEqual("the array", Contents(a), data)
			}
		})
	})
}

func TestGetThatGaveUpLeavesItsSliceAlone(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	cfg, network := OverReorder(cfg, Hostile(t))
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		for _, memory := range memories {
			a := Must(shmem.Alloc[byte](t.Context(), pe, 1<<20, memory))
			Check(a.CopyIn(0, Noise(1, a.Len())))
			Check(pe.Barrier(t.Context()))
			for _, n := range []int{8, a.Len()} {
				if pe.Rank() == 0 {
					network.Hold(1)
					dst := make([]byte, n)
					ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
					ExpectError(a.Get(ctx, dst, 1, 0), shmem.ErrTimeout, 1)
					cancel()
					network.Resume(1)
					Check(pe.Quiet(t.Context()))
					ExpectEqual("the slice", dst, make([]byte, n))
				}
			}
			Check(pe.Barrier(t.Context()))
		}
	})
}

func TestGetsAndAtomicsEndWhenTheirPeerIsLost(t *testing.T) {
	calls := map[string]func(ctx context.Context, a *shmem.Array[uint64]) error{
		"short": func(ctx context.Context, a *shmem.Array[uint64]) error { return a.Get(ctx, make([]uint64, 2), 1, 0) },
		"long": func(ctx context.Context, a *shmem.Array[uint64]) error {
			return a.Get(ctx, make([]uint64, a.Len()), 1, 0)
		},
		"atomic": func(ctx context.Context, a *shmem.Array[uint64]) error {
			_, err := shmem.AtomicFetchInc(ctx, a, 1, 0)
			return err
		},
	}
	for name, call := range calls {
		for _, memory := range memories {
			t.Run(name+" "+memory.String(), func(t *testing.T) {
				cfg, _ := WithStandIn(t, Small())
				cfg, network := OverReorder(cfg, Hostile(t))
				met, done := NewBarrier(3), NewBarrier(3)
				RunJob(t, 3, cfg, func(pe *shmem.PE) {
					a := Must(shmem.Alloc[uint64](t.Context(), pe, 1<<17, memory))
					met()
					if pe.Rank() == 0 {
						network.Hold(1)
						time.AfterFunc(5*time.Millisecond, func() {
							network.Fail(1)
							_ = a.P(1, 0, 0) // the fabric says nothing of a request that it has already taken
						})
						ExpectError(call(t.Context(), a), shmem.ErrPeerLost, 1)
						Expect(Must(shmem.AtomicFetchInc(t.Context(), a, 2, 0)) == 0, "the third PE gave a wrong value")
						ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
						Check(pe.Quiet(t.Context()))
					}
					done()
					_ = pe.Close() // the PE that was cut off cannot take its leave
				})
			})
		}
	}
}

func TestBadGetsAndAtomicsChangeNothing(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		for _, memory := range memories {
			a, dst := Must(shmem.Alloc[int32](ctx, pe, 10, memory)), []int32{7, 7, 7}
			second := func(_ int32, err error) error { return err }
			for want, err := range map[string]error{
				"PE 1: out of range: offset 8, length 3":  a.Get(ctx, dst, 1, 8),
				"PE 1: out of range: offset -1, length 3": a.GetNBI(dst, 1, -1),
				"PE 2 at offset 0, length 3":              a.Get(ctx, dst, 2, 0),
				"PE -1 at offset 0, length 1":             second(a.G(ctx, -1, 0)),
				"destination: out of range: offset 9":     a.GetInto(ctx, a, 9, 1, 0, 2),
				"not one of":                              a.GetIntoNBI(nil, 0, 1, 0, 2),
				"a stride is 1 or more":                   a.GetStrided(ctx, dst, 0, 1, 0, 1, 2),
				"with stride 5":                           a.PutStrided(1, 0, 5, dst, 1, 3),
				"in a slice of 3":                         a.PutStrided(1, 0, 1, dst, 3, 2),
				"with stride 4611686018427387904":         a.PutStrided(1, 0, 1<<62, dst, 1, 3),
				"atomic on PE 1: out of range: offset 10": shmem.AtomicAdd(a, 1, 10, 1),
				"atomic on PE 5 at offset 0":              second(shmem.AtomicSwap(ctx, a, 5, 0, 1)),
				"the array is nil":                        shmem.AtomicSet[int32](nil, 1, 0, 1),
				"the buffer is nil":                       a.PutGPU(1, 0, nil, 0, 1),
			} {
				ExpectError(err, shmem.ErrOutOfRange, -1)
				Expect(strings.Contains(err.Error(), want), "error %q does not say %q", err, want)
			}
			Check(pe.Barrier(ctx))
			ExpectEqual("the array", Contents(a), make([]int32, 10))
			ExpectEqual("the slice", dst, []int32{7, 7, 7})
		}
		_, err := shmem.Register(pe, []*int{nil})
		ExpectError(err, shmem.ErrNotSupported, -1)
		for err = nil; err == nil; {
			_, err = shmem.Register(pe, make([]byte, 1))
		}
		Expect(strings.Contains(err.Error(), "at most 256"), "error %v", err)
	})
}
