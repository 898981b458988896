package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// Regions registers the user's buffers with the NIC and with kernels. Register and Unregister must take
// turns. Both call the driver, and so hold the mutex only in parts.
type Regions struct{ e *Engine }

// entered runs f in the loop.
func (s Regions) entered(f func(table *rma.Regions) error) error {
	if err := s.e.Loop.Enter(); err != nil {
		return err
	}
	defer s.e.Loop.Unlock()
	return f(&s.e.RMA.Regions)
}

// registrar lets package gpudirect, which also calls the driver, register memory beside the proxy.
type registrar struct {
	transport.Endpoint
	regions Regions
	info    transport.Info
}

func (r registrar) Info() transport.Info { return r.info }

func (r registrar) RegisterDevice(m transport.DeviceMemory) (region transport.Region, err error) {
	err = r.regions.entered(func(*rma.Regions) (err error) {
		region, err = r.Endpoint.(transport.DeviceRegistrar).RegisterDevice(m)
		return err
	})
	return region, err
}

// registerDirect registers device memory with the endpoint, which has GPUDirect. The caller must not hold
// the mutex.
func (s Regions) registerDirect(address, size uint64) (gpudirect.Registration, error) {
	cfg := &s.e.cfg
	nic := registrar{Endpoint: cfg.Endpoint, regions: s}
	err := s.entered(func(*rma.Regions) error {
		nic.info = cfg.Endpoint.Info()
		return nil
	})
	if err != nil {
		return gpudirect.Registration{}, err
	}
	if cfg.Simulation != nil {
		return gpudirect.On(nic, cfg.Simulation.GPU, address, size)
	}
	return gpudirect.On(nic, cfg.Memory.GPU(), address, size)
}

// Register makes a region of a buffer: host memory, with its address if it is pinned, or, where bytes
// is nil, device memory.
func (s Regions) Register(ctx context.Context, bytes []byte, buffer ring.Heap) (id rma.RegionID, err error) {
	cfg, memory := &s.e.cfg, rma.Memory{Bytes: bytes, Address: buffer.Base, Size: buffer.Size}
	var count int
	err = s.entered(func(table *rma.Regions) (err error) {
		id, err = table.Vacancy()
		count = table.Buffers()
		return err
	})
	if err == nil && bytes == nil && cfg.Direct.Region != nil {
		var direct gpudirect.Registration
		direct, err = s.registerDirect(memory.Address, memory.Size)
		memory.NIC, memory.Flush = direct.Region, direct.Flush
	}
	if err == nil {
		err = s.entered(func(table *rma.Regions) error { return table.Add(id, memory, cfg.Endpoint) })
	}
	if err != nil || memory.Address == 0 || s.leavesToKernels(memory) {
		return id, err
	}
	if err := s.tellKernels(ctx, id, count, buffer); err != nil {
		return 0, errors.Join(err, s.withdraw(ctx, id, count))
	}
	return id, nil
}

// leavesToKernels reports whether kernels are to move a buffer's bytes themselves, as if it were not registered.
// Under MPS, the proxy's copies of the program's device memory could need an SM of the very kernel that waits.
func (s Regions) leavesToKernels(m rma.Memory) bool {
	gpu := s.e.cfg.Memory.GPU()
	return m.Bytes == nil && m.NIC == nil && gpu.MPS() && !gpu.IsReserved(m.Address)
}

// tellKernels enters a buffer in the kernels' directory of count buffers, or with a zero one removes it.
func (s Regions) tellKernels(ctx context.Context, id rma.RegionID, count int, buffer ring.Heap) error {
	return s.e.kernels.ring.SetBuffer(ctx, s.e.cfg.Memory, int(id-rma.FirstBuffer), count, buffer)
}

// withdraw undoes a Register that has failed. The caller will free the memory, so the region must match
// no later operation, even if the GPU or a peer keeps it from being removed now.
func (s Regions) withdraw(ctx context.Context, id rma.RegionID, count int) error {
	s.e.Loop.Lock()
	s.e.RMA.Regions.Drain(id)
	s.e.Loop.Unlock()
	return errors.Join(s.tellKernels(ctx, id, count, ring.Heap{}), s.entered(func(table *rma.Regions) error {
		if table.Held(id) || !s.e.RMA.Idle() { // another thread may have found the region
			return s.remove(ctx, id)
		}
		return table.Remove(id)
	}))
}

// Unregister completes every operation, and then gives up a region. After an error it can be repeated.
func (s Regions) Unregister(ctx context.Context, id rma.RegionID) error {
	var seen bool
	var count int
	err := s.entered(func(table *rma.Regions) error {
		seen, count = table.SeenByKernels(id), table.Buffers()
		return nil
	})
	if err == nil && seen {
		err = s.tellKernels(ctx, id, count, ring.Heap{})
	}
	if err != nil {
		return err
	}
	return s.entered(func(*rma.Regions) error { return s.remove(ctx, id) })
}

// remove is the part of Unregister that needs the mutex.
func (s Regions) remove(ctx context.Context, id rma.RegionID) error {
	const name = "wait for the transfers of a registered buffer"
	e, table := s.e, &s.e.RMA.Regions
	err := e.admitQueued(ctx, name)
	if err == nil {
		table.Drain(id)
		err = e.Loop.Await(ctx, name, progress.NoPeer, func() (bool, error) { return !table.Held(id), nil })
	}
	if err != nil {
		return e.Diag.WaitError(err, name, e.RMA.Laggard())
	}
	if err := e.QuietLocked(ctx, name); err != nil {
		return err
	}
	if p := e.RMA.UserOf(id); p != nil {
		return fmt.Errorf("a transfer may go on until this PE closes: %w", cmp.Or(p.Err(), error(&errs.PeerError{Rank: p.Rank, Err: errs.ErrPeerLost})))
	}
	return table.Remove(id)
}
