package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// member is one PE's part in a benchmark. PE i of the first half leads PE i of the second.
type member struct {
	*plan
	method // the plan's, with a meter on rank 0 only
	seeds
	pe *shmem.PE // nil in write and sendrecv
	// group carries the harness's own traffic, so that it wakes no proxy and completes no put.
	group   bootstrap.Group
	kernels *kernels // nil if the host initiates
	copier  *copier  // nil unless the heap is a mapped device heap
	peer    int      // negative for the last PE of an odd number
	leads   bool
	follows bool
	row     Row // what all rows share
	raw     rawfabric.Side
	threads *Threads
}

// onMembers calls body on each rank of the launcher's job, or else of a job in this process.
// Each needs that many bytes, if the memory under test is the host's.
func (p *plan) onMembers(ctx context.Context, bytes int, body func(context.Context, *member) error) error {
	if err := p.checkJob(bytes); err != nil {
		return err
	}
	serve := func(ctx context.Context, group bootstrap.Group) error {
		m := p.newMember(group)
		return m.withCPUs(ctx, func() error { return body(ctx, m) })
	}
	if p.env.Launched {
		return p.joined(ctx, serve)
	}
	return p.inProcess(ctx, serve, func(_ context.Context, rank func(int) error) error {
		var all errgroup.Group
		for i := range p.pes {
			all.Go(func() error { return rank(i) })
		}
		return all.Wait()
	})
}

// onPEs is onMembers with a PE on each rank.
func (p *plan) onPEs(ctx context.Context, bytes int, body func(context.Context, *member) error) error {
	if err := p.checkJob(bytes); err != nil {
		return err
	}
	cfg := shmem.Config{Transport: p.transport, Rails: p.rails, RailPolicy: p.policy, Queue: p.queue, Timeout: p.timeout}
	if p.memory == shmem.Host && p.initiator == "host" {
		cfg.GPU = "none"
	}
	if p.env.Launched {
		return p.joined(ctx, func(ctx context.Context, group bootstrap.Group) (err error) {
			pe, err := shmem.Open(ctx, cfg)
			if err != nil {
				return err
			}
			defer release(&err, pe.Close)
			return p.serve(ctx, pe, group, body)
		})
	}
	pes := make([]*shmem.PE, p.pes)
	serve := func(ctx context.Context, group bootstrap.Group) error {
		return p.serve(ctx, pes[group.Rank()], group, body)
	}
	return p.inProcess(ctx, serve, func(ctx context.Context, rank func(int) error) error {
		return shmem.Run(ctx, p.pes, cfg, func(pe *shmem.PE) error {
			pes[pe.Rank()] = pe
			return rank(pe.Rank())
		})
	})
}

// checkJob refuses a job of one PE, and heaps of that many bytes if they would swamp this host.
func (p *plan) checkJob(bytes int) error {
	if p.pes < 2 {
		return fmt.Errorf("%w: it needs 2 or more PEs, and has %d", errs.ErrOutOfRange, p.pes)
	}
	if p.env.Launched || p.memory == shmem.Device {
		return nil
	}
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return err
	}
	if uint64(bytes)*uint64(p.pes) > host.Totalram*uint64(host.Unit)/2 {
		return fmt.Errorf("%w: %d heaps of %s are over half of this host's memory; lower --pes, --sizes or --count",
			errs.ErrOutOfRange, p.pes, config.FormatSize(uint64(bytes)))
	}
	return nil
}

// inProcess has start call serve for each rank. The first failure stops the others.
func (p *plan) inProcess(ctx context.Context, serve func(context.Context, bootstrap.Group) error,
	start func(ctx context.Context, rank func(int) error) error,
) error {
	groups := bootstrap.InProcess(p.pes)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := start(ctx, func(rank int) error {
		err := serve(ctx, groups[rank])
		if err != nil {
			cancel(fmt.Errorf("PE %d: %w", rank, err))
		}
		return err
	})
	err = cmp.Or(context.Cause(ctx), err)
	for _, group := range groups {
		release(&err, func() error { return group.Leave(nil) })
	}
	return err
}

// joined calls serve as this process's rank of the launcher's job.
func (p *plan) joined(ctx context.Context, serve func(context.Context, bootstrap.Group) error) (err error) {
	joining, cancel := p.bound(ctx)
	defer cancel()
	group, err := p.job.Join(joining, launcher.Options{Interface: p.env.Interface, PeerTimeout: max(p.env.PeerTimeout, 0)})
	if err != nil {
		return err
	}
	defer release(&err, func() error { return group.Leave(nil) })
	return serve(ctx, group)
}

// bound limits a wait for other PEs, which may be busy for a whole measurement.
func (p *plan) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return p.boundBy(ctx, p.env.Timeout)
}

// boundBy limits ctx to a time, which may be config.NoTimeout.
func (p *plan) boundBy(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == config.NoTimeout {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %v", errs.ErrTimeout, limit))
}

func (p *plan) newMember(group bootstrap.Group) *member {
	rank, pairs := group.Rank(), group.Size()/2
	m := &member{plan: p, method: p.method, group: group, peer: -1}
	if rank != 0 {
		m.meter = nil
	}
	if rank < 2*pairs {
		m.peer, m.leads, m.follows = (rank+pairs)%(2*pairs), rank < pairs, rank >= pairs
	}
	return m
}

// serve makes a member of a PE, loads its kernels, and calls body.
func (p *plan) serve(ctx context.Context, pe *shmem.PE, group bootstrap.Group, body func(context.Context, *member) error) error {
	m := p.newMember(group)
	m.pe = pe
	dev, err := p.chooseGPU(pe.GPU())
	if err != nil {
		return err
	}
	route, err := m.commonRoute(ctx)
	if err != nil {
		return err
	}
	rails, devices, _ := config.ParseRails(p.rails) // checked with the options
	m.row = Row{Initiator: "host", Transport: route.Transport, Path: route.Path, Memory: p.memory.String(), PEs: pe.Size(),
		Policy: p.policyOf(rails), Queue: p.queue}
	if !m.mapped() {
		raw, err := m.rawConfig(route.Transport, strings.Join(devices, ","))
		if err != nil {
			return err
		}
		m.raw, m.row.Rails = rawfabric.Side{Config: raw, Initiator: m.leads, Exchange: m.exchange}, rails
		var nics []string
		for _, rail := range pe.Stats().Rails {
			nics = append(nics, rail.Device)
		}
		m.row.Link = linkSpeed(sysClass, nics)
	}
	var copies *gpu.Device
	if own, err := pe.GPU(); err == nil {
		m.row.GPU = own.Info().Name
		// moe gets no copier: it has many PEs, and each stream takes one of the GPU's few hardware queues.
		if m.mapped() && p.memory == shmem.Device && p.name != benchMoE {
			copies = own
		}
	}
	if dev != nil {
		m.row.Initiator = "kernel"
	}
	// Each trial starts with a barrier, so every PE has loaded its kernels before any of them waits.
	return withProgram(dev, p.program(), func(k *kernels) error {
		return withCopier(copies, func(c *copier) error {
			m.kernels, m.copier = k, c
			m.begin("", m.sizes[0])
			if err := m.withCPUs(ctx, func() error { return body(ctx, m) }); err != nil {
				return err
			}
			return pe.Barrier(ctx)
		})
	})
}

// commonRoute returns the route to the peer. All pairs must run the same baseline, so a PE takes another
// pair's route if that is over a network and its own is mapped, or if it has no peer.
func (m *member) commonRoute(ctx context.Context) (shmem.Route, error) {
	mine, err := m.pe.Route(max(m.peer, 0), m.memory)
	for rank := 0; (m.collective() || m.name == benchMoE) && err == nil && mine.Path == pathMapped && rank < m.pes; rank++ {
		mine, err = m.pe.Route(rank, m.memory) // a collective counts as mapped only if every PE is
	}
	if err != nil {
		return mine, err
	}
	all, err := gatherJSON(ctx, m, mine)
	if err != nil || m.peer >= 0 && mine.Path != pathMapped {
		return mine, err
	}
	for _, mine = range all[:len(all)&^1] { // the PEs that have a peer
		if mine.Path != pathMapped {
			break
		}
	}
	return mine, nil
}

func (m *member) mapped() bool { return m.row.Path == pathMapped }

// report emits a row, on rank 0.
func (m *member) report(row Row) error {
	if m.group.Rank() != 0 {
		return nil
	}
	row.Threads = m.threads
	return m.out.emit(row)
}

// begin tells the meter of a test whose operations each move that many bytes.
func (m *member) begin(test string, bytes int) { m.meter.begin(test, bytes, m.row) }

// note says what is left out and why, once, on rank 0.
func (m *member) note(format string, args ...any) (err error) {
	text := fmt.Sprintf(format, args...)
	if m.group.Rank() == 0 && !slices.Contains(m.out.noted, text) {
		m.out.noted = append(m.out.noted, text)
		_, err = fmt.Fprintf(m.out.notes, "left out of %s, %s\n", m.name, text)
	}
	return err
}
