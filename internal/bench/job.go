package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/backend"
	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/fabric"
	"github.com/warprail/warprail/internal/settings"
	"github.com/warprail/warprail/pkg/shmem"
)

const (
	// spareHeap holds signal words and the padding between arrays.
	spareHeap = 1 << 20
	// settleTime is longer than an idle proxy keeps polling.
	settleTime = 10 * time.Millisecond
)

// member is one PE's part in a benchmark. PE i of the first half leads PE i of the second.
type member struct {
	*plan
	seeds
	pe *shmem.PE
	// group carries the harness's own traffic, so that it wakes no proxy and completes no put.
	group   bootstrap.Group
	kernels *kernels // nil if the host initiates
	peer    int      // negative for the odd PE out
	leads   bool
	follows bool
	row     Row // what all rows share
	raw     fabric.Side
}

// onPEs calls body on each PE of the launcher's job, or else of a job in this process.
// The heap under test holds that many bytes.
func (p *plan) onPEs(ctx context.Context, bytes int, body func(context.Context, *member) error) error {
	if p.pes < 2 {
		return fmt.Errorf("%w: it needs 2 or more PEs, and has %d", errs.ErrOutOfRange, p.pes)
	}
	cfg := shmem.Config{Transport: p.transport, Timeout: p.timeout, HeapSize: spareHeap, HostHeapSize: spareHeap}
	if p.memory == shmem.Device {
		cfg.HeapSize += uint64(bytes)
	} else {
		cfg.HostHeapSize += uint64(bytes)
		if p.initiator == "host" {
			cfg.GPU = "none"
		}
	}
	if p.env.Launched {
		return p.onLaunchedPE(ctx, cfg, body)
	}
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return err
	}
	if cfg.HostHeapSize*uint64(p.pes) > host.Totalram*uint64(host.Unit)/2 {
		return fmt.Errorf("%w: %d heaps of %s are over half of this host's memory; lower --pes, --sizes or --count",
			errs.ErrOutOfRange, p.pes, settings.FormatSize(uint64(bytes)))
	}
	groups := bootstrap.InProcess(p.pes)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := shmem.Run(ctx, p.pes, cfg, func(pe *shmem.PE) error {
		err := p.serve(ctx, pe, groups[pe.Rank()], body)
		if err != nil {
			cancel(fmt.Errorf("PE %d: %w", pe.Rank(), err))
		}
		return err
	})
	err = cmp.Or(context.Cause(ctx), err)
	for _, group := range groups {
		release(&err, func() error { return group.Leave(nil) })
	}
	return err
}

func (p *plan) onLaunchedPE(ctx context.Context, cfg shmem.Config, body func(context.Context, *member) error) (err error) {
	joining, cancel := p.bound(ctx)
	defer cancel()
	env := p.env
	group, err := bootstrap.Join(joining, bootstrap.Options{
		Rank: env.Rank, Size: env.Size, Rendezvous: env.Rendezvous, Token: env.Token, Interface: env.Interface,
	})
	if err != nil {
		return err
	}
	defer release(&err, func() error { return group.Leave(nil) })
	pe, err := shmem.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer release(&err, pe.Close)
	return p.serve(ctx, pe, group, body)
}

// bound limits a wait for other PEs, which may be busy for a whole measurement.
func (p *plan) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.env.Timeout == settings.NoTimeout {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, p.env.Timeout)
}

func (p *plan) serve(ctx context.Context, pe *shmem.PE, group bootstrap.Group, body func(context.Context, *member) error) error {
	rank, pairs := pe.Rank(), pe.Size()/2
	m := &member{plan: p, pe: pe, group: group, peer: -1}
	if rank < 2*pairs {
		m.peer, m.leads, m.follows = (rank+pairs)%(2*pairs), rank < pairs, rank >= pairs
	}
	dev, err := p.chooseGPU(pe.GPU())
	if err != nil {
		return err
	}
	route, err := pe.Route(max(m.peer, 0), p.memory)
	if err != nil {
		return err
	}
	spec, err := backend.Parse(route.Transport)
	if err != nil {
		return err
	}
	m.raw = fabric.Side{Config: fabric.Config{Provider: spec.Name, Address: group.Address()}, Initiator: m.leads, Exchange: m.exchange}
	m.row = Row{Initiator: "host", Transport: route.Transport, Path: route.Path, Memory: p.memory.String(), PEs: pe.Size()}
	if own, err := pe.GPU(); err == nil {
		m.row.GPU = own.Info().Name
	}
	if dev != nil {
		m.row.Initiator = "kernel"
	}
	// Each trial starts with a barrier, so every PE has loaded its kernels before any of them waits.
	return withKernels(dev, func(k *kernels) error {
		m.kernels = k
		if err := body(ctx, m); err != nil {
			return err
		}
		return pe.Barrier(ctx)
	})
}

// report emits a row, on rank 0.
func (m *member) report(row Row) error {
	if m.pe.Rank() != 0 {
		return nil
	}
	return m.emit(row)
}

// sendSeed is the seed of what this PE sends, and peerSeed that of what it should receive.
func (m *member) sendSeed() uint64 { return m.seed(m.pe.Rank()) + m.skew }
func (m *member) peerSeed() uint64 { return m.seed(m.peer) }

// phases are one PE's steps in a trial.
type phases struct {
	prepare func() error
	timed   func() (time.Duration, error)
	check   func() error
}

// together runs a trial on all pairs at once, and gives every PE the slowest leader's time.
func (m *member) together(ctx context.Context, steps phases) (elapsed time.Duration, err error) {
	m.renew()
	paired := m.peer >= 0
	if paired {
		if err := steps.prepare(); err != nil {
			return 0, err
		}
	}
	if err := m.pe.Barrier(ctx); err != nil {
		return 0, err
	}
	if paired {
		if elapsed, err = steps.timed(); errors.Is(err, errKernel) {
			err = cmp.Or(m.pe.Quiet(ctx), err) // the PE knows the cause
		}
		if err != nil {
			return 0, err
		}
	}
	if elapsed, err = m.slowest(ctx, elapsed); err != nil {
		return 0, err
	}
	if paired {
		if err := steps.check(); err != nil {
			return 0, err
		}
	}
	_, err = m.slowest(ctx, 0) // no figure counts until every PE has checked
	return elapsed, err
}

// baseline makes a trial of a raw loop in C, which all pairs run at once while the proxies sleep.
// It stores what the loop says that it timed in method.
func (m *member) baseline(ctx context.Context, method *string, run func(count int) (fabric.Timing, error)) trial {
	return func(count int) (elapsed time.Duration, err error) {
		time.Sleep(settleTime)
		var timing fabric.Timing
		if m.peer >= 0 {
			if timing, err = run(count); err != nil {
				return 0, err
			}
		}
		*method = "raw " + timing.Method
		return m.slowest(ctx, timing.Elapsed)
	}
}

// The first byte of a contribution to the group.
const (
	tagExchange = iota
	tagTime
)

func (m *member) gather(ctx context.Context, tag byte, mine []byte) ([][]byte, error) {
	ctx, cancel := m.bound(ctx)
	defer cancel()
	all, err := m.group.AllGather(ctx, append([]byte{tag}, mine...))
	for rank, part := range all {
		if len(part) == 0 || part[0] == tagTime && len(part) != 9 {
			return nil, fmt.Errorf("%w: PE %d is not running this benchmark", errs.ErrMismatch, rank)
		}
	}
	return all, err
}

func (m *member) exchange(ctx context.Context, mine []byte) ([]byte, error) {
	all, err := m.gather(ctx, tagExchange, mine)
	if err != nil {
		return nil, err
	}
	return all[m.peer][1:], nil
}

// slowest waits, without polling, for every PE to call it, and returns the longest of the leaders'
// times. Meanwhile it sits out the exchanges of the others.
func (m *member) slowest(ctx context.Context, mine time.Duration) (time.Duration, error) {
	if !m.leads {
		mine = 0
	}
	for {
		all, err := m.gather(ctx, tagTime, binary.LittleEndian.AppendUint64(nil, uint64(mine)))
		if err != nil {
			return 0, err
		}
		longest, came := time.Duration(0), 0
		for _, part := range all {
			if part[0] == tagTime {
				longest, came = max(longest, time.Duration(binary.LittleEndian.Uint64(part[1:]))), came+1
			}
		}
		if came == len(all) {
			return longest, nil
		}
	}
}
