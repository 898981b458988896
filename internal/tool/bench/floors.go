package bench

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/pkg/shmem"
)

const (
	// checkedBarriers is how many barriers follow the timed ones, each after a put that it must deliver.
	checkedBarriers = 8
	// flagStride keeps the bare barrier's flags 128 bytes apart; kFlagStride in collective.cu.
	flagStride = 16
)

// rounds is the number of rounds in a dissemination barrier of all PEs.
func (c *collectiveRig) rounds() int { return bits.Len(uint(c.pes - 1)) }

func newCollectiveRig(ctx context.Context, m *member) (c *collectiveRig, err error) {
	c = &collectiveRig{member: m, ctx: ctx, sameGPU: true}
	c.stamps, err = shmem.Alloc[uint64](ctx, m.pe, checkedBarriers, m.memory)
	if err != nil {
		return nil, err
	}
	memory := shmem.Host
	if m.kernels != nil {
		memory = m.memory
	}
	c.flags, err = shmem.Alloc[uint64](ctx, m.pe, c.rounds()*flagStride, memory)
	for rank := 0; err == nil && c.sameGPU && m.kernels != nil && m.mapped() && rank < m.pes; rank++ {
		if rank != m.pe.Rank() {
			_, c.sameGPU, err = peerAddress(m.pe, m.kernels.dev, c.flags, memory, rank)
		}
	}
	return c, err
}

// barriers is a trial of warprail's barriers, or of bare ones.
func (c *collectiveRig) barriers(g grid, bare bool) trial {
	return func(count int) (time.Duration, error) {
		return c.onAll(phases{
			prepare: func() error { return fill(c.stamps, checkedBarriers, poison(c.seed(0))) },
			timed: func() (time.Duration, error) {
				switch {
				case c.kernels != nil && bare:
					epoch := c.epoch
					c.epoch += uint64(1 + count + checkedBarriers)
					return c.kernels.time(c.ctx, "bare_barrier", oneThread, uint64(count), c.pe.Context(), c.stamps,
						c.seed(0)+c.skew, c.seed(0), c.flags, epoch, c.sameGPU)
				case c.kernels != nil:
					return c.kernels.time(c.ctx, "barrier"+scopeOf(g), g, uint64(count), c.pe.Context(), c.stamps,
						c.seed(0)+c.skew, c.seed(0))
				case bare:
					ctx, cancel := c.boundBy(c.ctx, c.timeout)
					defer cancel()
					return c.hostBarriers(ctx, count, c.bareBarrier(), c.pe.Quiet)
				}
				return c.hostBarriers(c.ctx, count, c.pe.Barrier, func(context.Context) error { return nil })
			},
			check: func() error { return nil }, // done above, since the puts would arrive later even without a barrier
		})
	}
}

// hostBarriers times count calls of barrier. Then it checks that each of a few more delivers a put.
// quiet completes that put first, for a barrier that does not do so itself.
func (c *collectiveRig) hostBarriers(ctx context.Context, count int, barrier, quiet func(context.Context) error) (elapsed time.Duration, err error) {
	start := time.Now()
	for i := 0; err == nil && i < count; i++ {
		err = barrier(ctx)
	}
	elapsed = time.Since(start)
	for i := 0; err == nil && i < checkedBarriers; i++ {
		var got [1]uint64
		err = inSequence(
			func() error {
				return c.stamps.P((c.pe.Rank()+1+i%(c.pes-1))%c.pes, i, word(c.seed(0)+c.skew, uint64(i)))
			},
			func() error { return quiet(ctx) },
			func() error { return barrier(ctx) },
			func() error { return c.stamps.CopyOut(got[:], i) })
		if err == nil && got[0] != word(c.seed(0), uint64(i)) {
			err = fmt.Errorf("%w: a put from before a barrier reads as %#x after it", errCorrupt, got[0])
		}
	}
	return elapsed, err
}

// bareBarrier is a dissemination barrier on mapped host memory.
func (c *collectiveRig) bareBarrier() func(context.Context) error {
	var mine, theirs []*uint64
	for round := range c.rounds() {
		mine = append(mine, &c.flags.Local()[round*flagStride])
		theirs = append(theirs, &c.flags.Ptr((c.pe.Rank() + 1<<round) % c.pes)[round*flagStride])
	}
	yieldAfter := 4096
	if c.pes > runtime.GOMAXPROCS(0) {
		yieldAfter = 1
	}
	return func(ctx context.Context) error {
		c.epoch++
		for round, flag := range mine {
			atomic.StoreUint64(theirs[round], c.epoch)
			for misses := 1; atomic.LoadUint64(flag) < c.epoch; misses++ {
				if misses < yieldAfter {
					continue
				}
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				runtime.Gosched()
				_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // never fails
				misses = 0
			}
		}
		return nil
	}
}

// scaled multiplies the times, in place.
func (y namedSample) scaled(by float64) namedSample {
	for i := range y.each {
		y.each[i] *= by
	}
	return y
}

// latencyFloor is the baseline of a barrier or a small collective: the time for all PEs to hear of
// each other.
func (c *collectiveRig) latencyFloor(g grid) (namedSample, error) {
	if c.mapped() {
		return c.measureBaseline("a bare barrier", c.barriers(g, true), c.callCounts(0))
	}
	var method string
	y, err := c.measureBaseline("the baseline", c.rawTrial(c.ctx, &method, func(count int) (rawfabric.Timing, error) {
		return c.raw.RoundTrip(c.ctx, 8, count)
	}), counts{16, maxCalls})
	y.name = fmt.Sprintf("%d x half a round trip of %s", c.rounds(), method)
	return y.scaled(float64(c.rounds()) / 2), err
}

// bandwidthFloor is the baseline of a large collective: the time to move its bytes and no more.
func (c *collectiveRig) bandwidthFloor(o *operands, size int, g grid) (namedSample, error) {
	if !c.mapped() {
		y, err := c.rawBandwidth(c.ctx, size/c.pes, c.spanning(size/c.pes))
		parts := busFactor(c.name, c.pes) * float64(c.pes)
		y.name = fmt.Sprintf("%.0f x 1/%d of the size by %s", parts, c.pes, y.name)
		return y.scaled(parts), err
	}
	name, move := "Go's copy", func(bytes int) (time.Duration, error) {
		start := time.Now()
		for at := 0; at < bytes/4; at += size / 4 {
			copy(o.dst.host[at:at+size/4], o.src.host[at:])
		}
		return time.Since(start), nil
	}
	switch {
	case c.memory == shmem.Device:
		name, move = "one cudaMemcpy", func(bytes int) (time.Duration, error) { return c.deviceCopy(o, bytes) }
	case c.kernels != nil:
		name, move = "a plain copy kernel", func(bytes int) (time.Duration, error) {
			return c.kernels.time(c.ctx, "plain_copy", g, o.dst.heap, o.src.heap, uint64(bytes))
		}
	}
	return c.measureBaseline(name+" of the same bytes on every PE", func(count int) (time.Duration, error) {
		return c.onAll(phases{
			prepare: func() error {
				if c.onGPU() {
					return errors.Join(c.kernels.everywhere(c.ctx, "fill", o.src.heap, uint64(count*size), c.sendSeed(), uint64(0)),
						c.kernels.everywhere(c.ctx, "fill", o.dst.heap, uint64(count*size), c.seed(c.pe.Rank()), ^uint64(0)))
				}
				return o.load(count*size, pattern(c.sendSeed()), pattern(c.seed(c.pe.Rank())))
			},
			timed: func() (time.Duration, error) { return move(count * size) },
			check: func() error {
				if c.onGPU() {
					return c.kernels.everywhere(c.ctx, "check", o.dst.heap, uint64(count*size), c.seed(c.pe.Rank()))
				}
				return verify(o.dst, count*size/8, pattern(c.seed(c.pe.Rank())))
			},
		})
	}, c.callCounts(size))
}

// deviceCopy goes by the host's clock. The GPU's would leave out the time for which a copy waits
// behind that of another PE.
func (c *collectiveRig) deviceCopy(o *operands, bytes int) (time.Duration, error) {
	dev, err := c.pe.GPU()
	if err != nil {
		return 0, err
	}
	dst, err := o.dst.address(dev)
	if err != nil {
		return 0, err
	}
	src, err := o.src.address(dev)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	c.copier.keep(c.copier.raw.Copy(dst, src, uint64(bytes)))
	err = c.copier.wait()
	return time.Since(start), err
}
