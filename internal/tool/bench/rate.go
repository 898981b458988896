package bench

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/pkg/shmem"
)

// rateRig times a stream of calls that each change one word, and return nothing.
type rateRig struct {
	*member
	data shared[uint64]
	adds bool // atomic adds, in place of puts
}

func runRate(ctx context.Context, p *plan) error {
	return p.onPEs(ctx, 8*rateWords, func(ctx context.Context, m *member) error {
		data, err := share[uint64](ctx, m, rateWords)
		if err != nil {
			return err
		}
		return rateRig{member: m, data: data}.compare(ctx)
	})
}

func (f rateRig) compare(ctx context.Context) (err error) {
	var theirs namedSample
	if !f.mapped() {
		if theirs.sample, err = f.measure(f.rawTrial(ctx, &theirs.name, func(count int) (rawfabric.Timing, error) {
			return f.raw.WriteRate(ctx, 8, count)
		}), counts{1 << 10, rateWords}); err != nil {
			return err
		}
		theirs.name += ", a message each"
	}
	for _, g := range f.kernels.grids(f.shapes) {
		// Every thread of the grid gets a call.
		c := counts{min(max(g.blocks*g.threads, 1<<14), rateWords), rateWords}
		ours, err := f.measure(f.values(ctx, g, false), c)
		if err == nil && f.mapped() {
			theirs, err = f.measureBaseline(f.bareName(), f.values(ctx, g, true), c)
		}
		if err != nil {
			return err
		}
		row := f.row
		row.Test, row.Bytes, row.Grid, row.Pattern = testRate, 8, g.String(), f.pattern
		if err := f.report(row.with(millions, ours, theirs.name, theirs.sample)); err != nil {
			return err
		}
	}
	return nil
}

func (f rateRig) bareName() string {
	switch {
	case f.kernels == nil && f.memory == shmem.Device:
		return "an 8-byte cudaMemcpyAsync each"
	case f.adds:
		return "bare atomic adds"
	}
	return "bare stores"
}

// targets says where a trial's ith put goes.
type targets struct {
	scattered bool
	key       uint32
}

func (p targets) of(i int) int {
	if p.scattered {
		return int(scatter(p.key, uint32(i)))
	}
	return i
}

// after is the seed's pattern where count puts have gone, and its poison everywhere else.
func (p targets) after(seed uint64, count int) content {
	written := make([]bool, rateWords)
	for i := range count {
		written[p.of(i)] = true
	}
	return func(dst []uint64, first uint64) {
		poison(seed)(dst, first)
		for i := range dst {
			if written[first+uint64(i)] {
				dst[i] = ^dst[i]
			}
		}
	}
}

func (f rateRig) values(ctx context.Context, g grid, bare bool) trial {
	return func(count int) (time.Duration, error) {
		place := targets{f.pattern == "scattered", uint32(word(1, f.trials))}
		return f.onPairs(ctx, phases{
			prepare: func() error {
				if f.leads {
					return nil
				}
				return fill(f.data, rateWords, poison(f.peerSeed()))
			},
			timed: f.leading(count, func(count int) (time.Duration, error) {
				if f.kernels != nil {
					return f.kernels.time(ctx, map[bool]string{false: "rate", true: "add_rate"}[f.adds], g, f.sendSeed(), uint64(count),
						f.pe.Context(), int32(f.peer), f.data.Array, place.scattered, place.key, f.data.bypass(bare))
				}
				send := f.send
				if bare {
					send = f.sendBare
				}
				start := time.Now()
				err := send(ctx, f.sendSeed(), place, count)
				return time.Since(start), err
			}),
			check: func() error {
				if f.leads {
					return nil
				}
				return verify(f.data, rateWords, place.after(f.peerSeed(), count))
			},
		})
	}
}

// unpoison returns the addend that turns a word's poison into the word, if it is added exactly once.
func unpoison(word uint64) uint64 { return word - ^word }

func (f rateRig) send(ctx context.Context, seed uint64, place targets, count int) (err error) {
	value := make([]uint64, 1)
	for i := range count {
		at := place.of(i)
		value[0] = word(seed, uint64(at))
		if f.adds {
			err = shmem.AtomicAdd(f.data.Array, f.peer, at, unpoison(value[0]))
		} else {
			err = f.data.Put(f.peer, at, value)
		}
		if err != nil {
			return err
		}
	}
	return f.pe.Quiet(ctx)
}

func (f rateRig) sendBare(_ context.Context, seed uint64, place targets, count int) error {
	peer := f.data.peer
	for i := range count {
		at := place.of(i)
		switch value := word(seed, uint64(at)); {
		case peer == nil:
			f.copier.store(f.data.peerAddress+8*uint64(at), value)
		case f.adds:
			atomic.AddUint64(&peer[at], unpoison(value))
		default:
			peer[at] = value
		}
	}
	if peer == nil {
		return f.copier.wait()
	}
	return nil
}
