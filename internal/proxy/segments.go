package proxy

import (
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/transport"
)

// Segments grows the heaps, beside any traffic. Every PE adds the same segment, and connects it once all
// have their keys. No PE may use it, or tell its kernels of it, until every PE's Connect has returned.
// memory is 0 for the host heap and 1 for the device heap, and the calls for one heap must take turns.
type Segments struct {
	e       *Engine
	windows *apply.Windows // nil without GDRCopy
}

const hostMemory, deviceMemory = 0, 1

// openWindows maps the device heap's reserve with GDRCopy. If that fails, no segment is tried.
func (s *Segments) openWindows() {
	heaps := &s.e.cfg.Heaps
	reserve, windows := heaps.Layout[deviceMemory].Reserve, new(apply.Windows)
	if err := windows.Map(heaps.Device.Base, reserve, heaps.Device.Size-reserve); err != nil {
		logs.For(s.e.cfg.Logger, logs.Memory).Info("small writes to the device heap go through the driver", "why", err)
		return
	}
	s.windows = windows
}

// closeWindows comes before the heap's memory is released.
func (s *Segments) closeWindows() error {
	if s.windows == nil {
		return nil
	}
	return s.windows.Close()
}

// entered runs f in the loop.
func (s *Segments) entered(f func(table *rma.Segments) error) error {
	return s.e.Regions.entered(func(*rma.Regions) error { return f(&s.e.RMA.Segments) })
}

// Add registers a heap's next segment, which is backed and pinned already. It returns what the other PEs
// need for Connect: at most rma.MaxKey bytes, to which zeros may be appended, and none if no NIC reaches
// the segment. After an error there is nothing to drop.
func (s *Segments) Add(memory int, offset, size uint64) (key []byte, err error) {
	s.e.memoryMu.Lock()
	defer s.e.memoryMu.Unlock()
	if err := s.entered(func(table *rma.Segments) error { return table.CheckNext(memory, offset, size) }); err != nil {
		return nil, err
	}
	if cfg := &s.e.cfg; memory == deviceMemory && cfg.Endpoint != nil && cfg.Memory.HasGPU() {
		if err := cfg.Memory.UseCopyEngines(); err != nil { // what comes from the network must need no SM
			return nil, err
		}
	}
	nic, err := s.register(memory, offset, size)
	if err != nil {
		return nil, fmt.Errorf("register the heap's new memory with the network: %w", err)
	}
	s.e.Loop.Lock()
	key = s.e.RMA.Segments.Add(memory, offset, size, nic)
	s.e.Loop.Unlock()
	if memory == deviceMemory && s.windows != nil { // after the NIC, which needs room in the GPU's BAR1 more
		if err := s.windows.Map(s.e.cfg.Heaps.Device.Base, offset, size); err != nil {
			logs.For(s.e.cfg.Logger, logs.Memory).Info("small writes to a segment of the device heap go through the driver",
				"offset", offset, "size", size, "why", err)
		}
	}
	return key, nil
}

// register returns a segment's region, or nil if the NIC does not reach that heap.
func (s *Segments) register(memory int, offset, size uint64) (nic transport.Region, err error) {
	cfg := &s.e.cfg
	switch {
	case memory == deviceMemory && cfg.Direct.Region != nil:
		direct, err := s.e.Regions.registerDirect(cfg.Heaps.Device.Base+offset, size)
		// Some drivers give GDRCopy's windows room of their own in BAR1, which the NIC needs more.
		if errors.Is(err, errs.ErrNotSupported) && s.windows != nil {
			logs.For(cfg.Logger, logs.Memory).Warn("closing GDRCopy's windows, to make room for the NIC", "why", err)
			if err := s.closeWindows(); err != nil {
				return nil, err
			}
			direct, err = s.e.Regions.registerDirect(cfg.Heaps.Device.Base+offset, size)
		}
		return direct.Region, err
	case memory == hostMemory && cfg.Endpoint != nil:
		err = s.entered(func(*rma.Segments) (err error) {
			nic, err = cfg.Endpoint.Register(cfg.Heaps.Host.Bytes[offset:][:size])
			return err
		})
	}
	return nic, err
}

// Connect takes every PE's key for the segment last added, by rank, with nil for a PE that is lost. It raises
// the heap's extent for callers and peers. After an error the segment must be dropped.
func (s *Segments) Connect(memory int, keys [][]byte) error {
	s.e.memoryMu.Lock()
	defer s.e.memoryMu.Unlock()
	return s.entered(func(table *rma.Segments) error { return table.Connect(memory, keys) })
}

// TellKernels raises the heap's extent for kernels too. It comes last, because a running kernel keeps an extent
// that it has read. After an error the segment must be dropped.
func (s *Segments) TellKernels(ctx context.Context, memory int) error {
	s.e.memoryMu.Lock()
	defer s.e.memoryMu.Unlock()
	if err := s.entered(func(*rma.Segments) error { return nil }); err != nil { // the ring may have been freed
		return err
	}
	return s.tellKernels(ctx, memory)
}

// Drop undoes the last Add, whether or not the segment is connected. Nothing may have been allocated in
// it. Even after an error, the engine no longer uses its memory.
func (s *Segments) Drop(ctx context.Context, memory int) error {
	e := s.e
	e.memoryMu.Lock()
	defer e.memoryMu.Unlock()
	extent := e.Shared.Extents[memory].Load()
	e.Loop.Lock()
	offset, err := e.RMA.Segments.Drop(memory)
	e.Loop.Unlock()
	if errors.Is(err, errs.ErrOutOfRange) {
		return err
	}
	if memory == deviceMemory && s.windows != nil {
		err = errors.Join(err, s.windows.Unmap(offset))
	}
	if offset < extent && e.Loop.Phase() == progress.Running {
		err = errors.Join(err, s.tellKernels(ctx, memory))
	}
	return err
}

// tellKernels copies a heap's extent to the kernels' directory.
func (s *Segments) tellKernels(ctx context.Context, memory int) error {
	e := s.e
	if e.kernels.ring == nil {
		return nil
	}
	if err := e.kernels.ring.SetExtent(ctx, e.cfg.Memory, memory, e.Shared.Extents[memory].Load()); err != nil {
		return fmt.Errorf("tell kernels the heap's size: %w", err)
	}
	return nil
}
