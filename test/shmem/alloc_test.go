package shmem_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestArraysAreZeroedAndTheHeapReused(t *testing.T) {
	Everywhere(t, func(t *testing.T, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = 3<<20, 3<<20
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			for _, memory := range memories {
				for _, n := range []int{1000, 0, 1 << 20, 3 << 20} {
					a := Must(shmem.Alloc[byte](t.Context(), pe, n, memory))
					ExpectEqual("a new array", Contents(a), make([]byte, n))
					Check(pe.Barrier(t.Context()))
					if n > 0 {
						Check(a.Put(1-pe.Rank(), n-1000, Noise(1, 1000)))
					}
					Check(a.Free(t.Context()))
					Check(a.Free(t.Context()))
				}
			}
		})
	})
}

func TestBadArraysAreRefusedOnEveryPE(t *testing.T) {
	cfg, _ := OverReorder(Small(), Hostile(t))
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		refused := func(err, sentinel error, want string) {
			ExpectError(err, sentinel, -1)
			Expect(strings.Contains(err.Error(), want), "%q does not say %q", err, want)
		}
		_, err := shmem.Alloc[byte](t.Context(), pe, 32<<20+1, shmem.Host)
		refused(err, shmem.ErrOutOfRange, "the host heap is full: 33554433 bytes are needed and 33554432 are free, 33554432 in one piece; raise WARPRAIL_HOST_HEAP_SIZE")
		_, err = shmem.Alloc[uint64](t.Context(), pe, 1<<61, shmem.Host)
		refused(err, shmem.ErrOutOfRange, "512G")
		_, err = shmem.Alloc[byte](t.Context(), pe, -1, shmem.Host)
		refused(err, shmem.ErrOutOfRange, "-1 elements")
		_, err = shmem.Alloc[byte](t.Context(), pe, 1, shmem.Memory(2))
		refused(err, shmem.ErrOutOfRange, "neither Host nor Device")
		_, err = shmem.Alloc[byte](t.Context(), pe, 1, shmem.Device)
		refused(err, shmem.ErrNotSupported, "the GPU setting is none")
		_, err = shmem.Alloc[struct{ Name string }](t.Context(), pe, 1, shmem.Host)
		refused(err, shmem.ErrNotSupported, "field Name: string")
		Must(shmem.Alloc[byte](t.Context(), pe, 32<<20, shmem.Host))
	})
}

func TestDisagreementReachesEveryPE(t *testing.T) {
	for _, n := range []int{2, 3, 5} {
		cfg, _ := OverReorder(Small(), Hostile(t))
		RunJob(t, n, cfg, func(pe *shmem.PE) {
			ctx, odd := t.Context(), pe.Rank() == 1
			shows := func(err error, words ...string) {
				ExpectError(err, shmem.ErrMismatch, -1)
				for _, word := range words {
					Expect(strings.Contains(err.Error(), word), "%q does not say %q", err, word)
				}
			}
			_, err := shmem.Alloc[int32](ctx, pe, map[bool]int{false: 10, true: 11}[odd], shmem.Host)
			shows(err, "10 elements", "11 elements")
			_, err = shmem.Alloc[int32](ctx, pe, map[bool]int{false: 10, true: 1 << 30}[odd], shmem.Host)
			shows(err, "failed to allocate")

			a, b := Must(shmem.Alloc[int32](ctx, pe, 1, shmem.Host)), Must(shmem.Alloc[int32](ctx, pe, 1, shmem.Host))
			if odd {
				shows(b.Free(ctx), "offset 0", "offset 256")
				shows(pe.Barrier(ctx), "Barrier", "frees")
			} else {
				shows(a.Free(ctx), "offset 0", "offset 256")
				shows(a.Free(ctx), "Barrier", "frees")
			}
			Check(a.Put((pe.Rank()+1)%n, 0, []int32{7}))
			Check(pe.Barrier(ctx))
			Expect(a.Local()[0] == 7, "the heaps have drifted apart")
		})
	}
}

func TestLocalPanicsClearly(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	cfg, _ = OverReorder(cfg, Hostile(t))
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		freed := Must(shmem.Alloc[byte](t.Context(), pe, 1, shmem.Host))
		Check(freed.Free(t.Context()))
		for want, a := range map[string]*shmem.Array[byte]{"device heap": Must(shmem.Alloc[byte](t.Context(), pe, 1, shmem.Device)), "freed": freed} {
			var said string
			func() {
				defer func() { said = fmt.Sprint(recover()) }()
				a.Local()
			}()
			Expect(strings.Contains(said, want), "the panic %q does not say %q", said, want)
		}
	})
}
