package shmem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/gpudirect"
	"github.com/warprail/warprail/pkg/gpu"
)

// way is how a PE's device heap is reached.
type way struct{ Path, Reason string }

// open sets the PE up. If it fails, the PE must still be closed.
func (pe *PE) open(ctx context.Context, p plan) (err error) {
	defer func() { err = rlimit.Diagnose(errs.Timeout(err)) }()
	pe.timeout, pe.logQueue = p.Timeout, p.logQueue
	driver, err := pe.chooseGPU(p)
	if err != nil {
		return err
	}
	if pe.memory, err = device.NewMemory(driver, p.Timeout); err != nil {
		return err
	}
	if err := pe.makeHeaps(ctx, p); err != nil {
		return err
	}
	whole, neighbours, err := pe.mapNeighbours(ctx, p)
	if err != nil {
		return err
	}
	cfg := proxy.Config{
		Rank: pe.Rank(), Size: pe.Size(), Mapped: pe.near, Islands: pe.teams.islands, Memory: pe.memory, HostHeap: pe.hostHeap, DeviceHeap: pe.deviceHeap, Layout: pe.layout,
		Ring: ring.Options{Slots: p.rig.ringSlots, Home: p.Queue}, Timeout: p.Timeout, PeerTimeout: p.PeerTimeout,
		Spin: p.Spin, Logger: p.Logger.With("pe", pe.Rank()), Stalled: pe.stalled, Accuse: pe.accuse, Inquire: pe.inquire, Desert: pe.desert,
	}
	cfg.Window = pe.tryGDRCopy(logs.For(cfg.Logger, logs.Memory))
	if pe.fabric.Transport = backend.IPC; !whole {
		if cfg.Endpoint, err = pe.openEndpoint(p); err != nil {
			return err
		}
		if cfg.Direct, err = pe.tryGPUDirect(p, driver, cfg.Endpoint); err != nil {
			return err
		}
		pe.fabric = cfg.Endpoint.Info()
	}
	pe.stalls.log = logs.For(cfg.Logger, logs.Stall)
	if pe.engine, err = proxy.New(ctx, cfg); err != nil {
		return err
	}
	if err := pe.makeTeams(ctx); err != nil {
		return err
	}
	if err := pe.connect(ctx, p, neighbours); err != nil {
		return err
	}
	pe.watching.Go(pe.watch)
	pe.group.Serve(pe.answer)
	pe.reportOn(p.reportSignal)
	logs.For(cfg.Logger, logs.Transport).Info("open", "transport", pe.fabric.Transport, "provider", pe.fabric.Provider,
		"device", pe.fabric.Device, "gpu", pe.noGPU == nil, "path", pe.way.Path, "why", pe.way.Reason)
	return nil
}

// chooseGPU returns nil for a PE without one, and keeps the reason.
func (pe *PE) chooseGPU(p plan) (device.GPU, error) {
	if p.rig.gpuOf != nil {
		return p.rig.gpuOf(pe.rank), nil
	}
	if p.rig.gpu != nil {
		return p.rig.gpu, nil
	}
	if p.siblings == nil {
		cudrv.ShareQueues(pe.group.LocalSize())
	}
	ordinal := p.gpu
	switch ordinal {
	case config.GPUNone:
		pe.noGPU = fmt.Errorf("%w: the GPU setting is none", ErrNotSupported)
		return nil, nil
	case config.GPUAuto:
		count, err := cudrv.Count()
		if errors.Is(err, ErrNotSupported) {
			pe.noGPU = err
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w; set %s=none to run without a GPU", err, config.EnvGPU)
		}
		ordinal = pe.group.LocalRank() % count
	}
	var err error
	if pe.device, err = gpu.Open(ordinal); err != nil {
		return nil, err
	}
	return device.Open(ordinal)
}

// wholePages rounds up to GPU pages, which the driver shares with nothing else, and so can hand to a
// NIC or to another process.
func wholePages(n uint64) uint64 {
	const page = 2 << 20
	return (n + page - 1) / page * page
}

func (pe *PE) makeHeaps(ctx context.Context, p plan) (err error) {
	hostSize := cmp.Or(p.HostHeapSize, p.HeapSize)
	pe.hostSized = p.HostHeapSize != 0
	if pe.noGPU == nil {
		hostSize = cmp.Or(p.HostHeapSize, config.DefaultHeapSize)
		pe.deviceHeap = ring.Heap{Size: pe.layOut(Device, p.HeapSize)}
		if pe.deviceHeap.Base, err = pe.memory.Alloc(wholePages(pe.deviceHeap.Size + 2*gdrcopy.Page)); err != nil {
			return fmt.Errorf("make a device heap of %s (%s): %w", config.FormatSize(p.HeapSize), config.EnvHeapSize, err)
		}
		pe.deviceHeap.Base += -pe.deviceHeap.Base % gdrcopy.Page
		if err := pe.memory.Zero(ctx, pe.deviceHeap.Base+pe.layout[Device].Reserve, reserveSizes[Device]); err != nil {
			return fmt.Errorf("set up the GPU: %w", err)
		}
		pe.memory.SetHeap(pe.deviceHeap.Base)
	}
	shared := p.forC || p.maps() && p.siblings == nil && pe.size > 1
	if pe.self, err = ipc.New(pe.memory, pe.layOut(Host, hostSize+p.more), pe.deviceHeap.Base, shared); err != nil {
		return fmt.Errorf("make a host heap of %s (%s): %w", config.FormatSize(hostSize), config.EnvHostHeapSize, err)
	}
	pe.hostHeap = pe.self.Host
	return nil
}

// tryGPUDirect returns the zero registration if the device heap is to be staged, and keeps the reason.
func (pe *PE) tryGPUDirect(p plan, driver device.GPU, ep transport.Endpoint) (r gpudirect.Registration, err error) {
	switch {
	case p.GPUDirect == "off":
		pe.way = way{"staged", "GPUDirect is set to off"}
		return r, nil
	case driver == nil:
		err = fmt.Errorf("GPUDirect needs a GPU: %w", pe.noGPU)
	default:
		r, err = gpudirect.On(ep, driver, pe.deviceHeap.Base, pe.deviceHeap.Size)
	}
	if err == nil {
		pe.way = way{"gpudirect", "registered by " + r.Method}
		return r, nil
	}
	if p.GPUDirect == "on" || !errors.Is(err, ErrNotSupported) {
		return r, errors.Join(err, ep.Close())
	}
	if pe.way = (way{"staged", err.Error()}); driver != nil && !ep.Info().OnCPU() {
		logs.For(p.Logger, logs.Transport).Warn("staging the device heap through host memory", "pe", pe.rank, "why", err)
	}
	return r, nil
}

// tryGDRCopy maps the device heap for the CPU's small stores. It returns nil where there is no GDRCopy.
func (pe *PE) tryGDRCopy(log *slog.Logger) *gdrcopy.Mapping {
	if pe.noGPU != nil {
		return nil
	}
	window, err := gdrcopy.Map(pe.deviceHeap.Base, pe.deviceHeap.Size)
	if err != nil {
		log.Info("small writes to the device heap go through the driver", "why", err)
		return nil
	}
	pe.memory.OnFree(window.Close)
	return window
}
