package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/pkg/shmem"
)

// The collective benchmarks. Each has one test, of its own name.
const (
	benchBarrier   = "barrier"
	benchAllReduce = "allreduce"
	benchAllToAll  = "alltoall"
)

const (
	// bulkBytes is the size from which a collective's figure is a bandwidth, and not a time.
	bulkBytes = 64 << 10
	// maxCalls is the most calls that a warm-up chooses.
	maxCalls = 1 << 16
)

// Collective holds the columns of nccl-tests, in the rows of the collective benchmarks.
type Collective struct {
	Buffers string  `json:"buffers,omitempty"`
	Time    float64 `json:"time"`
	AlgBW   float64 `json:"algbw"`
	BusBW   float64 `json:"busbw"`
	Wrong   int     `json:"wrong"` // wrong data gives no row
}

func (p *plan) collective() bool {
	return p.name == benchBarrier || p.name == benchAllReduce || p.name == benchAllToAll
}

// readCollective rounds each size to whole words, as many for each PE in an all-to-all.
func (p *plan) readCollective(o Options) (err error) {
	if o.Buffers != "" && p.name != benchAllReduce && p.name != benchAllToAll {
		return errors.New("--buffers is only for the allreduce and alltoall benchmarks")
	}
	if !p.collective() {
		return nil
	}
	if slices.ContainsFunc(p.shapes, func(g grid) bool { return g.blocks != 1 }) {
		return fmt.Errorf("%w: one block of each PE makes a collective call; use a grid such as 1x1, 1x32 or 1x512", errs.ErrOutOfRange)
	}
	p.buffers = []string{buffersHeap}
	if o.Buffers != "" {
		p.buffers, err = parseList(o.Buffers, func(text string) (string, error) { return oneOf("buffers", text, buffersHeap, buffersPrivate) })
		if err != nil {
			return err
		}
	}
	if slices.Contains(p.buffers, buffersPrivate) {
		if p.initiator == "kernel" {
			return errors.New("a kernel's collectives work on the heap: leave out --buffers, or use --initiator host")
		}
		p.initiator = "host"
	}
	if p.name == benchBarrier {
		return nil
	}
	step := 8
	if p.name == benchAllToAll {
		step *= p.pes
	}
	p.sizes = slices.Clone(p.sizes)
	for i, size := range p.sizes {
		p.sizes[i] = max(size/step, 1) * step
	}
	return p.checkCount()
}

// callCounts lets a repeat cover up to 64 MiB of each PE's host memory, or 256 MiB of its GPU's.
func (p *plan) callCounts(size int) counts {
	most := 64 << 20
	if p.memory == shmem.Device {
		most = 256 << 20
	}
	return p.limit(counts{1, min(max(most/max(size, 1), 1), maxCalls)})
}

// busFactor is how many bytes each PE must send, for each byte of its buffer.
func busFactor(name string, pes int) float64 {
	share := float64(pes-1) / float64(pes)
	return map[string]float64{benchAllToAll: share, benchAllReduce: 2 * share, "allgather": share, "reducescatter": share, "broadcast": 1}[name]
}

// collectiveRig is one PE's part in a collective benchmark, where no PE sits out.
type collectiveRig struct {
	*member
	ctx     context.Context
	stamps  *shmem.Array[uint64] // what barriers are checked with
	flags   *shmem.Array[uint64] // of the bare barrier
	epoch   uint64               // bare barriers so far
	sameGPU bool                 // every PE's flags are on this PE's GPU
}

func runCollective(ctx context.Context, p *plan) error {
	bytes := p.span(p.callCounts)
	return p.onPEs(ctx, 2*bytes, func(ctx context.Context, m *member) error {
		c, err := newCollectiveRig(ctx, m)
		if err != nil {
			return err
		}
		if p.name == benchBarrier {
			return c.compare(nil, 0)
		}
		for _, kind := range p.buffers {
			err := c.withOperands(kind, bytes, func(o *operands) (err error) {
				for i := 0; err == nil && i < len(p.sizes); i++ {
					err = c.compare(o, p.sizes[i])
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// compare reports one size at each grid. A barrier has no operands.
func (c *collectiveRig) compare(o *operands, size int) error {
	for _, g := range c.kernels.grids(c.shapes) {
		c.begin(c.name, size)
		ours := c.barriers(g, false)
		if o != nil {
			ours = c.calls(o, size, g)
		}
		value, err := c.measure(ours, c.callCounts(size))
		if err != nil {
			return err
		}
		u, floor := microseconds, c.latencyFloor
		if size >= bulkBytes {
			u, floor = gigabytes(size), func(g grid) (namedSample, error) { return c.bandwidthFloor(o, size, g) }
		}
		theirs, err := floor(g)
		if err != nil {
			return err
		}
		row := c.row.with(u, value, theirs.name, theirs.sample)
		algbw := value.median(gigabytes(size))
		row.Test, row.Bytes, row.Grid = c.name, size, g.String()
		row.Collective = &Collective{Time: value.median(microseconds), AlgBW: algbw, BusBW: algbw * busFactor(c.name, c.pes)}
		if o != nil {
			row.Buffers = o.kind
		}
		if err := c.report(row); err != nil {
			return err
		}
	}
	return nil
}

// calls is a trial of all-reduces or all-to-alls, each with a source and a target of its own.
func (c *collectiveRig) calls(o *operands, size int, g grid) trial {
	me, team, n := c.pe.Rank(), c.pe.World(), size/4
	return func(count int) (time.Duration, error) {
		var want content
		return c.onAll(phases{
			prepare: func() error {
				if c.onGPU() {
					return c.kernels.everywhere(c.ctx, "load_operands", o.dst.heap, uint64(count*size/8), c.recipe(size), o.src.heap, c.skew)
				}
				source := pattern(c.sendSeed())
				want = exchanged(c.seed, me, c.pes, size/8)
				if c.name == benchAllReduce {
					source, want = addends(c.seed(0)+c.skew, me, me+1), addends(c.seed(0), 0, c.pes)
				}
				return o.load(count*size, source, want)
			},
			timed: func() (_ time.Duration, err error) {
				if c.kernels != nil {
					return c.kernels.time(c.ctx, c.name+scopeOf(g), g, uint64(count), c.pe.Context(), o.dst.heap, o.src.heap, uint64(n))
				}
				start := time.Now()
				for at := 0; err == nil && at < count*n; at += n {
					if dst, src := o.dst.span(at, n), o.src.span(at, n); c.name == benchAllReduce {
						err = team.Do(c.ctx, shmem.AllReduce(dst, src, shmem.Sum))
					} else {
						err = team.Do(c.ctx, shmem.AllToAll(dst, src))
					}
				}
				return time.Since(start), err
			},
			check: func() error {
				if c.onGPU() {
					return c.kernels.everywhere(c.ctx, "check_targets", o.dst.heap, uint64(count*size/8), c.recipe(size))
				}
				return verify(o.dst, count*size/8, want)
			},
		})
	}
}

// recipe is what a kernel needs to know of a trial's data; Recipe in operands.cu.
type recipe struct{ Seed, SeedStride, Me, PEs, Block uint64 }

func (c *collectiveRig) recipe(size int) recipe {
	r := recipe{Seed: c.seed(0), SeedStride: c.seed(1) - c.seed(0), Me: uint64(c.pe.Rank()), PEs: uint64(c.pes)}
	if c.name == benchAllToAll {
		r.Block = uint64(size / 8 / c.pes)
	}
	return r
}

// scopeOf ends the name of the kernel whose calls take all of a grid's threads.
func scopeOf(g grid) string {
	switch g.threads {
	case 1:
		return "_thread"
	case 32:
		return "_warp"
	}
	return "_block"
}
