package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/core/teamgpu"
	"github.com/warprail/warprail/internal/core/teamsync"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// opener sets up a PE that has joined its job.
type opener struct {
	*plan
	pe *PE

	gpuPCI     string       // the bus address of the PE's GPU, or empty
	localRanks []int        // the PEs on this host
	devicePath devicePath   // of this PE
	kernels    *teamgpu.Job // what the PEs have agreed for their collectives on GPUs
}

// open sets the PE up. If it fails, the PE must still be closed.
func (o *opener) open(ctx context.Context) (err error) {
	defer func() { err = rlimit.Diagnose(errs.Timeout(err)) }()
	pe, log := o.pe, o.Logger.With("pe", o.pe.Rank())
	pe.locks.timeout, pe.logQueue, pe.reporter.log = o.Timeout, o.logQueue, logs.For(log, logs.Stall)
	o.kernels = new(teamgpu.Job)
	gpu, err := o.chooseGPU()
	if err != nil {
		return err
	}
	pe.heaps.Memory, err = device.NewMemory(gpu, o.Timeout)
	if err != nil {
		return err
	}
	if err := o.makeHeaps(ctx); err != nil {
		return err
	}
	allMapped, err := o.mapLocalPeers(ctx)
	if err != nil {
		return err
	}
	pe.growth = growthSettings{o.Timeout, len(o.localRanks)}
	if err := o.makeProxy(ctx, gpu, allMapped, log); err != nil {
		return err
	}
	o.kernels.Engine, o.kernels.Heaps = pe.engine, &pe.heaps
	if o.kernels.Reserve.HasDirectWindows() {
		staged, err := allGather(ctx, pe.group, pe.engine.Staged())
		if err != nil {
			return err
		}
		o.kernels.GPUDirect = !slices.Contains(staged, true)
	}
	teams := team.Config{
		GPU: o.kernels, Engine: pe.engine, Syncs: pe.syncs, Heaps: &pe.heaps, AskOutcome: pe.events.askOutcome,
		// Only two members know of a mismatch of lengths, and the others would wait for them in vain.
		FinishMessages: func(ctx context.Context) error { return pe.awaitMessages(ctx, false) },
	}
	if err := pe.teams.Init(ctx, teams, o.localRanks); err != nil {
		return err
	}
	if err := o.connect(ctx); err != nil {
		return err
	}
	pe.background.Go(pe.events.watchExits)
	pe.group.Serve(pe.events.handle)
	pe.reporter.logOn(o.reportSignal)
	fabric := pe.routes.fabric
	logs.For(log, logs.Transport).Info("open", "transport", fabric.Transport, "provider", fabric.Provider,
		"device", fabric.Device, "gpu", pe.heaps.NoGPU == nil, "path", o.devicePath.Path, "why", o.devicePath.Reason)
	return nil
}

// makeProxy makes the PE's proxy, with an endpoint unless all PEs are mapped. It does not start it.
func (o *opener) makeProxy(ctx context.Context, gpu device.GPU, allMapped bool, log *slog.Logger) (err error) {
	pe, h := o.pe, &o.pe.heaps
	cfg := proxy.Config{
		Rank: h.Rank, Size: h.Size, Mapped: h.Mapped, Memory: h.Memory, Heaps: rma.Heaps{Host: h.Host, Device: h.Device, Layout: h.Layout},
		Ring:    ring.Options{Slots: cmp.Or(o.hooks.RingSlots, ring.DefaultSlots), Placement: o.Queue},
		Timeout: o.Timeout, PeerTimeout: o.PeerTimeout, Spin: o.Spin, Logger: log,
		Stalled: pe.reporter.logTimeout, Suspect: pe.events.suspect, Inquire: pe.events.queryProgress,
	}
	pe.routes.fabric.Transport = backend.IPC
	if !allMapped {
		cfg.Endpoint, err = o.openEndpointOnGPU(gpu)
		if err != nil {
			return err
		}
		if !cfg.Endpoint.Info().OnCPU() {
			h.Self.InsistOnHugePages()
		}
		cfg.Direct, err = o.tryGPUDirect(gpu, cfg.Endpoint)
		if err != nil {
			return err
		}
		pe.routes.fabric = cfg.Endpoint.Info()
	}
	pe.engine, err = proxy.New(ctx, cfg)
	pe.rma.engine, h.Extents = pe.engine, &pe.engine.Shared.Extents
	pe.syncs = teamsync.New(teamsync.Config{Engine: pe.engine, Rank: h.Rank, Size: h.Size, Domains: h.Domains, Revoke: pe.events.revoke})
	return err
}

// openEndpointOnGPU is openEndpoint with the PE's GPU current. libfabric's EFA provider allocates device
// memory as it loads, whichever provider is asked for.
func (o *opener) openEndpointOnGPU(gpu device.GPU) (ep transport.Endpoint, err error) {
	if o.gpuPCI == "" {
		return o.openEndpoint()
	}
	failed := device.Driver(gpu).WhileCurrent(func() { ep, err = o.openEndpoint() })
	if failed != nil && ep != nil {
		return nil, errors.Join(failed, ep.Close())
	}
	return ep, cmp.Or(err, failed)
}

// chooseGPU returns nil for a PE without one, and keeps the reason.
func (o *opener) chooseGPU() (device.GPU, error) {
	group, h := o.pe.group, &o.pe.heaps
	if o.hooks.GPU != nil {
		return o.hooks.GPU(h.Rank), nil
	}
	if o.siblings == nil {
		cudrv.ShareQueues(group.LocalSize())
	}
	ordinal := o.gpu
	switch ordinal {
	case config.GPUNone:
		h.NoGPU = fmt.Errorf("%w: the GPU setting is none", errs.ErrNotSupported)
		return nil, nil
	case config.GPUAuto:
		count, err := cudrv.Count()
		if errors.Is(err, errs.ErrNotSupported) {
			h.NoGPU = err
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w; set %s=none to run without a GPU", err, config.EnvGPU)
		}
		ordinal = group.LocalRank() % count
	}
	if o.OpenGPU != nil {
		handle, err := o.OpenGPU(ordinal)
		if err != nil {
			return nil, err
		}
		h.GPUHandle = handle
	}
	gpu, err := device.Open(ordinal)
	if err != nil {
		return nil, err
	}
	o.gpuPCI = device.Driver(gpu).PCI()
	return gpu, nil
}

// makeHeaps reserves the heaps, of which only the reserves have memory until the first allocation.
func (o *opener) makeHeaps(ctx context.Context) (err error) {
	if err := o.layOutHeaps(ctx); err != nil {
		return err
	}
	h := &o.pe.heaps
	shared := o.HostHeapFile || o.mapsPeers() && o.siblings == nil && h.Size > 1
	h.Self, err = ipc.New(h.Memory, h.Range(memref.Host), h.Range(memref.Device), shared)
	if err != nil {
		return err
	}
	h.Host = h.Self.Host
	if h.NoGPU != nil {
		return nil
	}
	h.Device = ring.Heap{Base: h.Self.Device, Size: h.Range(memref.Device).Size}
	if err := h.Memory.Zero(ctx, h.Device.Base+h.Layout[memref.Device].Reserve, h.ReserveSize(memref.Device)); err != nil {
		return fmt.Errorf("set up the GPU: %w", err)
	}
	return nil
}
