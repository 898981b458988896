package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/pkg/shmem"
)

// rally is the memory of a ping-pong.
type rally struct {
	*member
	inbox, outbox shared[byte]
	signal        shared[uint64]
	laps          *laps // of warprail's round trips; nil times none singly
	bare          bool  // the baseline on a mapped path
	byHost        bool  // the host plays, although there are kernels
	// collections counts those of each run, while garbage is made; nil makes none.
	collections *[]int
	chains      int // that its makers keep alive
}

func newRally(ctx context.Context, m *member, box int) (r *rally, err error) {
	r = &rally{member: m}
	if r.inbox, err = share[byte](ctx, m, box); err != nil {
		return nil, err
	}
	if r.outbox, err = share[byte](ctx, m, box); err != nil {
		return nil, err
	}
	r.signal, err = share[uint64](ctx, m, 1)
	return r, err
}

func runPingpong(ctx context.Context, p *plan) error {
	box, most := 0, 0
	for _, size := range p.sizes {
		box, most = max(box, size*(1+p.spanning(size).most)), max(most, p.spanning(size).most)
	}
	return p.onPEs(ctx, 2*box, func(ctx context.Context, m *member) error {
		r, err := newRally(ctx, m, box)
		if err != nil {
			return err
		}
		return m.withLaps(most, func(l *laps) (err error) {
			r.laps = l
			for _, test := range p.tests {
				for i := 0; err == nil && i < len(p.sizes); i++ {
					if test == testRoundTrip {
						err = r.compare(ctx, p.sizes[i])
					} else {
						err = r.against(ctx, test, p.sizes[i])
					}
				}
			}
			return err
		})
	})
}

// against times round trips by turns with the host's, or with garbage by turns with none.
func (r *rally) against(ctx context.Context, test string, size int) error {
	ours, other, name := *r, *r, "the host's round trip"
	other.laps, other.byHost = nil, test == testBesideHost
	var collections []int
	if ours.chains = liveChains[test]; ours.chains > 0 {
		ours.collections, name = &collections, "the same without garbage"
	}
	r.begin(test, size)
	value, theirs, err := r.alternate([2]trial{ours.rounds(ctx, size), r.meter.aside(other.rounds(ctx, size))}, r.spanning(size))
	if err != nil {
		return err
	}
	row := r.tripRow(test, size, value, r.laps, name, theirs)
	for _, n := range collections[max(len(collections)-r.repeats, 0):] {
		row.Collections += n
	}
	return r.report(row)
}

func (m *member) tripRow(test string, size int, ours sample, l *laps, baseline string, theirs sample) Row {
	row := m.row.with(microseconds, ours, baseline, theirs)
	if row.Test, row.Bytes = test, size; m.kernels != nil {
		row.Grid = oneThread.String()
	}
	l.describe(&row)
	return row
}

func (r *rally) compare(ctx context.Context, size int) error {
	name := "a bare copy and flag"
	if r.kernels == nil && r.memory == shmem.Device {
		name = "a copy and a flag by cudaMemcpy"
	}
	bare := *r
	bare.laps, bare.bare = nil, true
	return r.latency(ctx, testRoundTrip, size, r.spanning(size), 2, r.rounds(ctx, size), r.laps, name, bare.rounds(ctx, size))
}

// latency reports ours beside bare on a mapped path. On a network the baseline is the provider's
// round trip, to which a kernel adds that many round trips of a flag to its host.
func (m *member) latency(ctx context.Context, test string, size int, c counts, flags int, ours trial, l *laps, name string, bare trial) error {
	m.begin(test, size)
	value, err := m.measure(ours, c)
	if err != nil {
		return err
	}
	if !m.mapped() {
		bare = m.baseline(ctx, &name, func(count int) (rawfabric.Timing, error) { return m.raw.RoundTrip(ctx, size, count) })
	}
	theirs, err := m.measure(m.meter.aside(bare), c)
	if err != nil {
		return fmt.Errorf("the baseline: %w", err)
	}
	row := m.tripRow(test, size, value, l, name, theirs)
	if m.kernels != nil && !m.mapped() && m.pe.Rank() == 0 {
		flag, err := m.gauge(bareFlag, m.kernels.flagTrips(ctx, m.timeout), tripCounts)
		if err != nil {
			return err
		}
		row.Baseline = fmt.Sprintf("%s + %d x %s", name, flags, bareFlag)
		row.BaselineParts = []Part{{name, 1, row.BaselineValue}, {bareFlag, flags, flag.median(microseconds)}}
		row.BaselineValue += float64(flags) * flag.median(microseconds)
	}
	if _, err := m.slowest(ctx, 0); err != nil { // the others rest while rank 0 times its flag
		return err
	}
	return m.report(row)
}

// rounds times count round trips, after one that lets both sides get going. The receiver checks
// the end of each payload as it goes, and all of every payload once the clock has stopped.
func (r *rally) rounds(ctx context.Context, size int) trial {
	byKernel := r.kernels != nil && !r.byHost
	return func(count int) (time.Duration, error) {
		used := size * (count + 1)
		return r.together(ctx, phases{
			prepare: func() error {
				return errors.Join(r.lay(ctx, r.outbox.Array, used, r.sendSeed(), 0), r.lay(ctx, r.inbox.Array, used, r.peerSeed(), ^uint64(0)),
					r.signal.CopyIn(0, []uint64{0}))
			},
			timed: func() (time.Duration, error) {
				if r.collections != nil && (r.env.Launched || r.group.Rank() == 0) { // once in a process
					stop := makeGarbage(r.chains)
					defer func() { *r.collections = append(*r.collections, stop()) }()
				}
				switch {
				case byKernel:
				case !r.bare:
					return r.play(size, count, r.strokes(ctx, size))
				case r.memory == shmem.Host:
					return r.play(size, count, r.pointerStrokes(ctx, size))
				default:
					return r.play(size, count, r.driverStrokes(ctx, size))
				}
				args := []any{r.sendSeed(), r.peerSeed(), uint64(count), r.pe.Context(), int32(r.peer), r.leads,
					r.inbox.Array, r.outbox.Array, uint64(size), r.signal.Array}
				if r.bare {
					return r.kernels.time(ctx, "bare_pingpong", oneThread, append(args, r.inbox.bypass(true), r.signal.farAddress)...)
				}
				return r.kernels.time(ctx, "pingpong", oneThread, append(args, r.laps.args()...)...)
			},
			check: func() error {
				return cmp.Or(r.holds(ctx, r.inbox.Array, used, r.peerSeed()), r.laps.collect(count, byKernel))
			},
		})
	}
}

// strokes are how the host sends payload i with its signal, and waits for the peer's.
type strokes struct {
	send, await func(i int) error
	finish      func() error
}

func (r *rally) strokes(ctx context.Context, size int) strokes {
	value, seed := make([]uint64, 1), r.sendSeed()
	return strokes{
		send: func(i int) error {
			signal := shmem.Signal{Word: r.signal.Array, Value: uint64(i) + 1}
			if size != 8 {
				return r.inbox.PutSignalFromNBI(r.peer, i*size, r.outbox.Array, i*size, size, signal)
			}
			value[0] = word(seed, uint64(i))
			return r.inbox.PutSignal(r.peer, 8*i, recast[byte](value), signal)
		},
		await: func(i int) error {
			_, err := r.pe.SignalWait(ctx, r.signal.Array, 0, shmem.Greater, uint64(i))
			return err
		},
		finish: func() error { return r.pe.Quiet(ctx) },
	}
}

func (r *rally) pointerStrokes(ctx context.Context, size int) strokes {
	outbox, flag, seed := r.outbox.Local(), &r.signal.Local()[0], r.sendSeed()
	ctx, cancel := r.boundBy(ctx, r.timeout)
	return strokes{
		send: func(i int) error {
			if size == 8 {
				binary.NativeEndian.PutUint64(r.inbox.far[8*i:], word(seed, uint64(i)))
			} else {
				copy(r.inbox.far[i*size:][:size], outbox[i*size:])
			}
			atomic.StoreUint64(&r.signal.far[0], uint64(i)+1)
			return nil
		},
		await: func(i int) (err error) {
			for spin := (spinner{}); err == nil && atomic.LoadUint64(flag) <= uint64(i); {
				err = spin.miss(ctx)
			}
			return err
		},
		finish: func() error { cancel(); return nil },
	}
}

func (r *rally) driverStrokes(ctx context.Context, size int) strokes {
	c, seed := r.copier, r.sendSeed()
	ctx, cancel := r.boundBy(ctx, r.timeout)
	return strokes{
		send: func(i int) error {
			if at := uint64(i * size); size == 8 {
				c.store(r.inbox.farAddress+at, word(seed, uint64(i)))
			} else {
				c.keep(c.raw.Copy(r.inbox.farAddress+at, r.outbox.ownAddress+at, uint64(size)))
			}
			c.store(r.signal.farAddress, uint64(i)+1)
			return c.err
		},
		await: func(i int) error {
			for {
				if seen, err := c.load(r.signal.ownAddress); err != nil || seen > uint64(i) || ctx.Err() != nil {
					return cmp.Or(err, context.Cause(ctx))
				}
			}
		},
		finish: func() error { cancel(); return c.wait() },
	}
}

// play is the host's form of the pingpong kernel.
func (r *rally) play(size, count int, s strokes) (_ time.Duration, err error) {
	defer release(&err, s.finish)
	var inbox store[byte] = r.inbox
	if r.memory == shmem.Host {
		inbox = area{arena: &arena{host: r.inbox.Local()}}
	}
	value, got, seed := make([]uint64, 1), make([]byte, 8), r.peerSeed()
	receive := func(i int) error {
		if err := s.await(i); err != nil {
			return err
		}
		last := (i+1)*size - 1
		value[0] = word(seed, uint64(last/8))
		want := recast[byte](value)[:last%8+1]
		if err := inbox.CopyOut(got[:len(want)], last&^7); err != nil || bytes.Equal(got[:len(want)], want) {
			return err
		}
		return fmt.Errorf("%w: payload %d was wrong when its signal came", errCorrupt, i)
	}
	first, second := s.send, receive
	if r.follows {
		first, second = receive, s.send
	}
	var start time.Time
	for i := range count + 1 {
		if i == 1 {
			start = time.Now()
		}
		if err := first(i); err != nil {
			return 0, err
		}
		r.laps.stamp(i - 1) // while the payload travels
		if err := second(i); err != nil {
			return 0, err
		}
	}
	return time.Since(start), nil
}
