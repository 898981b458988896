package shmem_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// playAtomics runs seeded atomics on the middle element of three, beside a model.
func playAtomics[T shmem.Integer](t *testing.T, pe *shmem.PE, memory shmem.Memory) {
	ctx := t.Context()
	a, other := Must(shmem.Alloc[T](ctx, pe, 3, memory)), (pe.Rank()+1)%pe.Size()
	random := rand.New(rand.NewPCG(testenv.Seed(t), uint64(pe.Rank())))
	var model T
	for i := range 42 {
		v := T(random.Uint64())
		old, got := model, model
		switch i % 14 {
		case 0:
			Check(shmem.AtomicSet(a, other, 1, v))
			model = v
		case 1:
			Check(shmem.AtomicAdd(a, other, 1, v))
			model += v
		case 2:
			got, model = Must(shmem.AtomicFetchAdd(ctx, a, other, 1, v)), model+v
		case 3:
			Check(shmem.AtomicAnd(a, other, 1, v))
			model &= v
		case 4:
			got, model = Must(shmem.AtomicFetchOr(ctx, a, other, 1, v)), model|v
		case 5:
			Check(shmem.AtomicXor(a, other, 1, v))
			model ^= v
		case 6:
			got, model = Must(shmem.AtomicFetchAnd(ctx, a, other, 1, v)), model&v
		case 7:
			Check(shmem.AtomicOr(a, other, 1, v))
			model |= v
		case 8:
			got, model = Must(shmem.AtomicFetchXor(ctx, a, other, 1, v)), model^v
		case 9:
			got = Must(shmem.AtomicCompareSwap(ctx, a, other, 1, model+1, v))
		case 10:
			got, model = Must(shmem.AtomicCompareSwap(ctx, a, other, 1, model, v)), v
		case 11:
			got, model = Must(shmem.AtomicSwap(ctx, a, other, 1, ^T(0))), ^T(0)
		case 12:
			got, model = Must(shmem.AtomicFetchInc(ctx, a, other, 1)), 0 // no carry into the neighbour
		case 13:
			Check(shmem.AtomicInc(a, other, 1))
			old, got, model = 1, Must(shmem.AtomicFetch(ctx, a, other, 1)), 1
		}
		Expect(got == old, "step %d on the %v heap fetched %#x, want %#x", i, memory, got, old)
	}
	Check(pe.Barrier(ctx))
	ExpectEqual("the words", Contents(a), []T{0, 1, 0})
}

func TestAtomicsMatchAModel(t *testing.T) {
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			for _, memory := range memories {
				playAtomics[int32](t, pe, memory)
				playAtomics[uint64](t, pe, memory)
				a := Must(shmem.Alloc[float32](t.Context(), pe, 3, memory))
				Check(shmem.AtomicSet(a, 0, pe.Rank(), -1.5))
				Expect(Must(shmem.AtomicSwap(t.Context(), a, 0, pe.Rank(), 2.5)) == -1.5, "a float was not swapped")
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}

func TestAtomicsOfAllPEsOnOneWord(t *testing.T) {
	const pes, fetches, adds = 3, 20, 50
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			for _, memory := range memories {
				word, tickets := Must(shmem.Alloc[uint64](ctx, pe, 1, memory)), Must(shmem.Alloc[int32](ctx, pe, pes*fetches, shmem.Host))
				for range fetches {
					for range adds / 2 {
						Check(shmem.AtomicAdd(word, 0, 0, 1<<32))
						Check(pe.Signal(0, shmem.Signal{Word: word, Value: 1 << 32, Add: true}))
					}
					Check(shmem.AtomicInc(tickets, 0, int(uint32(Must(shmem.AtomicFetchInc(ctx, word, 0, 0))))))
				}
				Check(pe.Barrier(ctx))
				if pe.Rank() == 0 {
					got := Must(pe.SignalFetch(ctx, word, 0))
					Expect(got == pes*fetches*(adds<<32+1), "the word in the %v heap is %#x", memory, got)
					ExpectEqual("tickets", tickets.Local(), slices.Repeat([]int32{1}, pes*fetches))
				}
			}
		})
	})
}

func TestFenceOrdersPutsBeforeAtomics(t *testing.T) {
	const n = 5 << 10
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			for i := range 4 {
				data, flag := Must(shmem.Alloc[int64](ctx, pe, n, memories[i%2])), Must(shmem.Alloc[int32](ctx, pe, 1, memories[i/2]))
				want := slices.Repeat([]int64{int64(i + 1)}, n)
				Check(data.PutNBI(other, 0, want))
				Check(pe.Fence())
				Check(shmem.AtomicAdd(flag, other, 0, -3))
				Expect(Must(shmem.WaitUntil(ctx, flag, 0, shmem.Less, 0)) == -3, "the flag is wrong")
				ExpectEqual("data before its flag", Contents(data), want)
			}
			Check(pe.Barrier(ctx))
		})
	})
}

func TestLocksExcludeAndWrap(t *testing.T) {
	const pes, turns = 3, 4
	cfg, _ := WithStandIn(t, Small())
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			for _, memory := range memories {
				lock, count := Must(shmem.Alloc[uint64](ctx, pe, 1, memory)), Must(shmem.Alloc[int](ctx, pe, 1, 1-memory))
				Check(lock.CopyIn(0, []uint64{LockNearWrap(4)}))
				ExpectError(pe.Unlock(ctx, lock, 1), shmem.ErrOutOfRange, -1)
				Check(pe.Barrier(ctx))
				for turn := range turns {
					if turn%2 == 0 || !Must(pe.TryLock(ctx, lock, 0)) {
						Check(pe.Lock(ctx, lock, 0))
					}
					Check(count.P(2, 0, Must(count.G(ctx, 2, 0))+1))
					Check(pe.Unlock(ctx, lock, 0))
				}
				Check(pe.Barrier(ctx))
				Expect(Must(count.G(ctx, 2, 0)) == pes*turns, "an update was lost")
				ExpectError(pe.Unlock(ctx, lock, 0), shmem.ErrOutOfRange, -1)
			}
			Check(pe.Barrier(ctx))
		})
	})
}

func TestLockPassesOverACallerThatGaveUp(t *testing.T) {
	RunJob(t, 2, Small(), func(pe *shmem.PE) {
		ctx := t.Context()
		lock := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
		if pe.Rank() == 0 {
			Check(pe.Lock(ctx, lock, 0))
		}
		Check(pe.Barrier(ctx))
		if pe.Rank() == 1 {
			Expect(!Must(pe.TryLock(ctx, lock, 0)), "a held lock was taken")
			brief, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
			defer cancel()
			ExpectError(pe.Lock(brief, lock, 0), shmem.ErrTimeout, -1)
		}
		Check(pe.Barrier(ctx))
		if pe.Rank() == 0 {
			Check(pe.Unlock(ctx, lock, 0))
		}
		Check(pe.Lock(ctx, lock, 0))
		Check(pe.Unlock(ctx, lock, 0))
		Check(pe.Barrier(ctx))
	})
}
