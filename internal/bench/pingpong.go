package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/fabric"
	"github.com/warprail/warprail/pkg/shmem"
)

// rally is the memory of a ping-pong.
type rally struct {
	*member
	inbox, outbox *shmem.Array[byte]
	signal        *shmem.Array[uint64]
}

func runPingpong(ctx context.Context, p *plan) error {
	box := 0
	for _, size := range p.sizes {
		box = max(box, size*(1+p.spanning(size).most))
	}
	return p.onPEs(ctx, 2*box, func(ctx context.Context, m *member) (err error) {
		r := rally{member: m}
		if r.inbox, err = shmem.Alloc[byte](ctx, m.pe, box, p.memory); err != nil {
			return err
		}
		if r.outbox, err = shmem.Alloc[byte](ctx, m.pe, box, p.memory); err != nil {
			return err
		}
		if r.signal, err = shmem.Alloc[uint64](ctx, m.pe, 1, p.memory); err != nil {
			return err
		}
		for _, size := range p.sizes {
			if err := r.compare(ctx, size); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r rally) compare(ctx context.Context, size int) error {
	c := r.spanning(size)
	ours, err := r.measure(r.rounds(ctx, size), c)
	if err != nil {
		return err
	}
	var baseline string
	raw, err := r.measure(r.baseline(ctx, &baseline, func(count int) (fabric.Timing, error) {
		return r.raw.RoundTrip(ctx, size, count)
	}), c)
	if err != nil {
		return err
	}
	row := r.row.with(microseconds, ours, baseline, raw)
	row.Test, row.Bytes = "round-trip", size
	if r.kernels != nil && r.pe.Rank() == 0 {
		flag, err := r.measure(r.kernels.flagTrips(ctx, r.timeout), tripCounts)
		if err != nil {
			return fmt.Errorf("%s: %w", bareFlag, err)
		}
		row.Grid, row.Baseline = oneThread.String(), baseline+" + 2 x "+bareFlag
		row.BaselineParts = []Part{{baseline, 1, row.BaselineValue}, {bareFlag, 2, flag.median(microseconds)}}
		row.BaselineValue += 2 * flag.median(microseconds)
	}
	if _, err := r.slowest(ctx, 0); err != nil { // the others rest while rank 0 times its flag
		return err
	}
	return r.report(row)
}

// rounds times count round trips, after one that lets both sides get going. The receiver checks
// the end of each payload as it goes, and all of every payload once the clock has stopped.
func (r rally) rounds(ctx context.Context, size int) trial {
	return func(count int) (time.Duration, error) {
		used := size * (count + 1)
		return r.together(ctx, phases{
			prepare: func() error {
				return errors.Join(fill(r.outbox, used, pattern(r.sendSeed())), fill(r.inbox, used, poison(r.peerSeed())),
					r.signal.CopyIn(0, []uint64{0}))
			},
			timed: func() (time.Duration, error) {
				if r.kernels == nil {
					return r.play(ctx, size, count)
				}
				return r.kernels.time(ctx, "pingpong", oneThread, r.sendSeed(), r.peerSeed(), uint64(count),
					r.pe.Context(), int32(r.peer), r.leads, r.inbox, r.outbox, uint64(size), r.signal)
			},
			check: func() error { return verify(r.inbox, used, pattern(r.peerSeed())) },
		})
	}
}

// play is the host's form of the pingpong kernel.
func (r rally) play(ctx context.Context, size, count int) (time.Duration, error) {
	value, got := make([]uint64, 1), make([]byte, 8)
	send := func(i int) error {
		signal := shmem.Signal{Word: r.signal, Value: uint64(i) + 1}
		if size != 8 {
			return r.inbox.PutSignalFromNBI(r.peer, i*size, r.outbox, i*size, size, signal)
		}
		value[0] = word(r.sendSeed(), uint64(i))
		return r.inbox.PutSignal(r.peer, 8*i, recast[byte](value), signal)
	}
	receive := func(i int) error {
		if _, err := r.pe.SignalWait(ctx, r.signal, 0, shmem.Greater, uint64(i)); err != nil {
			return err
		}
		last := (i+1)*size - 1
		value[0] = word(r.peerSeed(), uint64(last/8))
		want := recast[byte](value)[:last%8+1]
		if err := r.inbox.CopyOut(got[:len(want)], last&^7); err != nil || bytes.Equal(got[:len(want)], want) {
			return err
		}
		return fmt.Errorf("%w: payload %d was wrong when its signal came", errCorrupt, i)
	}
	first, second := send, receive
	if r.follows {
		first, second = receive, send
	}
	var start time.Time
	for i := range count + 1 {
		if i == 1 {
			start = time.Now()
		}
		if err := first(i); err != nil {
			return 0, err
		}
		if err := second(i); err != nil {
			return 0, err
		}
	}
	elapsed := time.Since(start)
	return elapsed, r.pe.Quiet(ctx)
}
