package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/tool/moeref"
	"github.com/warprail/warprail/pkg/moe"
	"github.com/warprail/warprail/pkg/shmem"
)

const benchMoE = "moe"

// The tests of moe: each call as one kernel, or each half as one.
const testWhole, testHalves = "whole", "halves"

// roundsInGraph is how many a launch covers between mapped PEs, so that the host keeps ahead of the GPU.
const roundsInGraph = 8

// Layer is the shape of moe's exchange, in its options and its rows. A zero field takes the default.
type Layer struct {
	Tokens  int    `json:"tokens"`
	Hidden  int    `json:"hidden"`
	Experts int    `json:"experts"`
	TopK    int    `json:"top_k"`
	Format  string `json:"format"` // of the dispatch: fp8 or bf16
	SMs     int    `json:"sms"`
}

// DefaultLayer is that of DeepSeek-V3 when it decodes.
var DefaultLayer = Layer{Tokens: 128, Hidden: 7168, Experts: 256, TopK: 8, Format: "fp8"}

func (p *plan) readLayer(o Options) (err error) {
	l, d := o.Layer, DefaultLayer
	switch {
	case p.name != benchMoE && l != Layer{}:
		return errors.New("--tokens, --hidden, --experts, --top-k, --format and --sms are only for the moe benchmark")
	case p.name != benchMoE:
		return nil
	case o.Sizes != "" || p.memory != shmem.Device || p.initiator == "host":
		return errors.New("moe's kernels work on tokens in device memory: leave out --sizes, --memory and --initiator, and see --tokens and --hidden")
	}
	p.initiator = "kernel"
	p.layer = Layer{cmp.Or(l.Tokens, d.Tokens), cmp.Or(l.Hidden, d.Hidden), cmp.Or(l.Experts, d.Experts), cmp.Or(l.TopK, d.TopK), "", l.SMs}
	p.layer.Format, err = oneOf("format", cmp.Or(l.Format, d.Format), "fp8", "bf16")
	if err == nil {
		_, err = p.layer.config().HeapSize(p.pes)
	}
	return err
}

func (l Layer) config() moe.Config {
	return moe.Config{Experts: l.Experts, TopK: l.TopK, Hidden: l.Hidden, MaxTokens: l.Tokens, FP8: l.Format == "fp8", SMs: l.SMs}
}

// layerRig is one PE's part in moe.
type layerRig struct {
	*collectiveRig
	x            *moe.Exchange
	tokens, sums *shmem.Array[shmem.BFloat16]
	experts      *shmem.Array[int32]
	weights      *shmem.Array[float32]
	delivery     moeref.Delivery
	want         []shmem.BFloat16
	bytes        int // that the average PE must move in a round
}

func runMoE(ctx context.Context, p *plan) error {
	l := p.layer
	return p.onPEs(ctx, 0, func(ctx context.Context, m *member) (err error) {
		r := &layerRig{collectiveRig: &collectiveRig{member: m, ctx: ctx}}
		r.x, err = moe.New(ctx, m.pe, l.config())
		if err != nil {
			return err
		}
		if err := r.load(); err != nil {
			return err
		}
		floor, err := r.floor()
		for i := 0; err == nil && i < len(p.tests); i++ {
			err = r.compare(p.tests[i], floor)
		}
		return cmp.Or(err, r.x.Close(ctx))
	})
}

// filled allocates a device array with these contents, unless *err is set, and sets *err if it fails.
func filled[T any](r *layerRig, with []T, err *error) (a *shmem.Array[T]) {
	if *err == nil {
		a, *err = shmem.Alloc[T](r.ctx, r.pe, len(with), shmem.Device)
	}
	if *err == nil {
		*err = a.CopyIn(0, with)
	}
	return a
}

// load draws the tokens, and runs the experts on them once. The timed rounds reuse those outputs.
func (r *layerRig) load() (err error) {
	c, rank := r.layer.config(), r.pe.Rank()
	l := moeref.Layer{PEs: r.pes, Experts: c.Experts, TopK: c.TopK, Hidden: c.Hidden, MaxTokens: c.MaxTokens, FP8: c.FP8}
	var batches []*moeref.Batch
	for source := range r.pes {
		batches = append(batches, l.NewBatch(uint64(source), c.MaxTokens, l.Uniform))
		r.bytes += l.Bytes(batches[source])
	}
	r.bytes = r.bytes / (8 * r.pes * r.pes) * 8 * r.pes
	r.delivery, r.want = l.Delivery(batches, rank), l.Sums(batches[rank])
	b := batches[rank]
	if r.skew != 0 {
		b = l.NewBatch(r.skew<<32, c.MaxTokens, l.Uniform)
	}
	r.tokens, r.sums = filled(r, b.Tokens, &err), filled(r, r.want, &err)
	r.experts, r.weights = filled(r, b.Experts, &err), filled(r, b.Weights, &err)
	if err != nil {
		return err
	}
	s := r.kernels.stream
	return inSequence(
		func() error { return r.x.Dispatch(s, r.tokens, r.experts, c.MaxTokens) },
		func() error { return r.kernels.launch(s, "experts", grid{r.x.Blocks(), 512}, r.x) },
		func() error { return r.x.Combine(s, r.sums, r.weights, c.MaxTokens) },
		func() error { return r.x.Wait(r.ctx, s) })
}

func (r *layerRig) queue(test string) error {
	x, s, n := r.x, r.kernels.stream, r.layer.Tokens
	if test == testWhole {
		return cmp.Or(x.Dispatch(s, r.tokens, r.experts, n), x.Combine(s, r.sums, r.weights, n))
	}
	return cmp.Or(x.DispatchSend(s, r.tokens, r.experts, n), x.DispatchReceive(s), x.CombineSend(s), x.CombineReceive(s, r.sums, r.weights, n))
}

func (r *layerRig) poison() error {
	d := &r.delivery
	return errors.Join(r.sums.CopyIn(0, slices.Repeat([]shmem.BFloat16{0xdead}, len(r.want))),
		r.x.Tokens.CopyIn(0, slices.Repeat([]byte{0x7f}, len(d.Tokens))), r.x.Scales.CopyIn(0, make([]float32, len(d.Scales))))
}

func (r *layerRig) check() error {
	x := r.x
	err := errors.Join(r.delivery.Compare(x.Tokens, x.Scales, x.Sources, x.Counts, x.Offsets), moeref.Compare("sums", r.sums, r.want))
	if err != nil {
		return fmt.Errorf("%w: %w", errCorrupt, err)
	}
	return x.Wait(r.ctx, r.kernels.stream)
}

// replays measures what queue puts on the stream, from a graph. An operation is one call of queue.
func (r *layerRig) replays(queue, prepare, check func() error) (_ sample, err error) {
	s, rounds := r.kernels.stream, 1
	if r.mapped() {
		rounds = roundsInGraph
	}
	graph, err := s.Capture(func() error { return inSequence(slices.Repeat([]func() error{queue}, rounds)...) })
	if err != nil {
		return sample{}, err
	}
	defer release(&err, graph.Close)
	return r.measure(func(count int) (time.Duration, error) {
		launches := (count + rounds - 1) / rounds
		elapsed, err := r.onAll(phases{prepare, func() (_ time.Duration, err error) {
			start := time.Now()
			for i := 0; err == nil && i < launches; i++ {
				err = graph.Launch(s)
			}
			err = cmp.Or(err, s.Synchronize(r.ctx))
			return time.Since(start), cmp.Or(err, r.x.Wait(r.ctx, s))
		}, check})
		return elapsed * time.Duration(count) / time.Duration(launches*rounds), err
	}, counts{8 * rounds, maxCalls})
}

func (r *layerRig) compare(test string, floor namedSample) error {
	r.begin(test, r.bytes)
	ours, err := r.replays(func() error { return r.queue(test) }, r.poison, r.check)
	if err != nil {
		return err
	}
	u, shape := microseconds, r.layer
	if !r.mapped() {
		u = gigabytes(r.bytes)
	}
	row := r.row.with(u, ours, floor.name, floor.sample)
	shape.SMs = r.x.Blocks()
	row.Test, row.Bytes, row.Grid, row.Layer = test, r.bytes, grid{shape.SMs, 512}.String(), &shape
	return r.report(row)
}
