package ipc

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// This file maps device heaps.

// deviceReserve is the segment that holds a device heap's reserve, and the words of proof.go behind it.
func (s *Self) deviceReserve() Segment {
	return Segment{OnDevice: true, Offset: s.device.Reserve, Size: device.WholeGranules(s.device.Size - s.device.Reserve + proofSize)}
}

// fullLink is that of a GPU to itself, and of PEs without GPUs.
var fullLink = device.Link{Access: true, Atomics: true}

// linkTo learns how this PE's GPU reaches that of a PE, at a PCI address.
func (s *Self) linkTo(p *Peer, pci string) error {
	gpu := s.memory.GPU()
	p.SameGPU, p.Link = pci == gpu.PCI(), gpu.Link(pci)
	if !p.Link.Access {
		return fmt.Errorf("%w: GPU %s has no peer access to it", errs.ErrNotSupported, gpu.PCI())
	}
	return nil
}

// reserveDevice reserves the range of a PE's device heap.
func (s *Self) reserveDevice(p *Peer) error {
	gpu, size := s.memory.GPU(), s.deviceReserve().End()
	address, err := gpu.Reserve(size)
	if err != nil {
		return err
	}
	s.opened.add(func() error { return gpu.Unreserve(address, size) })
	p.Device = address
	return nil
}

// commit gives a segment of this PE's device heap its memory.
func (s *Self) commit(undo *undoList, segment Segment) error {
	gpu, address := s.memory.GPU(), s.Device+segment.Offset
	if err := gpu.Commit(address, segment.Size); err != nil {
		return err
	}
	undo.add(func() error {
		s.exporting.Lock()
		defer s.exporting.Unlock()
		return gpu.Decommit(address, segment.Size)
	})
	return nil
}

// export returns a descriptor for the segment at an offset of this PE's device heap. A peer can ask just as
// this PE gives up the growth.
func (s *Self) export(offset uint64) (fd int, err error) {
	s.exporting.Lock()
	defer s.exporting.Unlock()
	fd, err = s.memory.GPU().ExportSegment(s.Device + offset)
	return fd, rlimit.Diagnose(err)
}

// mapDevice maps a segment of the device heap of a PE in another process.
func (s *Self) mapDevice(ctx context.Context, undo *undoList, p *Peer, segment Segment, gone func() error) error {
	fd, err := p.offer.Exporter.fetch(ctx, segment.Offset, gone)
	if err != nil {
		return rlimit.Diagnose(err)
	}
	gpu, address := s.memory.GPU(), p.Device+segment.Offset
	err = rlimit.Diagnose(gpu.ImportSegment(address, segment.Size, fd))
	if err == nil {
		undo.add(func() error { return gpu.Decommit(address, segment.Size) })
	}
	return errors.Join(err, unix.Close(fd))
}

// allow lets this PE's GPU use a segment of a PE in this process, until that PE drops it.
func (s *Self) allow(p *Peer, segment Segment) error {
	if p.SameGPU {
		return nil
	}
	return s.memory.GPU().Allow(p.Device+segment.Offset, segment.Size)
}
