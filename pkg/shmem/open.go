package shmem

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/warprail/warprail/internal/cudrv"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/gpudirect"
	"github.com/warprail/warprail/internal/heap"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/ring"
	"github.com/warprail/warprail/internal/settings"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/wire"
	"github.com/warprail/warprail/pkg/gpu"
)

// terms are what every PE of a job must have in common.
type terms struct {
	Wire                 int
	Transport, Provider  string
	HostHeap, DeviceHeap uint64
}

func (t terms) String() string {
	device := "no GPU"
	if t.DeviceHeap != 0 {
		device = "a device heap of " + settings.FormatSize(t.DeviceHeap)
	}
	return fmt.Sprintf("a host heap of %s, %s, %s (%s) and wire format %d",
		settings.FormatSize(t.HostHeap), device, t.Transport, t.Provider, t.Wire)
}

// introduction is what a PE tells the others as it opens.
type introduction struct {
	Terms terms
	Host  string
	Card  proxy.Card
	Way   way
}

// way is how a PE's device heap is reached.
type way struct{ Path, Reason string }

// open sets the PE up. If it fails, the PE must still be closed.
func (pe *PE) open(ctx context.Context, p plan) error {
	driver, err := pe.chooseGPU(p)
	if err != nil {
		return err
	}
	if pe.memory, err = device.NewMemory(driver, p.Timeout); err != nil {
		return err
	}
	cfg := proxy.Config{
		Rank: pe.Rank(), Size: pe.Size(), Memory: pe.memory, RingSlots: p.rig.ringSlots,
		Timeout: p.Timeout, Spin: p.Spin, Logger: p.Logger.With("pe", pe.Rank()),
	}
	if err = pe.makeHeaps(p); err == nil {
		cfg.HostHeap, cfg.DeviceHeap = pe.hostHeap, pe.deviceHeap
		cfg.Endpoint, err = pe.openEndpoint(p)
	}
	if err == nil {
		cfg.Direct, err = pe.tryGPUDirect(p, driver, cfg.Endpoint)
	}
	if err != nil {
		return errors.Join(err, pe.memory.Close())
	}
	pe.fabric = cfg.Endpoint.Info()
	if pe.engine, err = proxy.New(ctx, cfg); err != nil {
		return err
	}
	if err := pe.meet(ctx, p); err != nil {
		return err
	}
	pe.watching.Go(pe.watch)
	cfg.Logger.Info("open", "transport", pe.fabric.Transport, "provider", pe.fabric.Provider,
		"device", pe.fabric.Device, "gpu", pe.noGPU == nil, "path", pe.way.Path, "why", pe.way.Reason)
	return nil
}

// chooseGPU returns nil for a PE without one, and keeps the reason.
func (pe *PE) chooseGPU(p plan) (device.GPU, error) {
	if p.rig.gpu != nil {
		return p.rig.gpu, nil
	}
	ordinal := p.gpu
	switch ordinal {
	case settings.GPUNone:
		pe.noGPU = fmt.Errorf("%w: the GPU setting is none", ErrNotSupported)
		return nil, nil
	case settings.GPUAuto:
		count, err := cudrv.Count()
		if errors.Is(err, ErrNotSupported) {
			pe.noGPU = err
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w; set %s=none to run without a GPU", err, settings.EnvGPU)
		}
		ordinal = pe.group.LocalRank() % count
	}
	var err error
	if pe.device, err = gpu.Open(ordinal); err != nil {
		return nil, err
	}
	return device.Open(ordinal)
}

func (pe *PE) makeHeaps(p plan) (err error) {
	hostSize := cmp.Or(p.HostHeapSize, p.HeapSize)
	pe.hostSized = p.HostHeapSize != 0
	if pe.noGPU == nil {
		hostSize = cmp.Or(p.HostHeapSize, settings.DefaultHeapSize)
		pe.deviceHeap = ring.Heap{Size: heap.Round(p.HeapSize)}
		// Whole GPU pages, which the driver shares with nothing else, and so can hand to a NIC.
		const page = 2 << 20
		if pe.deviceHeap.Base, err = pe.memory.Alloc((pe.deviceHeap.Size + page - 1) / page * page); err != nil {
			return fmt.Errorf("make a device heap of %s (%s): %w", settings.FormatSize(p.HeapSize), settings.EnvHeapSize, err)
		}
		pe.heaps[Device] = heap.New(pe.deviceHeap.Size)
	}
	if pe.hostHeap, err = pe.memory.Map(heap.Round(hostSize)); err != nil {
		return fmt.Errorf("make a host heap of %s (%s): %w", settings.FormatSize(hostSize), settings.EnvHostHeapSize, err)
	}
	pe.heaps[Host] = heap.New(heap.Round(hostSize))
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
		p.Logger.Warn("staging the device heap through host memory", "pe", pe.rank, "why", err)
	}
	return r, nil
}

// meet checks that the PEs agree, and returns once all their proxies run.
func (pe *PE) meet(ctx context.Context, p plan) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	mine := introduction{
		Terms: terms{wire.Version, pe.fabric.Transport, pe.fabric.Provider, uint64(len(pe.hostHeap.Bytes)), pe.deviceHeap.Size},
		Host:  host,
		Way:   pe.way,
		Card:  pe.engine.Card(),
	}
	text, err := json.Marshal(mine)
	if err != nil {
		return err
	}
	all, err := pe.group.AllGather(ctx, text)
	if err != nil {
		return err
	}
	cards, neighbours := make([]proxy.Card, len(all)), 0
	for rank, text := range all {
		var theirs introduction
		if err := json.Unmarshal(text, &theirs); err != nil {
			return &PeerError{Rank: rank, Err: err}
		}
		if theirs.Terms != mine.Terms {
			return &PeerError{Rank: rank, Err: fmt.Errorf("%w: it has %v, and PE %d has %v", ErrMismatch, theirs.Terms, pe.Rank(), mine.Terms)}
		}
		pe.ways = append(pe.ways, theirs.Way)
		if cards[rank] = theirs.Card; theirs.Host == host {
			neighbours++
		}
	}
	place := func(roomy bool) (int, error) { return pe.proxyCPU(p, neighbours, roomy) }
	if err := pe.engine.Start(cards, neighbours, place); err != nil {
		return err
	}
	_, err = pe.group.AllGather(ctx, nil)
	return err
}
