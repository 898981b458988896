package shmem

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/warprail/warprail/internal/backend"
	"github.com/warprail/warprail/internal/cudrv"
	"github.com/warprail/warprail/internal/device"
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
}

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
	if err != nil {
		return errors.Join(err, pe.memory.Close())
	}
	pe.fabric = cfg.Endpoint.Info()
	if pe.engine, err = proxy.New(ctx, cfg); err != nil {
		return err
	}
	if err := pe.meet(ctx); err != nil {
		return err
	}
	pe.watching.Go(pe.watch)
	cfg.Logger.Info("open", "transport", pe.fabric.Transport, "provider", pe.fabric.Provider,
		"device", pe.fabric.Device, "gpu", pe.noGPU == nil)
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
		if pe.deviceHeap.Base, err = pe.memory.Alloc(pe.deviceHeap.Size); err != nil {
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

func (pe *PE) openEndpoint(p plan) (transport.Endpoint, error) {
	if p.rig.endpoint != nil {
		return p.rig.endpoint(pe.Rank()), nil
	}
	return backend.Open(p.transport, backend.Options{Address: pe.group.Address(), Logger: p.Logger})
}

// meet checks that the PEs agree, and returns once all their proxies run.
func (pe *PE) meet(ctx context.Context) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	mine := introduction{
		Terms: terms{wire.Version, pe.fabric.Transport, pe.fabric.Provider, uint64(len(pe.hostHeap.Bytes)), pe.deviceHeap.Size},
		Host:  host,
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
		if cards[rank] = theirs.Card; theirs.Host == host {
			neighbours++
		}
	}
	if err := pe.engine.Start(cards, neighbours, map[string]int{"": -1, "1": 15 - pe.rank, "2": 15 - 2*pe.rank}[os.Getenv("X_PIN")]); err != nil {
		return err
	}
	_, err = pe.group.AllGather(ctx, nil)
	return err
}
