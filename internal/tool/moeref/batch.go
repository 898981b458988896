// Package moeref is the CPU's account of an expert exchange, against which tests and the benchmark
// check a GPU's, bit for bit.
package moeref

import (
	_ "embed"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/warprail/warprail/pkg/shmem"
)

// Experts is the source of the kernel experts(Exchange), for any grid.
//
//go:embed experts.cu
var Experts string

func gain(expert int) float32 { return 1 + float32(expert)/64 }

// Layer is the shape of an exchange.
type Layer struct {
	PEs, Experts, TopK, Hidden, MaxTokens int
	FP8                                   bool
}

// Batch is one PE's tokens for a round.
type Batch struct {
	N       int
	Tokens  []shmem.BFloat16
	Experts []int32
	Weights []float32

	values []byte // as they are delivered
	scales []float32
}

// Router fills a token's choices.
type Router func(r *rand.Rand, choices []int32)

// Uniform chooses different experts, all alike.
func (l Layer) Uniform(r *rand.Rand, choices []int32) {
	for k := range choices {
		for choices[k] = -1; k < l.Experts && (choices[k] < 0 || slices.Contains(choices[:k], choices[k])); {
			choices[k] = r.Int32N(int32(l.Experts))
		}
	}
}

// NewBatch draws n tokens, whose runs of 128 values differ widely in size. Some are all zeros.
func (l Layer) NewBatch(seed uint64, n int, route Router) *Batch {
	r := rand.New(rand.NewPCG(seed, 1))
	b := &Batch{N: n, Tokens: make([]shmem.BFloat16, n*l.Hidden), Experts: make([]int32, n*l.TopK), Weights: make([]float32, n*l.TopK)}
	for run := range slices.Chunk(b.Tokens, 128) {
		size := float32(math.Ldexp(float64(min(r.IntN(64), 1)), r.IntN(24)-12))
		for i := range run {
			value := 2*r.Float32() - 1
			run[i] = shmem.NewBFloat16(size * value * value * value)
		}
	}
	for choices := range slices.Chunk(b.Experts, l.TopK) {
		route(r, choices)
	}
	for i, expert := range b.Experts {
		b.Weights[i] = r.Float32()
		if expert == -1 {
			b.Weights[i] = float32(math.NaN())
		}
	}
	b.encode(l.FP8)
	return b
}

// Bytes is what a batch must move: each token once to each of its PEs, and a row of BF16 from each
// of its experts.
func (l Layer) Bytes(b *Batch) (bytes int) {
	for choices := range slices.Chunk(b.Experts, l.TopK) {
		pes, experts := map[int32]bool{}, map[int32]bool{}
		for _, expert := range choices {
			if expert >= 0 {
				pes[expert/int32(l.Experts/l.PEs)], experts[expert] = true, true
			}
		}
		bytes += len(pes)*(len(b.values)+4*len(b.scales))/b.N + len(experts)*2*l.Hidden
	}
	return bytes
}
