package shmem

import (
	"fmt"
	"strings"
	"testing"
)

func TestArraysAreZeroedAndTheHeapReused(t *testing.T) {
	everywhere(t, func(t *testing.T, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = 3<<20, 3<<20
		run(t, 2, cfg, func(pe *PE) {
			for _, memory := range memories {
				for _, n := range []int{1000, 0, 1 << 20, 3 << 20} {
					a := must(Alloc[byte](t.Context(), pe, n, memory))
					expectEqual("a new array", contents(a), make([]byte, n))
					check(pe.Barrier(t.Context()))
					if n > 0 {
						check(a.Put(1-pe.Rank(), n-1000, noise(1, 1000)))
					}
					check(a.Free(t.Context()))
					check(a.Free(t.Context()))
				}
			}
		})
	})
}

func TestBadArraysAreRefusedOnEveryPE(t *testing.T) {
	cfg, _ := overReorder(small(), hostile)
	run(t, 3, cfg, func(pe *PE) {
		refused := func(err, sentinel error, want string) {
			expectError(err, sentinel, -1)
			expect(strings.Contains(err.Error(), want), "%q does not say %q", err, want)
		}
		_, err := Alloc[byte](t.Context(), pe, 32<<20+1, Host)
		refused(err, ErrOutOfRange, "the host heap is full: 33554433 bytes are needed and 33554432 are free, 33554432 in one piece; raise WARPRAIL_HOST_HEAP_SIZE")
		_, err = Alloc[uint64](t.Context(), pe, 1<<61, Host)
		refused(err, ErrOutOfRange, "512G")
		_, err = Alloc[byte](t.Context(), pe, -1, Host)
		refused(err, ErrOutOfRange, "-1 elements")
		_, err = Alloc[byte](t.Context(), pe, 1, Memory(2))
		refused(err, ErrOutOfRange, "neither Host nor Device")
		_, err = Alloc[byte](t.Context(), pe, 1, Device)
		refused(err, ErrNotSupported, "the GPU setting is none")
		_, err = Alloc[struct{ Name string }](t.Context(), pe, 1, Host)
		refused(err, ErrNotSupported, "field Name: string")
		must(Alloc[byte](t.Context(), pe, 32<<20, Host))
	})
}

func TestDisagreementReachesEveryPE(t *testing.T) {
	for _, n := range []int{2, 3, 5} {
		cfg, _ := overReorder(small(), hostile)
		run(t, n, cfg, func(pe *PE) {
			ctx, odd := t.Context(), pe.Rank() == 1
			shows := func(err error, words ...string) {
				expectError(err, ErrMismatch, -1)
				for _, word := range words {
					expect(strings.Contains(err.Error(), word), "%q does not say %q", err, word)
				}
			}
			_, err := Alloc[int32](ctx, pe, map[bool]int{false: 10, true: 11}[odd], Host)
			shows(err, "10 elements", "11 elements")
			_, err = Alloc[int32](ctx, pe, map[bool]int{false: 10, true: 1 << 30}[odd], Host)
			shows(err, "failed to allocate")

			a, b := must(Alloc[int32](ctx, pe, 1, Host)), must(Alloc[int32](ctx, pe, 1, Host))
			if odd {
				shows(b.Free(ctx), "offset 0", "offset 256")
				shows(pe.Barrier(ctx), "Barrier", "frees")
			} else {
				shows(a.Free(ctx), "offset 0", "offset 256")
				shows(a.Free(ctx), "Barrier", "frees")
			}
			check(a.Put((pe.Rank()+1)%n, 0, []int32{7}))
			check(pe.Barrier(ctx))
			expect(a.Local()[0] == 7, "the heaps have drifted apart")
		})
	}
}

func TestLocalPanicsClearly(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	cfg, _ = overReorder(cfg, hostile)
	run(t, 1, cfg, func(pe *PE) {
		freed := must(Alloc[byte](t.Context(), pe, 1, Host))
		check(freed.Free(t.Context()))
		for want, a := range map[string]*Array[byte]{"device heap": must(Alloc[byte](t.Context(), pe, 1, Device)), "freed": freed} {
			var said string
			func() {
				defer func() { said = fmt.Sprint(recover()) }()
				a.Local()
			}()
			expect(strings.Contains(said, want), "the panic %q does not say %q", said, want)
		}
	})
}
