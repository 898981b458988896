package shmem

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// playAtomics runs seeded atomics on the middle element of three, beside a model.
func playAtomics[T Integer](ctx context.Context, pe *PE, memory Memory) {
	a, other := must(Alloc[T](ctx, pe, 3, memory)), (pe.Rank()+1)%pe.Size()
	random := rand.New(rand.NewPCG(1, uint64(pe.Rank())))
	var model T
	for i := range 42 {
		v := T(random.Uint64())
		old, got := model, model
		switch i % 14 {
		case 0:
			check(AtomicSet(a, other, 1, v))
			model = v
		case 1:
			check(AtomicAdd(a, other, 1, v))
			model += v
		case 2:
			got, model = must(AtomicFetchAdd(ctx, a, other, 1, v)), model+v
		case 3:
			check(AtomicAnd(a, other, 1, v))
			model &= v
		case 4:
			got, model = must(AtomicFetchOr(ctx, a, other, 1, v)), model|v
		case 5:
			check(AtomicXor(a, other, 1, v))
			model ^= v
		case 6:
			got, model = must(AtomicFetchAnd(ctx, a, other, 1, v)), model&v
		case 7:
			check(AtomicOr(a, other, 1, v))
			model |= v
		case 8:
			got, model = must(AtomicFetchXor(ctx, a, other, 1, v)), model^v
		case 9:
			got = must(AtomicCompareSwap(ctx, a, other, 1, model+1, v))
		case 10:
			got, model = must(AtomicCompareSwap(ctx, a, other, 1, model, v)), v
		case 11:
			got, model = must(AtomicSwap(ctx, a, other, 1, ^T(0))), ^T(0)
		case 12:
			got, model = must(AtomicFetchInc(ctx, a, other, 1)), 0 // no carry into the neighbour
		case 13:
			check(AtomicInc(a, other, 1))
			old, got, model = 1, must(AtomicFetch(ctx, a, other, 1)), 1
		}
		expect(got == old, "step %d on the %v heap fetched %#x, want %#x", i, memory, got, old)
	}
	check(pe.Barrier(ctx))
	expectEqual("the words", contents(a), []T{0, 1, 0})
}

func TestAtomicsMatchAModel(t *testing.T) {
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			for _, memory := range memories {
				playAtomics[int32](t.Context(), pe, memory)
				playAtomics[uint64](t.Context(), pe, memory)
				a := must(Alloc[float32](t.Context(), pe, 3, memory))
				check(AtomicSet(a, 0, pe.Rank(), -1.5))
				expect(must(AtomicSwap(t.Context(), a, 0, pe.Rank(), 2.5)) == -1.5, "a float was not swapped")
			}
			check(pe.Barrier(t.Context()))
		})
	})
}

func TestAtomicsOfAllPEsOnOneWord(t *testing.T) {
	const pes, fetches, adds = 3, 20, 50
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, pes, cfg, func(pe *PE) {
			ctx := t.Context()
			for _, memory := range memories {
				word, tickets := must(Alloc[uint64](ctx, pe, 1, memory)), must(Alloc[int32](ctx, pe, pes*fetches, Host))
				for range fetches {
					for range adds / 2 {
						check(AtomicAdd(word, 0, 0, 1<<32))
						check(pe.Signal(0, Signal{Word: word, Value: 1 << 32, Add: true}))
					}
					check(AtomicInc(tickets, 0, int(uint32(must(AtomicFetchInc(ctx, word, 0, 0))))))
				}
				if check(pe.Barrier(ctx)); pe.Rank() == 0 {
					got := must(pe.SignalFetch(ctx, word, 0))
					expect(got == pes*fetches*(adds<<32+1), "the word in the %v heap is %#x", memory, got)
					expectEqual("tickets", tickets.Local(), slices.Repeat([]int32{1}, pes*fetches))
				}
			}
		})
	})
}

func TestFenceOrdersPutsBeforeAtomics(t *testing.T) {
	const n = 5 << 10
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 3, cfg, func(pe *PE) {
			ctx, other := t.Context(), (pe.Rank()+1)%pe.Size()
			for i := range 4 {
				data, flag := must(Alloc[int64](ctx, pe, n, memories[i%2])), must(Alloc[int32](ctx, pe, 1, memories[i/2]))
				want := slices.Repeat([]int64{int64(i + 1)}, n)
				check(data.PutNBI(other, 0, want))
				check(pe.Fence())
				check(AtomicAdd(flag, other, 0, -3))
				expect(must(WaitUntil(ctx, flag, 0, Less, 0)) == -3, "the flag is wrong")
				expectEqual("data before its flag", contents(data), want)
			}
			check(pe.Barrier(ctx))
		})
	})
}

func TestLocksExcludeAndWrap(t *testing.T) {
	const pes, turns = 3, 4
	cfg, _ := withStandIn(t, small())
	eachTransport(t, cfg, func(t *testing.T, cfg Config) {
		run(t, pes, cfg, func(pe *PE) {
			ctx := t.Context()
			for _, memory := range memories {
				lock, count := must(Alloc[uint64](ctx, pe, 1, memory)), must(Alloc[int](ctx, pe, 1, 1-memory))
				check(lock.CopyIn(0, []uint64{(ticketMask - 3) * (oneTicket + 1)}))
				expectError(pe.Unlock(ctx, lock, 1), ErrOutOfRange, -1)
				check(pe.Barrier(ctx))
				for turn := range turns {
					if turn%2 == 0 || !must(pe.TryLock(ctx, lock, 0)) {
						check(pe.Lock(ctx, lock, 0))
					}
					check(count.P(2, 0, must(count.G(ctx, 2, 0))+1))
					check(pe.Unlock(ctx, lock, 0))
				}
				check(pe.Barrier(ctx))
				expect(must(count.G(ctx, 2, 0)) == pes*turns, "an update was lost")
				expectError(pe.Unlock(ctx, lock, 0), ErrOutOfRange, -1)
			}
			check(pe.Barrier(ctx))
		})
	})
}

func TestLockPassesOverACallerThatGaveUp(t *testing.T) {
	run(t, 2, small(), func(pe *PE) {
		ctx := t.Context()
		lock := must(Alloc[uint64](ctx, pe, 1, Host))
		if pe.Rank() == 0 {
			check(pe.Lock(ctx, lock, 0))
		}
		if check(pe.Barrier(ctx)); pe.Rank() == 1 {
			expect(!must(pe.TryLock(ctx, lock, 0)), "a held lock was taken")
			brief, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
			defer cancel()
			expectError(pe.Lock(brief, lock, 0), ErrTimeout, -1)
		}
		if check(pe.Barrier(ctx)); pe.Rank() == 0 {
			check(pe.Unlock(ctx, lock, 0))
		}
		check(pe.Lock(ctx, lock, 0))
		check(pe.Unlock(ctx, lock, 0))
		check(pe.Barrier(ctx))
	})
}
