package shmem_test

// This file compares the kernels' arithmetic with the CPU's.

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"unsafe"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

var numberOps = []shmem.Op{shmem.Sum, shmem.Product, shmem.Min, shmem.Max, shmem.Average}

// integers has operands that use every bit, and no reference but the CPU's reduction.
func integers[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64]() arithmetic[T] {
	return arithmetic[T]{
		ops:  append([]shmem.Op{shmem.And, shmem.Or, shmem.Xor}, numberOps...),
		draw: func(r *rand.Rand, _ shmem.Op) T { return T(r.Uint64()) },
	}
}

// reals has operands whose sums and products, of up to 7, are exact in float32.
func reals[T float32 | float64]() arithmetic[T] {
	return arithmetic[T]{ops: numberOps, draw: func(r *rand.Rand, _ shmem.Op) T { return T(2*r.IntN(10)-9) / 2 }}
}

// tryOnDevice makes each reduction in device memory, with an eager length and with a long one. All members draw alike.
func (a arithmetic[T]) tryOnDevice(t *testing.T, pe *shmem.PE, r *rand.Rand) {
	ctx, world, operands := t.Context(), pe.World(), make([]T, pe.Size())
	long := 17_000 / int(unsafe.Sizeof(operands[0]))
	array := Must(shmem.Alloc[T](ctx, pe, long, shmem.Device))
	for _, op := range a.ops {
		for _, n := range []int{1 + r.IntN(100), long - 1 - r.IntN(16)} {
			mine, want, at := make([]T, n), make([]T, n), r.IntN(2)
			for i := range mine {
				for member := range operands {
					operands[member] = a.draw(r, op)
				}
				mine[i] = operands[pe.Rank()]
				if a.reduce != nil {
					want[i] = a.reduce(operands, op)
				}
			}
			if a.reduce == nil {
				Check(world.Do(ctx, shmem.AllReduce(shmem.Slice(want), shmem.Slice(mine), op)))
			}
			Check(array.CopyIn(at, mine))
			Check(world.Do(ctx, shmem.AllReduce(array.Span(at, n), array.Span(at, n), op)))
			Check(array.CopyOut(mine, at))
			ExpectEqual(fmt.Sprintf("the %v of %T", op, mine), mine, want)
		}
	}
}

func TestKernelsReduceEveryTypeAsTheCPUDoes(t *testing.T) {
	onEachGPU(t, []string{"aaa", "abc", "abaab"}, func(t *testing.T, cfg Config, pes int) {
		seed := testenv.Seed(t)
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			r := rand.New(rand.NewPCG(seed, 0))
			float16, bfloat16 := halves(shmem.NewFloat16), halves(shmem.NewBFloat16)
			for _, try := range []func(*testing.T, *shmem.PE, *rand.Rand){
				integers[int8]().tryOnDevice, integers[int16]().tryOnDevice, integers[int32]().tryOnDevice, integers[int64]().tryOnDevice,
				integers[uint8]().tryOnDevice, integers[uint16]().tryOnDevice, integers[uint32]().tryOnDevice, integers[uint64]().tryOnDevice,
				reals[float32]().tryOnDevice, reals[float64]().tryOnDevice, float16.tryOnDevice, bfloat16.tryOnDevice,
				complexes[complex64]().tryOnDevice, complexes[complex128]().tryOnDevice,
			} {
				try(t, pe, r)
			}
		})
	})
}
