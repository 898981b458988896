package shmem_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// arithmetic is how a test draws and reduces elements of one type. Its operands make every order of
// accumulation exact, so there is one right result.
type arithmetic[T comparable] struct {
	ops    []shmem.Op
	draw   func(r *rand.Rand, op shmem.Op) T
	reduce func(operands []T, op shmem.Op) T
}

// halves has operands whose sums and products, of up to 7, are exact in float32 but not in 16 bits.
func halves[T interface {
	comparable
	Float32() float32
}](round func(float32) T) arithmetic[T] {
	return arithmetic[T]{
		ops: numberOps,
		draw: func(r *rand.Rand, op shmem.Op) T {
			if op == shmem.Product {
				return round(float32(2*r.IntN(10)-9) / 2)
			}
			return round(float32((2*r.IntN(256) - 255) << r.IntN(8)))
		},
		reduce: func(operands []T, op shmem.Op) T {
			result := operands[0].Float32()
			for _, operand := range operands[1:] {
				switch x := operand.Float32(); op {
				case shmem.Product:
					result *= x
				case shmem.Min:
					result = min(result, x)
				case shmem.Max:
					result = max(result, x)
				default:
					result += x
				}
			}
			if op == shmem.Average {
				result /= float32(len(operands))
			}
			return round(result)
		},
	}
}

// complexes works in complex128. Rounding its quotients once more gives those of float32.
func complexes[T complex64 | complex128]() arithmetic[T] {
	return arithmetic[T]{
		ops:  []shmem.Op{shmem.Sum, shmem.Average},
		draw: func(r *rand.Rand, _ shmem.Op) T { return T(complex(float64(r.IntN(999)), -float64(r.IntN(999)))) },
		reduce: func(operands []T, op shmem.Op) T {
			var sum complex128
			for _, x := range operands {
				sum += complex128(x)
			}
			if n := float64(len(operands)); op == shmem.Average {
				sum = complex(real(sum)/n, imag(sum)/n)
			}
			return T(sum)
		},
	}
}

// try makes each kind of reduction once with drawn lengths, in the heap or in slices. All members draw alike.
func (a arithmetic[T]) try(ctx context.Context, pe *shmem.PE, team *shmem.Team, r *rand.Rand) {
	const mostEach = 2500
	n, me := team.Size(), team.Rank()
	heap := Must(shmem.Alloc[T](ctx, pe, 2*n*mostEach, shmem.Host))
	for kind := range 4 {
		op, root, each := a.ops[r.IntN(len(a.ops))], r.IntN(n), 1+r.IntN([]int{10, 400, mostEach}[r.IntN(3)])
		counts := slices.Repeat([]int{each}, n)
		for i := 0; i < n && kind == 3; i++ {
			counts[i] = r.IntN(each+1) * min(r.IntN(4), 1)
		}
		length, memory := total(counts), heap.Local()
		if r.IntN(2) == 0 {
			memory = make([]T, 2*length)
		}
		src, want, operands := memory[:length], make([]T, length), make([]T, n)
		for i := range length {
			for member := range operands {
				operands[member] = a.draw(r, op)
			}
			src[i], want[i] = operands[me], a.reduce(operands, op)
		}
		dst := memory[length*r.IntN(2):][:length] // in place, or not
		if kind >= 2 {
			dst, want = dst[total(counts[:me]):][:counts[me]], want[total(counts[:me]):][:counts[me]]
		}
		d, s := shmem.Slice(dst), shmem.Slice(src)
		Check(team.Do(ctx, [...]shmem.Collective{
			shmem.Reduce(d, s, op, root), shmem.AllReduce(d, s, op), shmem.ReduceScatter(d, s, op), shmem.ReduceScatterV(d, s, op, counts),
		}[kind]))
		if kind > 0 || me == root {
			ExpectEqual(fmt.Sprintf("reduction %d, the %v of %v elements of %T", kind, op, counts, dst), dst, want)
		}
	}
	Check(heap.Free(ctx))
}

func TestHalvesRoundOnceAndComplexNumbersAdd(t *testing.T) {
	for i, domains := range []string{"a", "aa", "aaaaa", "ab", "abcd", "aab", "abacaba"} {
		t.Run(domains, func(t *testing.T) {
			cfg, _ := OverReorder(Small(), brisk(t))
			if !strings.HasPrefix("abcd", domains) { // some PEs map each other
				cfg = onHosts(cfg, domains)
			}
			seed := testenv.Seed(t)
			RunJob(t, len(domains), cfg, func(pe *shmem.PE) {
				ctx, r := t.Context(), rand.New(rand.NewPCG(seed, uint64(i)))
				narrow := Must(pe.World().SplitStrided(ctx, pe.Size()-1, -1, pe.Size()))
				shrink(narrow, 32<<10)
				for _, team := range []*shmem.Team{pe.World(), narrow} {
					for range max(Scaled(4), 2) {
						halves(shmem.NewFloat16).try(ctx, pe, team, r)
						halves(shmem.NewBFloat16).try(ctx, pe, team, r)
					}
					complexes[complex64]().try(ctx, pe, team, r)
					complexes[complex128]().try(ctx, pe, team, r)
				}
			})
		})
	}
}
