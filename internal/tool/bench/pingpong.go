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

// pingpongRig times round trips of a put with signal.
type pingpongRig struct {
	*member
	recvBuf, sendBuf shared[byte]
	signal           shared[uint64]
	laps             *laps // of warprail's round trips; nil times none singly
	bare             bool  // the baseline on a mapped path
	byHost           bool  // the host makes the calls, although there are kernels
	// collections gets the number of garbage collections in each run. If it is nil, no garbage is made.
	collections *[]int
	chains      int // how many chains of garbage each maker keeps alive
}

func newPingpongRig(ctx context.Context, m *member, box int) (r *pingpongRig, err error) {
	r = &pingpongRig{member: m}
	r.recvBuf, err = share[byte](ctx, m, box)
	if err != nil {
		return nil, err
	}
	r.sendBuf, err = share[byte](ctx, m, box)
	if err != nil {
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
		r, err := newPingpongRig(ctx, m, box)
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

// against times two kinds of round trip by turns: a kernel's and the host's, or those with and without
// garbage being made.
func (r *pingpongRig) against(ctx context.Context, test string, size int) error {
	ours, other, name := *r, *r, "the host's round trip"
	other.laps, other.byHost = nil, test == testBesideHost
	var collections []int
	ours.chains = liveChains[test]
	if ours.chains > 0 {
		ours.collections, name = &collections, "the same without garbage"
	}
	r.begin(test, size)
	value, theirs, err := r.alternate([2]trial{ours.rounds(ctx, size), r.meter.asBaseline(other.rounds(ctx, size))}, r.spanning(size))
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
	row.Test, row.Bytes = test, size
	if m.kernels != nil {
		row.Grid = oneThread.String()
	}
	l.describe(&row)
	return row
}

func (r *pingpongRig) compare(ctx context.Context, size int) error {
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
		bare = m.rawTrial(ctx, &name, func(count int) (rawfabric.Timing, error) { return m.raw.RoundTrip(ctx, size, count) })
	}
	theirs, err := m.measure(m.meter.asBaseline(bare), c)
	if err != nil {
		return fmt.Errorf("the baseline: %w", err)
	}
	row := m.tripRow(test, size, value, l, name, theirs)
	if m.kernels != nil && !m.mapped() && m.pe.Rank() == 0 {
		flag, err := m.measureBaseline(bareFlag, m.kernels.flagTrips(ctx, m.timeout), tripCounts)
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
func (r *pingpongRig) rounds(ctx context.Context, size int) trial {
	byKernel := r.kernels != nil && !r.byHost
	return func(count int) (time.Duration, error) {
		used := size * (count + 1)
		return r.onPairs(ctx, phases{
			prepare: func() error {
				return errors.Join(r.writePattern(ctx, r.sendBuf.Array, used, r.sendSeed(), 0), r.writePattern(ctx, r.recvBuf.Array, used, r.peerSeed(), ^uint64(0)),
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
					return r.play(size, count, r.libraryOps(ctx, size))
				case r.memory == shmem.Host:
					return r.play(size, count, r.pointerOps(ctx, size))
				default:
					return r.play(size, count, r.driverOps(ctx, size))
				}
				args := []any{r.sendSeed(), r.peerSeed(), uint64(count), r.pe.Context(), int32(r.peer), r.leads,
					r.recvBuf.Array, r.sendBuf.Array, uint64(size), r.signal.Array}
				if r.bare {
					return r.kernels.time(ctx, "bare_pingpong", oneThread, append(args, r.recvBuf.bypass(true), r.signal.peerAddress)...)
				}
				return r.kernels.time(ctx, "pingpong", oneThread, append(args, r.laps.args()...)...)
			},
			check: func() error {
				return cmp.Or(r.checkPattern(ctx, r.recvBuf.Array, used, r.peerSeed()), r.laps.collect(count, byKernel))
			},
		})
	}
}

// pingpongOps are how the host sends payload i with its signal, and waits for the peer's.
type pingpongOps struct {
	send, await func(i int) error
	finish      func() error
}

func (r *pingpongRig) libraryOps(ctx context.Context, size int) pingpongOps {
	value, seed := make([]uint64, 1), r.sendSeed()
	return pingpongOps{
		send: func(i int) error {
			signal := shmem.Signal{Word: r.signal.Array, Value: uint64(i) + 1}
			if size != 8 {
				return r.recvBuf.PutSignalFromNBI(r.peer, i*size, r.sendBuf.Array, i*size, size, signal)
			}
			value[0] = word(seed, uint64(i))
			return r.recvBuf.PutSignal(r.peer, 8*i, recast[byte](value), signal)
		},
		await: func(i int) error {
			_, err := r.pe.SignalWait(ctx, r.signal.Array, 0, shmem.Greater, uint64(i))
			return err
		},
		finish: func() error { return r.pe.Quiet(ctx) },
	}
}

func (r *pingpongRig) pointerOps(ctx context.Context, size int) pingpongOps {
	sendBuf, flag, seed := r.sendBuf.Local(), &r.signal.Local()[0], r.sendSeed()
	ctx, cancel := r.boundBy(ctx, r.timeout)
	return pingpongOps{
		send: func(i int) error {
			if size == 8 {
				binary.NativeEndian.PutUint64(r.recvBuf.peer[8*i:], word(seed, uint64(i)))
			} else {
				copy(r.recvBuf.peer[i*size:][:size], sendBuf[i*size:])
			}
			atomic.StoreUint64(&r.signal.peer[0], uint64(i)+1)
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

func (r *pingpongRig) driverOps(ctx context.Context, size int) pingpongOps {
	c, seed := r.copier, r.sendSeed()
	ctx, cancel := r.boundBy(ctx, r.timeout)
	return pingpongOps{
		send: func(i int) error {
			if at := uint64(i * size); size == 8 {
				c.store(r.recvBuf.peerAddress+at, word(seed, uint64(i)))
			} else {
				c.keep(c.raw.Copy(r.recvBuf.peerAddress+at, r.sendBuf.ownAddress+at, uint64(size)))
			}
			c.store(r.signal.peerAddress, uint64(i)+1)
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
func (r *pingpongRig) play(size, count int, s pingpongOps) (_ time.Duration, err error) {
	defer release(&err, s.finish)
	var recvBuf store[byte] = r.recvBuf
	if r.memory == shmem.Host {
		recvBuf = arenaView{arena: &arena{host: r.recvBuf.Local()}}
	}
	value, got, seed := make([]uint64, 1), make([]byte, 8), r.peerSeed()
	receive := func(i int) error {
		if err := s.await(i); err != nil {
			return err
		}
		last := (i+1)*size - 1
		value[0] = word(seed, uint64(last/8))
		want := recast[byte](value)[:last%8+1]
		if err := recvBuf.CopyOut(got[:len(want)], last&^7); err != nil || bytes.Equal(got[:len(want)], want) {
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
