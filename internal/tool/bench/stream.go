package bench

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

//go:embed stream.cu
var streamSource string

// What can drive the stream benchmark's rounds, beside the host, which is the baseline.
const (
	byStream = "stream"
	byGraph  = "graph"
	byKernel = "kernel"
)

// afterIdleness is the test of one stream's round after idleTime without any, beside one that follows another.
const afterIdleness, idleTime = "after-idle", 30 * time.Millisecond

// graphRounds is how many rounds one launch of the graph plays.
const graphRounds = 16

// streamCount bounds the rounds, all of which the check repeats on the CPU.
func streamCount(size int) int { return max(min(fitting(size), 1<<16), 1) }

// streamRig is a ping-pong in which each PE computes its payload from the last that it received. So a
// round that runs too early, or sees old data, changes the final payload.
type streamRig struct {
	*member
	recvBuf, sendBuf, signal *shmem.Array[uint64]
	compute                  *gpu.Kernel
	words                    int
}

func runStream(ctx context.Context, p *plan) error {
	if p.initiator == "host" {
		return errors.New("it needs kernels, and the host-driven form is its baseline: leave out --initiator")
	}
	if i := slices.IndexFunc(p.sizes, func(size int) bool { return size%8 != 0 }); i >= 0 {
		return fmt.Errorf("%w: size %d; it computes on words, so use a multiple of 8", errs.ErrOutOfRange, p.sizes[i])
	}
	p.initiator = "kernel"
	box := slices.Max(p.sizes)
	return p.onPEs(ctx, 2*box, func(ctx context.Context, m *member) (err error) {
		r := &streamRig{member: m}
		r.compute, err = m.kernels.module.Kernel("compute")
		if err != nil {
			return err
		}
		for i, a := range []**shmem.Array[uint64]{&r.recvBuf, &r.sendBuf, &r.signal} {
			*a, err = shmem.Alloc[uint64](ctx, m.pe, []int{box / 8, box / 8, 1}[i], m.memory)
			if err != nil {
				return err
			}
		}
		for i := 0; err == nil && i < len(p.sizes); i++ {
			r.words = p.sizes[i] / 8
			for j := 0; err == nil && j < len(p.tests); j++ {
				err = r.compare(ctx, p.tests[j])
			}
		}
		return err
	})
}

func (r *streamRig) compare(ctx context.Context, driver string) (err error) {
	ours := r.rounds(ctx, 1, r.timed(ctx, r.queue))
	switch driver {
	case afterIdleness:
		return r.compareIdle(ctx)
	case byKernel:
		ours = r.rounds(ctx, 1, func(count int) (time.Duration, error) {
			return r.kernels.time(ctx, "compute_and_exchange", r.block(), r.pe.Context(), int32(r.peer), r.leads, uint64(count),
				r.sendBuf, r.recvBuf, uint64(r.words), key(r.leads), r.signal)
		})
	case byGraph:
		var graph *gpu.Graph
		if r.peer >= 0 {
			graph, err = r.kernels.stream.Capture(func() error { return r.queue(graphRounds) })
			if err != nil {
				return err
			}
			defer release(&err, graph.Close)
		}
		ours = r.rounds(ctx, graphRounds, r.timed(ctx, func(count int) (err error) {
			for ; count > 0 && err == nil; count -= graphRounds {
				err = graph.Launch(r.kernels.stream)
			}
			return err
		}))
	}
	host := r.rounds(ctx, 1, r.timed(ctx, func(count int) error { return r.fromHost(ctx, count) }))
	most := streamCount(8 * r.words)
	r.begin(driver, 8*r.words)
	baseline, value, err := r.alternate([2]trial{r.meter.asBaseline(host), ours}, counts{min(graphRounds, most), most})
	if err != nil {
		return err
	}
	row := r.row.with(microseconds, value, "the host: launch, synchronise, put with signal, wait", baseline)
	row.Test, row.Bytes, row.Grid = driver, 8*r.words, r.block().String()
	return r.report(row)
}

func (r *streamRig) compareIdle(ctx context.Context) error {
	// The leader times the second of two rounds. The follower queues both at once, so its stream waits meanwhile.
	secondRound := func(pause time.Duration) trial {
		both := r.rounds(ctx, 1, func(int) (time.Duration, error) {
			if r.follows {
				return r.timed(ctx, r.queue)(2)
			}
			if _, err := r.timed(ctx, r.queue)(1); err != nil {
				return 0, err
			}
			time.Sleep(pause)
			return r.timed(ctx, func(last int) error { return r.queueFrom(last, last) })(2)
		})
		return func(count int) (total time.Duration, err error) {
			for i := 0; i < count && err == nil; i++ {
				var elapsed time.Duration
				elapsed, err = both(2)
				total += elapsed
			}
			return total, err
		}
	}
	r.begin(afterIdleness, 8*r.words)
	warm, value, err := r.alternate([2]trial{r.meter.asBaseline(secondRound(0)), secondRound(idleTime)}, counts{1, 1})
	if err != nil {
		return err
	}
	row := r.row.with(microseconds, value, "the same round straight after another", warm)
	row.Test, row.Bytes, row.Grid = afterIdleness, 8*r.words, r.block().String()
	return r.report(row)
}

func (r *streamRig) block() grid { return grid{1, min((r.words+31)&^31, 1024)} }

// key makes the two sides' computations differ.
func key(leads bool) uint64 {
	if leads {
		return 1
	}
	return 2
}

func (r *streamRig) launch() error {
	return r.compute.Launch(r.kernels.stream, gpu.Shape{Grid: 1, Block: r.block().threads}, r.sendBuf, r.recvBuf, uint64(r.words), key(r.leads))
}

func (r *streamRig) signalFor(round int) shmem.Signal {
	return shmem.Signal{Word: r.signal, Value: uint64(round)}
}

// queue gives the stream count rounds. Here as on the host, the peer's answer shows that sendBuf
// has been read. Waits are for equality, so that a graph's rounds can follow themselves.
func (r *streamRig) queue(count int) error { return r.queueFrom(1, count) }

// queueFrom is queue for the rounds from first up to count.
func (r *streamRig) queueFrom(first, count int) (err error) {
	s := r.kernels.stream
	arrival := func(round int) shmem.Descriptor { return shmem.WaitValue(r.signal, 0, shmem.Equal, uint64(round)) }
	if r.follows {
		err = r.pe.Post(s, arrival(first))
	}
	for round := first; round <= count && err == nil; round++ {
		if err = r.launch(); err != nil {
			break
		}
		put := shmem.PutSignal(r.recvBuf, r.peer, 0, r.sendBuf.Span(0, r.words), r.signalFor(round))
		switch {
		case r.leads:
			err = r.pe.Post(s, put, arrival(round))
		case round < count:
			err = r.pe.Post(s, put, arrival(round+1))
		default:
			err = r.pe.Post(s, put)
		}
	}
	return err
}

func (r *streamRig) fromHost(ctx context.Context, count int) (err error) {
	arrival := func(round int) error {
		_, err := r.pe.SignalWait(ctx, r.signal, 0, shmem.Equal, uint64(round))
		return err
	}
	for round := 1; round <= count && err == nil; round++ {
		if r.follows {
			err = arrival(round)
		}
		if err == nil {
			err = r.launch()
		}
		if err == nil {
			err = r.kernels.stream.Synchronize(ctx)
		}
		if err == nil {
			err = r.recvBuf.PutSignalFromNBI(r.peer, 0, r.sendBuf, 0, r.words, r.signalFor(round))
		}
		if err == nil && r.leads {
			err = arrival(round)
		}
	}
	return err
}

// timed goes by the host's clock, from the first call until the stream is idle.
func (r *streamRig) timed(ctx context.Context, play func(count int) error) trial {
	return func(count int) (time.Duration, error) {
		start := time.Now()
		err := play(count)
		err = cmp.Or(err, r.kernels.stream.Synchronize(ctx))
		return time.Since(start), err
	}
}

// rounds makes a trial of play, whose count must be a multiple of unit.
func (r *streamRig) rounds(ctx context.Context, unit int, play trial) trial {
	return func(count int) (time.Duration, error) {
		played := (count + unit - 1) / unit * unit
		elapsed, err := r.onPairs(ctx, phases{
			prepare: func() error {
				return errors.Join(fill(r.recvBuf, r.words, pattern(r.sendSeed())), r.signal.CopyIn(0, []uint64{0}))
			},
			timed: func() (time.Duration, error) {
				elapsed, err := play(played)
				return elapsed, cmp.Or(r.pe.Quiet(ctx), err) // the PE knows why a stream or a kernel gave up
			},
			check: func() error { return verify(r.recvBuf, r.words, r.final(played)) },
		})
		return elapsed * time.Duration(count) / time.Duration(played), err
	}
}

// final is what this PE's recvBuf holds after that many rounds. The leader's first contents start the chain.
func (r *streamRig) final(rounds int) content {
	first, turns := pattern(r.seed(r.group.Rank())), 2*rounds
	if r.follows {
		first, turns = pattern(r.peerSeed()), turns-1
	}
	return func(dst []uint64, from uint64) {
		first(dst, from)
		for turn := range turns {
			advance(dst, key(turn%2 == 0))
		}
	}
}

// advance is one PE's computation. stream.cu has a copy.
func advance(words []uint64, key uint64) {
	for i, w := range words {
		words[i] = word(key, w)
	}
}
