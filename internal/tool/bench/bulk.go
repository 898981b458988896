package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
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

// span is the most bytes that a repeat of any size covers.
func (p *plan) span(countsOf func(size int) counts) (bytes int) {
	for _, size := range p.sizes {
		bytes = max(bytes, size*countsOf(size).most)
	}
	return bytes
}

// bulkRig moves runs of bytes between the same places of a pair's arrays.
type bulkRig struct {
	*member
	data shared[byte]
	gets bool
	// splits has a kernel's blocks share each operation, where otherwise they take whole ones.
	splits bool
	blocks bool // the puts are blocking ones
	byHost bool // the host calls, although there are kernels
}

func runPut(ctx context.Context, p *plan) error {
	bytes := p.span(p.spanning)
	return p.onPEs(ctx, bytes, func(ctx context.Context, m *member) error {
		data, err := share[byte](ctx, m, bytes)
		if err != nil {
			return err
		}
		b := bulkRig{member: m, data: data}
		for i := 0; err == nil && i < len(p.tests); i++ {
			switch test := p.tests[i]; test {
			case testBlocking:
				err = bulkRig{member: m, data: data, blocks: true}.against(ctx, test, "non-blocking puts", b)
			case testBesideHost:
				err = b.against(ctx, test, "the host's non-blocking puts", bulkRig{member: m, data: data, byHost: true})
			default:
				err = b.compare(ctx, test, p.spanning)
			}
		}
		return err
	})
}

// against reports each size and grid beside another way to make the same puts, timed by turns.
func (b bulkRig) against(ctx context.Context, test, name string, other bulkRig) error {
	for _, size := range b.sizes {
		for _, g := range b.kernels.grids(b.shapes) {
			b.begin(test, size)
			ours, theirs, err := b.alternate([2]trial{b.ours(ctx, size, g), b.meter.asBaseline(other.ours(ctx, size, g))}, b.spanning(size))
			if err != nil {
				return err
			}
			row := b.row
			row.Test, row.Bytes, row.Grid = test, size, g.String()
			if err := b.report(row.with(gigabytes(size), ours, name, theirs)); err != nil {
				return err
			}
		}
	}
	return nil
}

// compare reports each size and grid, beside each baseline that it has.
func (b bulkRig) compare(ctx context.Context, test string, countsOf func(size int) counts) error {
	for _, size := range b.sizes {
		b.begin(test, size)
		c := countsOf(size)
		common, err := b.commonBaseline(ctx, size, c)
		if err != nil {
			return err
		}
		for _, g := range b.kernels.grids(b.shapes) {
			ours, err := b.measure(b.ours(ctx, size, g), c)
			if err != nil {
				return err
			}
			baselines := common
			if b.mapped() && b.kernels != nil && (b.splits || common == nil) {
				plain, err := b.measureBaseline("a plain copy kernel", b.plainCopies(ctx, size, g), c)
				if err != nil {
					return err
				}
				baselines = append(baselines, plain)
			}
			row := b.row
			row.Test, row.Bytes, row.Grid = test, size, g.String()
			for _, theirs := range baselines {
				if err := b.report(row.with(gigabytes(size), ours, theirs.name, theirs.sample)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// commonBaseline measures the baseline that is the same for every grid, if there is one.
func (b bulkRig) commonBaseline(ctx context.Context, size int, c counts) (_ []namedSample, err error) {
	var y namedSample
	switch {
	case !b.mapped():
		y, err = b.rawBandwidth(ctx, size, c)
	case b.memory == shmem.Device:
		y, err = b.measureBaseline("one cudaMemcpy of all the bytes", b.trial(ctx, size, func(count int) (time.Duration, error) {
			dst, src := b.addresses()
			return b.copier.timeCopy(ctx, b.kernels, dst, src, count*size)
		}), c)
	case b.kernels == nil:
		y, err = b.measureBaseline("Go's copy", b.trial(ctx, size, func(count int) (time.Duration, error) {
			dst, src := b.data.peer, b.data.Local()
			if b.gets {
				dst, src = src, dst
			}
			start := time.Now()
			for at := 0; at < count*size; at += size {
				copy(dst[at:at+size], src[at:])
			}
			return time.Since(start), nil
		}), c)
	default:
		return nil, nil
	}
	return []namedSample{y}, err
}

func (b bulkRig) addresses() (dst, src uint64) {
	if b.gets {
		return b.data.ownAddress, b.data.peerAddress
	}
	return b.data.peerAddress, b.data.ownAddress
}

func (b bulkRig) plainCopies(ctx context.Context, size int, g grid) trial {
	return b.trial(ctx, size, func(count int) (time.Duration, error) {
		dst, src := b.addresses()
		return b.kernels.time(ctx, "plain_copy", g, dst, src, uint64(count*size))
	})
}

func (b bulkRig) ours(ctx context.Context, size int, g grid) trial {
	kernel := "put"
	if b.gets {
		kernel = "get"
	} else if b.blocks {
		kernel = "put_blocking"
	}
	return b.trial(ctx, size, func(count int) (_ time.Duration, err error) {
		data := b.data.Array
		if b.kernels != nil && !b.byHost {
			return b.kernels.time(ctx, kernel, g, uint64(count), b.pe.Context(), int32(b.peer), data, uint64(size), b.splits)
		}
		start := time.Now()
		for at := 0; at < count*size; at += size {
			switch {
			case b.gets:
				err = data.GetIntoNBI(data, at, b.peer, at, size)
			case b.blocks:
				err = data.PutFrom(b.peer, at, data, at, size)
			default:
				err = data.PutFromNBI(b.peer, at, data, at, size)
			}
			if err != nil {
				return 0, err
			}
		}
		err = b.pe.Quiet(ctx)
		return time.Since(start), err
	})
}

// trial has each leader call move, on fresh data.
func (b bulkRig) trial(ctx context.Context, size int, move trial) trial {
	gives := b.leads != b.gets
	return func(count int) (time.Duration, error) {
		used := count * size
		return b.onPairs(ctx, phases{
			prepare: func() error { return b.load(ctx, used) },
			timed:   b.leading(count, move),
			check: func() error {
				if gives {
					return nil
				}
				return b.checkPattern(ctx, b.data.Array, used, b.peerSeed())
			},
		})
	}
}

// load fills that many bytes with what this PE gives, or with the opposite of what it should get.
func (b bulkRig) load(ctx context.Context, used int) error {
	seed, bits := b.peerSeed(), ^uint64(0)
	if b.leads != b.gets {
		seed, bits = b.sendSeed(), 0
	}
	return b.writePattern(ctx, b.data.Array, used, seed, bits)
}

// rawBandwidth tries each window once, and measures the fastest.
func (m *member) rawBandwidth(ctx context.Context, size int, c counts) (y namedSample, err error) {
	writes := func(window int) trial {
		return m.rawTrial(ctx, &y.name, func(count int) (rawfabric.Timing, error) {
			return m.raw.WriteBandwidth(ctx, size, window, count)
		})
	}
	count, err := m.warmUp(writes(windows[0]), c)
	if err != nil {
		return y, err
	}
	var best int
	var shortest time.Duration
	for _, window := range windows {
		elapsed, err := writes(window)(count)
		if err != nil {
			return y, err
		}
		if best == 0 || elapsed < shortest {
			best, shortest = window, elapsed
		}
	}
	s, err := m.repeat(writes(best), count)
	return namedSample{fmt.Sprintf("%s, window %d", y.name, best), s}, err
}
