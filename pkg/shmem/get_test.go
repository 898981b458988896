package shmem

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/gpu"
)

func TestGetFromAnyPEIntoAnyMemory(t *testing.T) {
	const pes, gap = 3, 5
	sizes := []int{0, 1, 3, 8, 9, 4095, 16 << 10, 16<<10 + 1, scaled(600<<10) + 3}
	share := 0
	for _, n := range sizes {
		share += n + gap
	}
	var data [pes][]byte
	for rank := range data {
		data[rank] = noise(uint64(rank), share+8)
	}
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, pes, cfg, func(pe *PE) {
			ctx := t.Context()
			for _, memory := range memories {
				src := must(Alloc[byte](ctx, pe, share+8, memory))
				check(src.CopyIn(0, data[pe.Rank()]))
				heaps := [2]*Array[byte]{must(Alloc[byte](ctx, pe, pes*share, Host)), must(Alloc[byte](ctx, pe, pes*share, Device))}
				slice, want := make([]byte, pes*share), make([]byte, pes*share)
				for other := range pes {
					at := 0
					for i, n := range sizes {
						to, from := other*share+at, at+(i+other)%8
						if (i+other+pe.Rank())%2 == 0 {
							check(src.Get(ctx, slice[to:][:n], other, from))
							expectEqual("a blocking get", slice[to:][:n], data[other][from:][:n])
							check(src.GetIntoNBI(heaps[Host], to, other, from, n))
							check(src.GetInto(ctx, heaps[Device], to, other, from, n))
						} else {
							check(src.GetNBI(slice[to:][:n], other, from))
							check(src.Get(ctx, heaps[Host].Local()[to:][:n], other, from))
							check(src.GetIntoNBI(heaps[Device], to, other, from, n))
						}
						copy(want[to:], data[other][from:][:n])
						at += n + gap
					}
				}
				check(pe.Quiet(ctx))
				expectEqual("into a slice", slice, want)
				expectEqual("into the host heap", contents(heaps[Host]), want)
				expectEqual("into the device heap", contents(heaps[Device]), want)
				check(pe.Barrier(ctx))
			}
		})
	})
}

func TestManyProducersEachGetAndQuiet(t *testing.T) {
	const producers, share = 4, 3 << 10
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			var wg sync.WaitGroup
			failures := make([]error, producers)
			for i := range producers {
				a, landing := must(Alloc[uint64](ctx, pe, share, memories[i%2])), must(Alloc[uint64](ctx, pe, share, memories[i/2]))
				wg.Go(func() {
					failures[i] = guarded(func(pe *PE) {
						for round := range uint64(6) {
							want := slices.Repeat([]uint64{round + 1}, []int{1, 100, share}[round%3])
							got := make([]uint64, len(want))
							check(a.Put(other, 0, want))
							check(pe.Fence())
							check(a.GetNBI(got, other, 0))
							check(a.GetIntoNBI(landing, 0, other, 0, len(want)))
							check(pe.Quiet(ctx))
							expectEqual("a slice after quiet", got, want)
							expectEqual("an array after quiet", contents(landing)[:len(want)], want)
						}
					})(pe)
				})
			}
			wg.Wait()
			for _, err := range failures {
				check(err)
			}
			check(pe.Barrier(ctx))
		})
	})
}

func TestShortGetsOverflowEveryWindow(t *testing.T) {
	const n = 80 << 10
	cfg, _ := withStandIn(t, small())
	eachTransport(t, cfg, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			data, other := noise(7, n), 1-pe.Rank()
			for _, memory := range memories {
				a := must(Alloc[byte](t.Context(), pe, n, memory))
				check(a.CopyIn(0, data))
				check(pe.Barrier(t.Context()))
				singles, runs := make([]byte, 9000), make([]byte, 10*n)
				for i := range singles {
					check(a.GetNBI(singles[i:i+1], other, i))
				}
				for at := 0; at < len(runs); at += 10 << 10 {
					check(a.GetNBI(runs[at:][:10<<10], other, at%n))
				}
				check(pe.Barrier(t.Context()))
				expectEqual("single bytes", singles, data[:len(singles)])
				expectEqual("runs", runs, slices.Repeat(data, 10))
			}
		})
	})
}

func TestStridedPutsAndGets(t *testing.T) {
	type triple [3]uint16
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			src := make([]triple, 400)
			for i := range src {
				src[i] = triple{uint16(i), 1, uint16(7 * i)}
			}
			for _, memory := range memories {
				a, want := must(Alloc[triple](ctx, pe, 1000, memory)), make([]triple, 1000)
				for _, c := range []struct{ index, stride, srcStride, n int }{{0, 1, 1, 50}, {51, 3, 2, 200}, {700, 1, 7, 57}, {999, 1 << 62, 5, 1}, {1000, 1, 1, 0}} {
					check(a.PutStrided(other, c.index, c.stride, src, c.srcStride, c.n))
					check(pe.Fence())
					got, back := make([]triple, len(src)), make([]triple, len(src))
					for i := range c.n {
						want[c.index+i*c.stride], back[i*c.srcStride] = src[i*c.srcStride], src[i*c.srcStride]
					}
					check(a.GetStrided(ctx, got, c.srcStride, other, c.index, c.stride, c.n))
					expectEqual("a strided get", got, back)
				}
				expect(must(a.G(ctx, other, 54)) == src[2], "G gave another element")
				check(pe.Barrier(ctx))
				expectEqual("strided puts", contents(a), want)
			}
		})
	})
}

func TestRegisteredMemoryGoesWithoutACopy(t *testing.T) {
	const n = 700 << 10
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			data := noise(3, n)
			buffer := make([]byte, 2*n+5)
			registration := must(Register(pe, buffer))
			for _, memory := range memories {
				a := must(Alloc[byte](ctx, pe, n, memory))
				copy(buffer[3:], data)
				check(a.Put(other, 0, buffer[3:][:n]))
				clear(buffer)
				check(pe.Fence())
				check(a.Get(ctx, buffer[n+4:][:n], other, 0))
				expectEqual("into a registered slice", buffer, slices.Concat(make([]byte, n+4), data, []byte{0}))
			}
			check(registration.Close(ctx))
			check(registration.Close(ctx))
			check(pe.Barrier(ctx))
		})
	})
	t.Run("the fabric reads it late", func(t *testing.T) {
		cfg, network := overReorder(small(), hostile)
		run(t, 2, cfg, func(pe *PE) {
			a, buffer := must(Alloc[byte](t.Context(), pe, n, Host)), make([]byte, n)
			if pe.Rank() == 0 {
				registration := must(Register(pe, buffer))
				network.Hold(1)
				check(a.PutNBI(1, 0, buffer))
				buffer[n-1] = 1
				network.Resume(1)
				check(registration.Close(t.Context()))
			}
			check(pe.Barrier(t.Context()))
			expect(int(a.Local()[n-1]) == pe.Rank(), "the source was copied")
		})
	})
}

func TestRegisteredDeviceMemoryUsesGPUDirect(t *testing.T) {
	const n = 300 << 10
	cfg, standIn := overGPUDirect(t, small(), standin.RDMA{DMABuf: true, Unordered: true})
	run(t, 2, cfg, func(pe *PE) {
		ctx, data := t.Context(), noise(5, n)
		a, address := must(Alloc[byte](ctx, pe, n, Host)), must(pe.memory.Alloc(2<<20))+4096
		copy(a.Local(), data)
		check(pe.Barrier(ctx))
		if pe.Rank() == 0 {
			registration := must(pe.register(nil, ring.Heap{Base: address, Size: n}))
			check(a.b.get(ctx, inDevice(1, address), 0, n))
			expect(standIn.Landed.Load() == n, "the NIC wrote %d bytes", standIn.Landed.Load())
			got := make([]byte, n)
			check(pe.memory.CopyOut(ctx, got, address))
			expectEqual("the buffer", got, data)
			copies := standIn.Copies.Load()
			check(a.b.put(inDevice(1, address+1), 0, n-1, nil))
			expect(standIn.Copies.Load() == copies, "the put was staged")
			check(registration.Close(ctx))
		}
		check(pe.Barrier(ctx))
		expectEqual("the put", a.Local()[:n-1], data[pe.Rank():][:n-1])
	})
}

func TestGPUBuffersAreSourcesAndDestinations(t *testing.T) {
	const n = 200 << 10
	eachTransport(t, withGPU(t, small()), func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			ctx, other, d := t.Context(), (pe.Rank()+1)%pe.Size(), must(pe.GPU())
			buffer := must(gpu.Alloc[int32](d, 2*n))
			defer func() { check(buffer.Free()) }()
			for round, memory := range []Memory{Host, Device, Host, Device} {
				if round == 2 {
					registration := must(RegisterGPU(pe, buffer))
					defer func() { check(registration.Close(ctx)) }()
				}
				a, data, got := must(Alloc[int32](ctx, pe, n, memory)), make([]int32, n), make([]int32, n)
				copy(bytesOf(data), noise(uint64(round), 4*n))
				check(buffer.CopyIn(0, data))
				check(a.PutGPU(other, 0, buffer, 0, 5))
				check(a.PutGPUNBI(other, 5, buffer, 5, n-5))
				check(pe.Fence())
				check(a.GetGPUNBI(buffer, n, other, 0, 3))
				check(a.GetGPU(ctx, buffer, n+3, other, 3, n-3))
				check(pe.Barrier(ctx))
				check(buffer.CopyOut(got, n))
				expectEqual("there and back", got, data)
				expectError(a.PutGPU(other, 0, buffer, 2*n, 1), ErrOutOfRange, -1)
			}
		})
	})
}

// A driver lays short buffers end to end, and their puts share a piece.
func TestGPUBuffersThatAdjoinArePutTogether(t *testing.T) {
	const n, count = 4096, 64
	eachTransport(t, withGPU(t, small()), func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			a, data := must(Alloc[byte](t.Context(), pe, n*count, Device)), noise(1, n*count)
			var buffers [count]*gpu.Buffer[byte]
			for i := range buffers {
				buffers[i] = must(gpu.Alloc[byte](must(pe.GPU()), n))
				defer func() { check(buffers[i].Free()) }()
				check(buffers[i].CopyIn(0, data[i*n:][:n]))
			}
			for i := 0; i < count && pe.Rank() == 0; i++ {
				check(a.PutGPUNBI(1, i*n, buffers[i], 0, n))
			}
			if check(pe.Barrier(t.Context())); pe.Rank() == 1 {
				expectEqual("the array", contents(a), data)
			}
		})
	})
}

func TestGetThatGaveUpLeavesItsSliceAlone(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	cfg, network := overReorder(cfg, hostile)
	run(t, 2, cfg, func(pe *PE) {
		for _, memory := range memories {
			a := must(Alloc[byte](t.Context(), pe, 1<<20, memory))
			check(a.CopyIn(0, noise(1, a.Len())))
			check(pe.Barrier(t.Context()))
			for _, n := range []int{8, a.Len()} {
				if pe.Rank() == 0 {
					network.Hold(1)
					dst := make([]byte, n)
					ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
					expectError(a.Get(ctx, dst, 1, 0), ErrTimeout, 1)
					cancel()
					network.Resume(1)
					check(pe.Quiet(t.Context()))
					expectEqual("the slice", dst, make([]byte, n))
				}
			}
			check(pe.Barrier(t.Context()))
		}
	})
}

func TestGetsAndAtomicsEndWhenTheirPeerIsLost(t *testing.T) {
	calls := map[string]func(ctx context.Context, a *Array[uint64]) error{
		"short":  func(ctx context.Context, a *Array[uint64]) error { return a.Get(ctx, make([]uint64, 2), 1, 0) },
		"long":   func(ctx context.Context, a *Array[uint64]) error { return a.Get(ctx, make([]uint64, a.Len()), 1, 0) },
		"atomic": func(ctx context.Context, a *Array[uint64]) error { _, err := AtomicFetchInc(ctx, a, 1, 0); return err },
	}
	for name, call := range calls {
		for _, memory := range memories {
			t.Run(name+" "+memory.String(), func(t *testing.T) {
				cfg, _ := withStandIn(t, small())
				cfg, network := overReorder(cfg, hostile)
				met, done := kernelMeeting(3), kernelMeeting(3)
				run(t, 3, cfg, func(pe *PE) {
					a := must(Alloc[uint64](t.Context(), pe, 1<<17, memory))
					if met(); pe.Rank() == 0 {
						network.Hold(1)
						time.AfterFunc(5*time.Millisecond, func() {
							network.Fail(1)
							_ = a.P(1, 0, 0) // the fabric says nothing of a request that it has already taken
						})
						expectError(call(t.Context(), a), ErrPeerLost, 1)
						expect(must(AtomicFetchInc(t.Context(), a, 2, 0)) == 0, "the third PE gave a wrong value")
						expectError(pe.Acknowledge(), ErrPeerLost, 1)
						check(pe.Quiet(t.Context()))
					}
					done()
					_ = pe.Close() // the PE that was cut off cannot take its leave
				})
			})
		}
	}
}

func TestBadGetsAndAtomicsChangeNothing(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	run(t, 2, cfg, func(pe *PE) {
		ctx := t.Context()
		for _, memory := range memories {
			a, dst := must(Alloc[int32](ctx, pe, 10, memory)), []int32{7, 7, 7}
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
				"atomic on PE 1: out of range: offset 10": AtomicAdd(a, 1, 10, 1),
				"atomic on PE 5 at offset 0":              second(AtomicSwap(ctx, a, 5, 0, 1)),
				"the array is nil":                        AtomicSet[int32](nil, 1, 0, 1),
				"the buffer is nil":                       a.PutGPU(1, 0, nil, 0, 1),
			} {
				expectError(err, ErrOutOfRange, -1)
				expect(strings.Contains(err.Error(), want), "error %q does not say %q", err, want)
			}
			check(pe.Barrier(ctx))
			expectEqual("the array", contents(a), make([]int32, 10))
			expectEqual("the slice", dst, []int32{7, 7, 7})
		}
		_, err := Register(pe, []*int{nil})
		expectError(err, ErrNotSupported, -1)
		for err = nil; err == nil; {
			_, err = Register(pe, make([]byte, 1))
		}
		expect(strings.Contains(err.Error(), "at most 256"), "error %v", err)
	})
}

// inDevice is a blocking transfer whose local end is device memory outside the heap.
func inDevice(rank int, address uint64) *proxy.Transfer {
	return &proxy.Transfer{Rank: rank, Local: proxy.Place{Area: proxy.AnyDevice, Offset: address}, Blocking: true}
}
