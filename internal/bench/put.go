package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/fabric"
	"github.com/warprail/warprail/pkg/shmem"
)

// windows are the numbers of writes in flight from which the baseline takes its best.
var windows = []int{16, 1, 4, 128}

// spanning returns the counts for operations that each have a source and a target of their own.
// They cover up to 64 MiB, or up to 256 MiB where that is needed for 16 of them.
func (m method) spanning(size int) counts {
	least := min(max(256<<20/size, 1), 16)
	return m.limit(counts{least, min(max(64<<20/size, least), 1<<20)})
}

func runPut(ctx context.Context, p *plan) error {
	bytes := 0
	for _, size := range p.sizes {
		bytes = max(bytes, size*p.spanning(size).most)
	}
	return p.onPEs(ctx, bytes, func(ctx context.Context, m *member) error {
		data, err := shmem.Alloc[byte](ctx, m.pe, bytes, p.memory)
		if err != nil {
			return err
		}
		for _, size := range p.sizes {
			c := p.spanning(size)
			baseline, raw, err := m.rawBandwidth(ctx, size, c)
			if err != nil {
				return err
			}
			for _, g := range m.kernels.grids(p.shapes) {
				ours, err := p.measure(m.puts(ctx, data, size, g), c)
				if err != nil {
					return err
				}
				row := m.row
				row.Test, row.Bytes, row.Grid = "bandwidth", size, g.String()
				if err := m.report(row.with(gigabytes(size), ours, baseline, raw)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (m *member) puts(ctx context.Context, data *shmem.Array[byte], size int, g grid) trial {
	return func(count int) (time.Duration, error) {
		return m.together(ctx, phases{
			prepare: func() error {
				if m.leads {
					return fill(data, count*size, pattern(m.sendSeed()))
				}
				return fill(data, count*size, poison(m.peerSeed()))
			},
			timed: func() (time.Duration, error) {
				switch {
				case m.follows:
					return 0, nil
				case m.kernels != nil:
					return m.kernels.time(ctx, "put", g, uint64(count), m.pe.Context(), int32(m.peer), data, uint64(size))
				}
				start := time.Now()
				for at := 0; at < count*size; at += size {
					if err := data.PutFromNBI(m.peer, at, data, at, size); err != nil {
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
				return verify(data, count*size, pattern(m.peerSeed()))
			},
		})
	}
}

// rawBandwidth tries each window once, and measures the fastest.
func (m *member) rawBandwidth(ctx context.Context, size int, c counts) (name string, s sample, err error) {
	writes := func(window int) trial {
		return m.baseline(ctx, &name, func(count int) (fabric.Timing, error) {
			return m.raw.WriteBandwidth(ctx, size, window, count)
		})
	}
	count, err := m.warmUp(writes(windows[0]), c)
	if err != nil {
		return "", s, err
	}
	var best int
	var shortest time.Duration
	for _, window := range windows {
		elapsed, err := writes(window)(count)
		if err != nil {
			return "", s, err
		}
		if best == 0 || elapsed < shortest {
			best, shortest = window, elapsed
		}
	}
	s, err = m.repeat(writes(best), count)
	return fmt.Sprintf("%s, window %d", name, best), s, err
}
