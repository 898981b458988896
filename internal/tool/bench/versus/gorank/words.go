package gorank

import (
	"cmp"
	"context"
	"errors"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
	"github.com/warprail/warprail/pkg/shmem"
)

// This file is the tests on words of operands.h and words.h, in Go.

const wordCount = 1 << 21

// words is the host memory of those tests. It lasts as long as the process.
type words struct {
	pe          *shmem.PE
	array, lock *shmem.Array[uint64]
	local       []uint64 // of array
	misfetched  int      // in this trial
}

func newWords(ctx context.Context, pe *shmem.PE) (*words, error) {
	array, arrayErr := shmem.Alloc[uint64](ctx, pe, wordCount, shmem.Host)
	lock, lockErr := shmem.Alloc[uint64](ctx, pe, 1, shmem.Host)
	if err := errors.Join(arrayErr, lockErr); err != nil {
		return nil, err
	}
	return &words{pe: pe, array: array, lock: lock, local: array.Local()}, nil
}

// wordOf returns the word that the i-th call names.
func wordOf(seed uint32, i uint64, adjacent bool) int {
	if adjacent {
		return int(i % wordCount)
	}
	x := (uint32(i) + seed) * 0x9e3779b1 % wordCount
	x ^= x >> 10
	return int(x * 0x85ebca6b % wordCount)
}

// step is what a rank's word holds at first, and what a call that changes the word adds to it.
func step(seed, rank uint32, word int) uint64 {
	return (uint64(2*seed+rank)<<32|uint64(word))*0x9e3779b97f4a7c15 | 1
}

func (w *words) load(r recipe) {
	w.misfetched = 0
	for i := range w.local {
		w.local[i] = step(r.Seed, r.Rank, i)
	}
}

// countWrong relies on a trial having fewer calls than there are words.
func (w *words) countWrong(c sweep.Case, r recipe) int {
	wrong, adjacent, changed := w.misfetched, c.Test == sweep.AdjacentP, r.Rank == targetRank && c.Test != sweep.G
	for i := range uint64(wordCount) {
		word := wordOf(r.Seed, i, adjacent)
		wanted := step(r.Seed, r.Rank, word)
		if changed && i < r.Calls {
			wanted *= 2
		}
		if w.local[word] != wanted {
			wrong++
		}
	}
	return wrong
}

// run makes the origin's calls.
func (w *words) run(ctx context.Context, c sweep.Case, r recipe) error {
	call, adjacent := w.callOf(ctx, c.Test), c.Test == sweep.AdjacentP
	for i := range r.Calls {
		word := wordOf(r.Seed, i, adjacent)
		if err := call(word, step(r.Seed, targetRank, word)); err != nil {
			return err
		}
	}
	return nil
}

// callOf returns a function that makes one call of a test, on a word that holds old.
func (w *words) callOf(ctx context.Context, test string) func(word int, old uint64) error {
	a := w.array
	switch test {
	case sweep.Add:
		return func(word int, old uint64) error { return shmem.AtomicAdd(a, targetRank, word, old) }
	case sweep.FetchAdd:
		return func(word int, old uint64) error {
			fetched, err := shmem.AtomicFetchAdd(ctx, a, targetRank, word, old)
			w.compare(fetched, old)
			return err
		}
	case sweep.CompareSwap:
		return func(word int, old uint64) error {
			fetched, err := shmem.AtomicCompareSwap(ctx, a, targetRank, word, old, 2*old)
			w.compare(fetched, old)
			return err
		}
	case sweep.G:
		return func(word int, old uint64) error {
			fetched, err := a.G(ctx, targetRank, word)
			w.compare(fetched, old)
			return err
		}
	case sweep.Quiet:
		return func(word int, old uint64) error { return cmp.Or(a.P(targetRank, word, 2*old), w.pe.Quiet(ctx)) }
	case sweep.Lock:
		return func(word int, old uint64) error {
			return cmp.Or(w.pe.Lock(ctx, w.lock, 0), a.P(targetRank, word, 2*old), w.pe.Unlock(ctx, w.lock, 0))
		}
	}
	return func(word int, old uint64) error { return a.P(targetRank, word, 2*old) }
}

func (w *words) compare(fetched, wanted uint64) {
	if fetched != wanted {
		w.misfetched++
	}
}
