package kernel_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/warprail/warprail/internal/mem/half"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
)

// The calls of abi.h.
const (
	kernelBarrier = iota
	kernelSync
	kernelBroadcast
	kernelFCollect
	kernelCollect
	kernelAllToAll
	kernelAllToAllV
	kernelReduce
	kernelReduceRoot
	kernelReduceScatter
)

// kernelCollective is a Step of collectives.cu. In a plan, its pointers are offsets.
type kernelCollective struct {
	call, arithmetic, dest, source, count uint64
	root                                  int64
	destCounts, sourceCounts, status      uint64
}

// kernelArithmetic is one of the reductions of collectives.cu, on the bits of elements.
type kernelArithmetic struct {
	size   int
	draw   func(r *rand.Rand) uint64
	reduce func(operands []uint64) uint64
}

// kernelFloats combines in float32, in the order of the ranks, and rounds to the type once.
func kernelFloats[T uint16 | uint32](size int, from func(float32) T, to func(T) float32, op func(a, b float32) float32) kernelArithmetic {
	return kernelArithmetic{
		size,
		func(r *rand.Rand) uint64 { return uint64(from(float32(math.Ldexp(r.NormFloat64(), r.IntN(32)-20)))) },
		func(operands []uint64) uint64 {
			result := to(T(operands[0]))
			for _, bits := range operands[1:] {
				result = op(result, to(T(bits)))
			}
			return uint64(from(result))
		},
	}
}

func kernelFold(op func(a, b uint64) uint64) func([]uint64) uint64 {
	return func(operands []uint64) uint64 {
		result := operands[0]
		for _, next := range operands[1:] {
			result = op(result, next)
		}
		return result
	}
}

var kernelArithmetics = []kernelArithmetic{
	kernelFloats(4, math.Float32bits, math.Float32frombits, func(a, b float32) float32 { return a + b }),
	kernelFloats(2, half.ToFloat16, half.FromFloat16, func(a, b float32) float32 { return a + b }),
	kernelFloats(2, half.ToBFloat16, half.FromBFloat16, func(a, b float32) float32 { return a * b }),
	{
		8,
		func(r *rand.Rand) uint64 {
			return math.Float64bits([]float64{0, math.Copysign(0, -1), math.NaN(), math.Inf(1), r.NormFloat64(), r.Float64()}[min(r.IntN(9), 5)])
		},
		kernelFold(func(a, b uint64) uint64 {
			if least := min(math.Float64frombits(a), math.Float64frombits(b)); !math.IsNaN(least) {
				return math.Float64bits(least)
			}
			return math.Float64bits(math.NaN())
		}),
	},
	{1, (*rand.Rand).Uint64, kernelFold(func(a, b uint64) uint64 { return uint64(max(int8(a), int8(b))) })},
	{8, (*rand.Rand).Uint64, kernelFold(func(a, b uint64) uint64 { return a ^ b })},
}

// kernelPlan is a list of collectives, each in a part of one array, and what a serial program makes of
// that array. Its slices are by rank.
type kernelPlan struct {
	steps         [][]kernelCollective
	before, after [][]byte
	starts        []int
	random        *rand.Rand
}

func newKernelPlan(n int) *kernelPlan {
	return &kernelPlan{steps: make([][]kernelCollective, n), before: make([][]byte, n), after: make([][]byte, n), random: rand.New(rand.NewPCG(1, uint64(n)))}
}

// all adds every collective with blocks of about those lengths, in place and not.
func (p *kernelPlan) all(lengths ...int) *kernelPlan {
	for i, length := range lengths {
		for call := range uint64(kernelReduceScatter + 1) {
			p.add(call, 0, length, false).add(call, 0, length, true)
		}
		for arithmetic := 1; arithmetic < len(kernelArithmetics); arithmetic++ {
			p.add(kernelReduce, arithmetic, length, (i+arithmetic)%2 == 0)
		}
	}
	return p
}

// grow adds n random bytes at a multiple of align, after a guard, and returns their offset.
func (p *kernelPlan) grow(n, align int) int {
	at := (len(p.before[0])+15)&^15 + 16 + align*p.random.IntN(2)
	for rank := range p.before {
		fresh := make([]byte, at+n+8-len(p.before[rank]))
		_, _ = rand.NewChaCha8([32]byte{byte(rank), byte(at), byte(at >> 8), byte(at >> 16)}).Read(fresh)
		p.before[rank], p.after[rank] = append(p.before[rank], fresh...), append(p.after[rank], fresh...)
	}
	return at
}

func kernelPutBits(to []byte, size int, bits uint64) {
	for i := range size {
		to[i] = byte(bits >> (8 * i))
	}
}

func (p *kernelPlan) set(rank, at, size int, bits uint64) {
	kernelPutBits(p.before[rank][at:], size, bits)
	kernelPutBits(p.after[rank][at:], size, bits)
}

func (p *kernelPlan) add(call uint64, arithmetic, length int, inPlace bool) *kernelPlan {
	n, size := len(p.steps), 1
	if call >= kernelReduce {
		size = kernelArithmetics[arithmetic].size
	}
	length = (length + size - 1) / size * size
	p.starts = append(p.starts, len(p.before[0]))
	root, dest := p.random.IntN(n), p.grow(n*length, size)
	source := dest
	if !inPlace {
		source = p.grow(n*length, size)
	}
	counts := make([][]int, n) // from, to
	for i := range n {
		counts[i] = slices.Repeat([]int{length}, n)
		for j := 0; j < n && (call == kernelCollect || call == kernelAllToAllV); j++ {
			counts[i][j] = length * p.random.IntN(4) / 3
			if inPlace && j < i {
				counts[i][j] = counts[j][i]
			}
		}
	}
	table := p.grow(16*n, 8)
	steps := make([]kernelCollective, n)
	for rank, next := 0, 0; rank < n; rank++ {
		s := kernelCollective{call, uint64(arithmetic), uint64(dest), uint64(source), uint64(counts[rank][0] / size), int64(root), uint64(table), uint64(table + 8*n), 0}
		if inPlace && (call == kernelFCollect || call == kernelCollect) {
			s.source += uint64(next)
		} else if inPlace && call == kernelReduceScatter && rank != 1 {
			s.dest += uint64(next)
		}
		for other := range n {
			p.set(rank, table+8*other, 8, uint64(counts[other][rank]))
			p.set(rank, table+8*(n+other), 8, uint64(counts[rank][other]))
		}
		steps[rank], p.steps[rank], next = s, append(p.steps[rank], s), next+counts[rank][0]
	}
	if call >= kernelReduce {
		p.reduce(steps, kernelArithmetics[arithmetic])
	} else if call >= kernelBroadcast {
		p.move(steps, counts)
	}
	return p
}

func (p *kernelPlan) move(steps []kernelCollective, counts [][]int) {
	for to, s := range steps {
		next := p.after[to][s.dest:]
		for from := range steps {
			source, n := p.before[from][steps[from].source:], counts[from][0]
			if s.call >= kernelAllToAll {
				for _, earlier := range counts[from][:to] {
					source = source[earlier:]
				}
				n = counts[from][to]
			}
			if s.call != kernelBroadcast || from == int(s.root) {
				next = next[copy(next, source[:n]):]
			}
		}
	}
}

func (p *kernelPlan) reduce(steps []kernelCollective, a kernelArithmetic) {
	first, operands := steps[0], make([]uint64, len(steps))
	length := int(first.count) * a.size
	result := make([]byte, length)
	if first.call == kernelReduceScatter {
		result = make([]byte, len(steps)*length)
	}
	for at := 0; at < len(result); at += a.size {
		for rank := range steps {
			operands[rank] = a.draw(p.random)
			p.set(rank, int(first.source)+at, a.size, operands[rank])
		}
		kernelPutBits(result[at:], a.size, a.reduce(operands))
	}
	for rank, s := range steps {
		switch {
		case s.call == kernelReduceScatter:
			copy(p.after[rank][s.dest:], result[rank*length:][:length])
		case s.call == kernelReduce || rank == int(s.root):
			copy(p.after[rank][s.dest:], result)
		}
	}
}

func (p *kernelPlan) verify(rank int, got []byte) {
	want := p.after[rank]
	if bytes.Equal(got[:len(want)], want) {
		return
	}
	at := 0
	for got[at] == want[at] {
		at++
	}
	step, _ := slices.BinarySearch(p.starts, at+1)
	Check(fmt.Errorf("member %d of %d, step %+v: byte %d is %#x, want %#x", rank, len(p.steps), p.steps[rank][step-1], at, got[at], want[at]))
}
