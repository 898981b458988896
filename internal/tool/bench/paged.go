package bench

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

//go:embed paged.cu
var pagedSource string

// maxPages is the most pages in a repeat.
const maxPages = 1 << 20

func fittingPages(size int) int { return min(fitting(size), maxPages) }

// pagedRig sends all the pages of a pair's array, shuffled at both ends.
type pagedRig struct {
	bulkRig
	signal *shmem.Array[uint64]
	lists  *gpu.Buffer[int32] // To and then From; nil if the host initiates
	seen   []byte             // a copy of what has arrived in device memory, if the host initiates
}

// pageCounts covers up to 256 MiB of device memory, which a mapped peer takes in some 100 µs.
func (p *plan) pageCounts(size int) counts {
	c := p.spanning(size)
	if p.memory == shmem.Device {
		c.most = max(c.most, min(256<<20/size, maxPages))
	}
	return p.limit(c)
}

func runPaged(ctx context.Context, p *plan) error {
	bytes, pages := p.span(p.pageCounts), 0
	for _, size := range p.sizes {
		pages = max(pages, p.pageCounts(size).most)
	}
	return p.onPEs(ctx, bytes, func(ctx context.Context, m *member) (err error) {
		b := &pagedRig{bulkRig: bulkRig{member: m, splits: true}}
		b.data.Array, err = shmem.Alloc[byte](ctx, m.pe, bytes, m.memory)
		if err != nil {
			return err
		}
		b.signal, err = shmem.Alloc[uint64](ctx, m.pe, 1, m.memory)
		if err != nil {
			return err
		}
		if m.kernels != nil {
			b.lists, err = gpu.Alloc[int32](m.kernels.dev, 2*pages)
			if err != nil {
				return err
			}
			defer release(&err, b.lists.Free)
		}
		for _, size := range p.sizes {
			for _, g := range m.kernels.grids(p.shapes) {
				if err := b.compare(ctx, size, g); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (b *pagedRig) compare(ctx context.Context, size int, g grid) error {
	contiguous := func(count int) (time.Duration, error) { return b.ours(ctx, count*size, g)(1) }
	b.begin(testBandwidth, size)
	ours, theirs, err := b.alternate([2]trial{b.scattered(ctx, size, g), b.meter.asBaseline(contiguous)}, b.pageCounts(size))
	if err != nil {
		return err
	}
	row := b.row
	row.Test, row.Pattern, row.Bytes, row.Grid = testBandwidth, "scattered", size, g.String()
	return b.report(row.with(gigabytes(size), ours, "one contiguous put of the same bytes", theirs))
}

func (b *pagedRig) scattered(ctx context.Context, size int, g grid) trial {
	return func(count int) (time.Duration, error) {
		random := rand.New(rand.NewPCG(b.trials, 0))
		pages := shmem.Pages{Len: size, To: random.Perm(count), From: random.Perm(count)}
		return b.onPairs(ctx, phases{
			prepare: func() error { return b.prepare(ctx, pages) },
			timed:   b.leading(count, func(int) (time.Duration, error) { return b.send(ctx, pages, g) }),
			check:   func() error { return b.check(ctx, pages, uint64(max(g.blocks, 1))) },
		})
	}
}

func (b *pagedRig) prepare(ctx context.Context, pages shmem.Pages) error {
	if b.lists != nil {
		var lists []int32
		for _, list := range [][]int{pages.To, pages.From} {
			for _, page := range list {
				lists = append(lists, int32(page))
			}
		}
		if err := b.lists.CopyIn(0, lists); err != nil {
			return err
		}
	}
	if err := b.signal.CopyIn(0, []uint64{0}); err != nil {
		return err
	}
	return b.load(ctx, len(pages.To)*pages.Len)
}

func (b *pagedRig) send(ctx context.Context, pages shmem.Pages, g grid) (time.Duration, error) {
	data := b.data.Array
	if b.kernels != nil {
		return b.kernels.time(ctx, "put_pages", g, uint64(len(pages.To)), b.pe.Context(), int32(b.peer), data, uint64(pages.Len), b.lists, b.signal)
	}
	start := time.Now()
	if err := data.PutPagesNBI(b.peer, data, pages, shmem.Signal{Word: b.signal, Value: 1}); err != nil {
		return 0, err
	}
	err := b.pe.Quiet(ctx)
	return time.Since(start), err
}

func (b *pagedRig) check(ctx context.Context, pages shmem.Pages, signal uint64) error {
	if b.leads {
		return nil
	}
	var got [1]uint64
	if err := b.signal.CopyOut(got[:], 0); err != nil {
		return err
	}
	if got[0] != signal {
		return fmt.Errorf("%w: the signal is %d, and should be %d", errCorrupt, got[0], signal)
	}
	if b.onGPU() {
		return b.kernels.everywhere(ctx, "check_pages", uint64(len(pages.To)), b.data.Array, uint64(pages.Len), b.lists, b.peerSeed())
	}
	used := len(pages.To) * pages.Len
	arrived := unshuffled{size: pages.Len, places: make([]int, len(pages.To))}
	for i, from := range pages.From {
		arrived.places[from] = pages.To[i]
	}
	if b.memory == shmem.Host {
		arrived.bytes = b.data.Local()
	} else {
		if b.seen == nil {
			b.seen = make([]byte, b.data.Len())
		}
		arrived.bytes = b.seen
		if err := b.data.CopyOut(b.seen[:used], 0); err != nil {
			return err
		}
	}
	return verify(arrived, used, pattern(b.peerSeed()))
}

// unshuffled shows pages in the order that they had at their source.
type unshuffled struct {
	bytes  []byte
	size   int
	places []int // of each of the source's pages
}

func (u unshuffled) from(index int) []byte {
	return u.bytes[u.places[index/u.size]*u.size:][index%u.size : u.size]
}

// CopyOut implements origin.
func (u unshuffled) CopyOut(dst []byte, index int) error {
	for done := 0; done < len(dst); {
		done += copy(dst[done:], u.from(index+done))
	}
	return nil
}
