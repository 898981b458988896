package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
)

var (
	drainCounts = counts{1 << 14, maxCommands}
	tripCounts  = counts{8, 1 << 20}
)

func runQueue(ctx context.Context, p *plan) error {
	if p.env.Rank != 0 {
		return nil
	}
	row := Row{Transport: "none", Path: "ring", Memory: "host", PEs: 1, Bytes: p.sizes[0], Slots: p.ring.slots}
	if p.initiator == "host" {
		return hostQueue(ctx, p, row)
	}
	dev, absence := openGPU(p.env.GPU)
	dev, err := p.chooseGPU(dev, absence)
	if err != nil {
		return err
	}
	if dev == nil {
		if err := p.leaveOut(fmt.Errorf("the %s queues, which need a GPU: %w", strings.Join(p.ring.placements, ", "), absence)); err != nil {
			return err
		}
		return hostQueue(ctx, p, row)
	}
	row.Initiator, row.GPU = "kernel", dev.Info().Name
	return withKernels(dev, func(k *kernels) error {
		for _, row.Queue = range p.ring.placements {
			if err := kernelQueue(ctx, p, k, row); err != nil {
				return err
			}
		}
		return nil
	})
}

// leaveOut turns the absence of a queue placement that was not named into a note.
func (p *plan) leaveOut(why error) error {
	if p.named.queues || !errors.Is(why, errs.ErrNotSupported) {
		return why
	}
	_, err := fmt.Fprintf(p.out.notes, "left out of %s, %v\n", p.name, why)
	return err
}

func openGPU(setting string) (*gpu.Device, error) {
	ordinal, err := config.ParseGPU(setting)
	if err != nil {
		return nil, err
	}
	if ordinal == config.GPUNone {
		return nil, fmt.Errorf("%w: %s is none", errs.ErrNotSupported, config.EnvGPU)
	}
	return gpu.Open(max(ordinal, 0))
}

// compare measures two trials, and emits them as a row.
func (p *plan) compare(row Row, u unit, c counts, ours trial, baseline string, theirs trial) error {
	value, err := p.measure(ours, c)
	if err != nil {
		return err
	}
	base, err := p.measure(theirs, c)
	if err != nil {
		return fmt.Errorf("%s: %w", baseline, err)
	}
	return p.out.emit(row.with(u, value, baseline, base))
}

// ringRig is a real ring between kernels and a consumer that only checks.
type ringRig struct {
	*kernels
	seeds
	skew    uint64
	ring    *ring.Ring
	context ring.Context
	bare    *gpu.HostBuffer[[2]uint64]
}

func kernelQueue(ctx context.Context, p *plan, k *kernels, row Row) (err error) {
	timeout := max(p.timeout, 0)
	driver, err := device.Open(k.dev.Ordinal())
	if err != nil {
		return err
	}
	memory, err := device.NewMemory(driver, timeout)
	if err != nil {
		return err
	}
	defer release(&err, memory.Close)
	r := &ringRig{kernels: k, skew: p.skew}
	r.ring, err = ring.New(ctx, memory, ring.Options{Slots: p.ring.slots, Placement: row.Queue})
	if err != nil {
		return p.leaveOut(err)
	}
	defer r.ring.SetError(ring.Closed) // ends a kernel that an error left waiting
	r.context = r.ring.Context()
	r.context.TimeoutNanos, r.context.Size = uint64(timeout), 2
	r.context.Host = ring.Heap{Base: 1 << 40, Size: 8 * maxCommands} // only ever addressed
	if err := r.ring.SetExtent(ctx, memory, 0, r.context.Host.Size); err != nil {
		return err
	}
	r.bare, err = gpu.AllocHost[[2]uint64](k.dev, p.ring.slots)
	if err != nil {
		return err
	}
	defer release(&err, r.bare.Free)

	for _, g := range k.grids(p.shapes) {
		row.Test, row.Grid = "drain", g.String()
		err := p.compare(row, millions, drainCounts, r.through(ctx, "ring_drain", g, drain),
			"bare 16-byte stores to pinned memory", r.bareStores(ctx, g))
		if err != nil {
			return err
		}
	}
	row.Test, row.Grid = "round-trip", oneThread.String()
	return p.compare(row, microseconds, tripCounts, r.through(ctx, "ring_round_trip", oneThread, completeQuiets),
		bareFlag, k.flagTrips(ctx, p.timeout))
}

// consumer is drain or answer.
type consumer func(ctx context.Context, q queue, seed uint64, count int) error

func (r *ringRig) through(ctx context.Context, kernel string, g grid, consume consumer) trial {
	return func(count int) (time.Duration, error) {
		r.renew()
		return withConsumer(ctx, func(ctx context.Context) error {
			return consume(ctx, r.ring, r.seed(0), count)
		}, func(ctx context.Context) (time.Duration, error) {
			return r.time(ctx, kernel, g, r.seed(0)+r.skew, uint64(count), r.context)
		})
	}
}

func (r *ringRig) bareStores(ctx context.Context, g grid) trial {
	return func(count int) (time.Duration, error) {
		r.renew()
		slots := r.bare.Slice()
		mask := uint64(len(slots) - 1)
		clear(slots)
		elapsed, err := r.time(ctx, "bare_stores", g, r.seed(0), uint64(count), r.bare, mask)
		if err != nil {
			return 0, err
		}
		for i, s := range slots[:min(count, len(slots))] {
			if s[0]&mask != uint64(i) || s[1] != word(r.seed(0), s[0]) {
				return 0, fmt.Errorf("%w: slot %d holds %#x", errCorrupt, i, s)
			}
		}
		return elapsed, nil
	}
}

const bareFlag = "bare pinned-memory flag"

// The words of flag_round_trip.
const (
	flagPing, flagPong, flagQuit = 0, 16, 32
	flagWords                    = 48
)

// flagTrips times the least that a kernel can do to hear from the host.
func (k *kernels) flagTrips(ctx context.Context, timeout time.Duration) trial {
	var s seeds
	return func(count int) (time.Duration, error) {
		s.renew()
		flags, seed := k.flags.Slice(), s.seed(0)
		clear(flags)
		elapsed, err := withConsumer(ctx, func(ctx context.Context) error {
			return echo(ctx, &flags[flagPing], &flags[flagPong], seed, count)
		}, func(ctx context.Context) (time.Duration, error) {
			// As unsigned, the negative timeout that means none is as good as endless.
			return k.time(ctx, "flag_round_trip", oneThread, seed, uint64(count), k.flags, uint64(timeout))
		})
		atomic.StoreUint64(&flags[flagQuit], 1)
		return elapsed, err
	}
}

func echo(ctx context.Context, ping, pong *uint64, seed uint64, count int) error {
	var last uint64
	for i := range uint64(count) {
		for spin := (spinner{}); atomic.LoadUint64(ping) == last; {
			if err := spin.miss(ctx); err != nil {
				return err
			}
		}
		last = atomic.LoadUint64(ping)
		if last != word(seed, i) {
			return fmt.Errorf("%w: flag %d came as %#x", errCorrupt, i, last)
		}
		atomic.StoreUint64(pong, last)
	}
	return nil
}
