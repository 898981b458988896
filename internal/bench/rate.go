package bench

import (
	"context"
	"time"

	"github.com/warprail/warprail/internal/fabric"
	"github.com/warprail/warprail/pkg/shmem"
)

func runRate(ctx context.Context, p *plan) error {
	return p.onPEs(ctx, 8*rateWords, func(ctx context.Context, m *member) error {
		data, err := shmem.Alloc[uint64](ctx, m.pe, rateWords, p.memory)
		if err != nil {
			return err
		}
		var baseline string
		raw, err := p.measure(m.baseline(ctx, &baseline, func(count int) (fabric.Timing, error) {
			return m.raw.WriteRate(ctx, 8, count)
		}), counts{1 << 10, rateWords})
		if err != nil {
			return err
		}
		for _, g := range m.kernels.grids(p.shapes) {
			// Every thread of the grid gets a put.
			least := min(max(g.blocks*g.threads, 1<<14), rateWords)
			ours, err := p.measure(m.values(ctx, data, g), counts{least, rateWords})
			if err != nil {
				return err
			}
			row := m.row
			row.Test, row.Bytes, row.Grid, row.Pattern = "rate", 8, g.String(), p.pattern
			if err := m.report(row.with(millions, ours, baseline+", a message each", raw)); err != nil {
				return err
			}
		}
		return nil
	})
}

// placement says where a trial's ith put goes.
type placement struct {
	scattered bool
	key       uint32
}

func (p placement) of(i int) int {
	if p.scattered {
		return int(scatter(p.key, uint32(i)))
	}
	return i
}

// after is the seed's pattern where count puts have gone, and its poison everywhere else.
func (p placement) after(seed uint64, count int) content {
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

func (m *member) values(ctx context.Context, data *shmem.Array[uint64], g grid) trial {
	return func(count int) (time.Duration, error) {
		place := placement{m.pattern == "scattered", uint32(word(1, m.trials))}
		return m.together(ctx, phases{
			prepare: func() error {
				if m.leads {
					return nil
				}
				return fill(data, rateWords, poison(m.peerSeed()))
			},
			timed: func() (time.Duration, error) {
				seed := m.sendSeed()
				switch {
				case m.follows:
					return 0, nil
				case m.kernels != nil:
					return m.kernels.time(ctx, "rate", g, seed, uint64(count), m.pe.Context(), int32(m.peer), data, place.scattered, place.key)
				}
				value := make([]uint64, 1)
				start := time.Now()
				for i := range count {
					at := place.of(i)
					value[0] = word(seed, uint64(at))
					if err := data.Put(m.peer, at, value); err != nil {
						return 0, err
					}
				}
				err := m.pe.Quiet(ctx)
				return time.Since(start), err
			},
			check: func() error {
				if m.leads {
					return nil
				}
				return verify(data, rateWords, place.after(m.peerSeed(), count))
			},
		})
	}
}
