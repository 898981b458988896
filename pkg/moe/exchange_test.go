package moe

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/tool/moeref"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

var small = moeref.Layer{PEs: 4, Experts: 16, TopK: 4, Hidden: 256, MaxTokens: 20, FP8: true}

// skewed sends most choices to the first experts, repeats some, and masks some.
func skewed(l moeref.Layer) moeref.Router {
	return func(r *rand.Rand, choices []int32) {
		for k := range choices {
			choices[k] = int32(math.Pow(r.Float64(), 6) * float64(l.Experts))
			if r.IntN(5) == 0 {
				choices[k] = -1
			}
		}
	}
}

// only sends every token to those experts.
func only(experts ...int32) moeref.Router {
	return func(_ *rand.Rand, choices []int32) {
		for k := copy(choices, experts); k < len(choices); k++ {
			choices[k] = -1
		}
	}
}

func TestExchangeRoutes(t *testing.T) {
	for _, l := range []moeref.Layer{small, {PEs: 4, Experts: 16, TopK: 4, Hidden: 72, MaxTokens: 20}} {
		rounds := [][]*moeref.Batch{
			batches(l, 1, full(l), l.Uniform),
			batches(l, 2, full(l), skewed(l)),
			batches(l, 3, func(rank int) int { return rank * 6 }, l.Uniform), // PE 0 has none
			batches(l, 4, full(l), only(5)),
			batches(l, 5, full(l), only(12, 13, 14, 15)), // the most that one PE can get
			batches(l, 6, full(l), only()),
			batches(l, 7, func(int) int { return 0 }, l.Uniform),
			batches(l, 8, full(l), l.Uniform),
		}
		onTransports(t, l, 3, func(m *member) {
			for i, all := range rounds {
				m.round(all, (i+m.pe.Rank())%2 == 0)
			}
		})
	}
}

func TestExchangeOfALargeModel(t *testing.T) {
	needGPU(t)
	if mocked != "" {
		t.Skip("it is too large for threads")
	}
	l := moeref.Layer{PEs: 8, Experts: 256, TopK: 8, Hidden: 7168, MaxTokens: 128, FP8: true}
	uniform, crowded := batches(l, 1, full(l), l.Uniform), batches(l, 2, full(l), only(0, 1, 2, 3, 4, 5, 6, 7))
	onTransports(t, l, 0, func(m *member) {
		m.round(uniform, false)
		m.round(crowded, true)
	})
}

func TestExchangeOfAnyShape(t *testing.T) {
	needGPU(t)
	cases := 0
	rapid.Check(t, func(t *rapid.T) {
		cases++
		if cases > 12 && cases <= 100 { // each is a job; later ones are shrinking a failure
			return
		}
		l := moeref.Layer{PEs: rapid.IntRange(1, 3).Draw(t, "PEs"), TopK: rapid.IntRange(1, maxTopK).Draw(t, "top-k"), FP8: rapid.Bool().Draw(t, "FP8")}
		l.Experts = l.PEs * rapid.SampledFrom([]int{1, 3, 40, maxExperts / l.PEs}).Draw(t, "local experts")
		l.MaxTokens = rapid.SampledFrom([]int{1, 33, 129, 300}).Draw(t, "tokens")
		l.Hidden = 128
		if l.MaxTokens < 100 {
			l.Hidden = rapid.SampledFrom([]int{384, 4224}).Draw(t, "hidden")
		}
		seed := rapid.Uint64Range(0, 1000).Draw(t, "seed")
		uniform, uneven := batches(l, seed, full(l), l.Uniform), batches(l, seed, func(rank int) int { return l.MaxTokens / (rank + 1) }, skewed(l))
		cfg := jobConfig(rapid.SampledFrom([]string{"ipc", "fabric:tcp"}).Draw(t, "transport"))
		if err := run(cfg, l, rapid.IntRange(1, 2).Draw(t, "SMs"), func(m *member) { m.round(uneven, true); m.round(uniform, false) }); err != nil {
			t.Fatal(err)
		}
	})
}

// The fast PEs queue all their rounds at once, each with memory of its own.
func TestExchangeBackToBackWithASlowPE(t *testing.T) {
	var rounds [12][]*moeref.Batch
	for i := range rounds {
		rounds[i] = batches(small, uint64(i), func(rank int) int { return (7*i + 3*rank) % 21 }, small.Uniform)
	}
	onTransports(t, small, 2, func(m *member) {
		var sets [len(rounds)]member
		for i := range sets {
			s := &sets[i]
			*s = *m
			s.tokens, s.sums = must(gpu.Alloc[shmem.BFloat16](m.dev, m.tokens.Len())), must(gpu.Alloc[shmem.BFloat16](m.dev, m.sums.Len()))
			s.experts, s.weights = must(gpu.Alloc[int32](m.dev, m.experts.Len())), must(gpu.Alloc[float32](m.dev, m.weights.Len()))
			s.load(rounds[i])
		}
		for i, s := range sets {
			n := rounds[i][m.pe.Rank()].N
			for half, queue := range []func() error{
				func() error { return m.DispatchSend(m.stream, s.tokens, s.experts, n) },
				func() error { return m.DispatchReceive(m.stream) },
				func() error { m.compute(); return m.CombineSend(m.stream) },
				func() error { return m.CombineReceive(m.stream, s.sums, s.weights, n) },
			} {
				if m.pe.Rank() == 2 && half == i%4 {
					time.Sleep(15 * time.Millisecond)
				}
				check(queue())
			}
		}
		check(m.Wait(ctx, m.stream))
		for i, s := range sets {
			check(moeref.Compare(fmt.Sprint("sums of round ", i), s.sums, small.Sums(rounds[i][m.pe.Rank()])))
			check(errors.Join(s.tokens.Free(), s.sums.Free(), s.experts.Free(), s.weights.Free()))
		}
	})
}

func TestExchangeInAGraph(t *testing.T) {
	needGPU(t)
	if mocked != "" {
		t.Skip("threads cannot be captured")
	}
	onTransports(t, small, 4, func(m *member) {
		graph := must(m.stream.Capture(func() error { return guarded(func() { m.queueRound(small.MaxTokens, m.pe.Rank() == 1) }) }))
		for seed := range uint64(20) {
			all := batches(small, seed, full(small), skewed(small))
			m.load(all)
			for range 1 + seed%3 {
				check(graph.Launch(m.stream))
			}
			check(m.Wait(ctx, m.stream))
			m.verify(all)
		}
		check(graph.Close())
	})
}

func TestExchangeRefusesBadCalls(t *testing.T) {
	good, bad := batches(small, 1, full(small), small.Uniform), batches(small, 2, full(small), small.Uniform)
	bad[1].Experts[9], bad[2].Experts[0], bad[2].Experts[1] = 16, -2, -2
	none := append([]*moeref.Batch{small.NewBatch(0, 0, nil)}, good[1:]...)
	onTransports(t, small, 2, func(m *member) {
		rank := m.pe.Rank()
		expect(m.Dispatch(m.stream, m.tokens, m.experts, 21), shmem.ErrOutOfRange, "21 tokens, and MaxTokens is 20")
		expect(m.Dispatch(m.stream, (*gpu.Buffer[shmem.BFloat16])(nil), m.experts, 1), shmem.ErrOutOfRange, "there are 0")
		expect(m.Dispatch(m.stream, m.tokens, m.Counts, 2), shmem.ErrOutOfRange, "need 8 elements of int32, and there are 4")
		check(m.CombineSend(m.stream))
		expect(m.Wait(ctx, m.stream), shmem.ErrOutOfRange, "a combine's send was called where a dispatch's send was due")

		m.queueRound(m.load(bad).N, false)
		if err, text := m.Wait(ctx, m.stream), map[int]string{1: "token 2 has chosen expert 16", 2: "token 0 has chosen expert -2"}[rank]; text != "" {
			expect(err, shmem.ErrOutOfRange, text)
		} else {
			check(err)
		}
		m.verify(bad)

		// A kernel of the caller's has too many tokens on PE 0, and a grid that is larger than it need be.
		statuses, n := must(gpu.Alloc[int32](m.dev, 4)), int32(m.load(none).N)
		own := func(half int32, rows, choices gpu.Arg, n int32) {
			check(m.launch("own", m.stream, 3, m.Exchange, half, rows, choices, n, statuses))
		}
		own(0, m.tokens, m.experts, map[bool]int32{true: 1 << 30, false: n}[rank == 0])
		own(1, m.tokens, m.experts, n)
		m.compute()
		own(2, m.sums, m.weights, n)
		own(3, m.sums, m.weights, n)
		if err := m.Wait(ctx, m.stream); rank == 0 {
			expect(err, shmem.ErrOutOfRange, "1073741824 tokens were dispatched")
			check(moeref.Compare("statuses", statuses, []int32{1, 0, 0, 0}))
		} else {
			check(errors.Join(err, moeref.Compare("statuses", statuses, make([]int32, 4))))
		}
		m.verify(none)
		check(m.launch("own", m.stream, 1, m.Exchange, int32(0), m.tokens, m.experts, n, statuses))
		expect(m.Wait(ctx, m.stream), shmem.ErrOutOfRange, "a grid of 1 blocks")
		check(statuses.Free())
		m.round(good, true)
	})
}

func TestExchangeNeedsOneConfig(t *testing.T) {
	needGPU(t)
	err := shmem.Run(ctx, 2, jobConfig("ipc"), func(pe *shmem.PE) error {
		return guarded(func() {
			cfg := configOf(small, 1)
			refused := func(change func(*Config), kind error, text string) {
				changed := cfg
				change(&changed)
				_, err := New(ctx, pe, changed)
				expect(err, kind, text)
			}
			refused(func(c *Config) { c.Hidden += 128 * pe.Rank() }, shmem.ErrMismatch, "Hidden:384")
			refused(func(c *Config) { c.Experts = 15 }, shmem.ErrOutOfRange, "a multiple of 2")
			refused(func(c *Config) { c.Hidden = 264 }, shmem.ErrOutOfRange, "a multiple of 128")
			refused(func(c *Config) { c.SMs = 100000 }, shmem.ErrOutOfRange, "lower SMs")
			refused(func(c *Config) { c.Hidden, c.MaxTokens = 8192, 400 }, shmem.ErrOutOfRange, "heap is full")
			x := must(New(ctx, pe, cfg))
			check(errors.Join(x.Close(ctx), x.Close(ctx)))
			expect(x.DispatchReceive(nil), shmem.ErrClosed, "exchange")
			must(shmem.Alloc[byte](ctx, pe, 64<<20, shmem.Device)) // nothing is left of any
		})
	})
	if err != nil {
		t.Fatal(err)
	}
}
