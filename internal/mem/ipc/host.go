package ipc

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
)

// This file maps host heaps. The file of a shared one has the control block, then the reserve, and last the
// user's part, so that it is no longer than the heap has grown.

// controlSpace is the room of the control block in the file. It is whole huge pages, so that the heap can have those.
const controlSpace = 16 << 20

// HeapAlign is the alignment of a host heap, and so the most that an allocation can have at one offset on
// every PE. It costs addresses, not memory.
const HeapAlign = 64 << 20

// unbacked maps addresses that take no memory, even under strict overcommit, while they are inaccessible.
const unbacked = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

func (s *Self) userPartInFile() uint64 {
	return controlSpace + device.WholeGranules(s.host.Size-s.host.Reserve)
}

// reserveHost maps the range of a PE's host heap, with only the reserve accessible unless the range is whole.
// fd is the PE's file, or -1.
func (s *Self) reserveHost(p *Peer, fd int) error {
	size := s.host.Size
	room, err := unix.Mmap(-1, 0, int(size+HeapAlign), unix.PROT_NONE, unbacked)
	if err != nil {
		return fmt.Errorf("reserve %d bytes of addresses, which count towards `ulimit -v`: %w", size+HeapAlign, err)
	}
	s.opened.add(func() error { return unix.Munmap(room) })
	heap := room[-uintptr(unsafe.Pointer(&room[0]))%HeapAlign:][:size:size]
	user, reserve := heap[:s.host.Reserve], heap[s.host.Reserve:]
	if fd >= 0 {
		err = errors.Join(remap(user, fd, s.userPartInFile(), unix.MAP_SHARED), remap(reserve, fd, controlSpace, unix.MAP_SHARED))
	}
	if err != nil {
		return fmt.Errorf("map %d bytes of shared memory: %w", size, err)
	}
	_ = unix.Madvise(user, unix.MADV_DONTDUMP) // advice only: a core dump would walk the whole range
	start := s.host.Reserve
	if s.host.Whole {
		start = 0
	}
	if err := expose(heap[start:]); err != nil {
		return err
	}
	p.Host.Bytes = heap
	if s.memory.HasGPU() {
		address, err := s.pin(&s.opened, heap[start:])
		p.Host.Address = address - start
		return err
	}
	return nil
}

// remap replaces a part of a range with an inaccessible mapping.
func remap(part []byte, fd int, offset uint64, flags int) error {
	_, err := unix.MmapPtr(fd, int64(offset), unsafe.Pointer(&part[0]), uintptr(len(part)), unix.PROT_NONE, flags|unix.MAP_FIXED)
	return err
}

// expose makes a part of a range accessible. It touches no page.
func expose(part []byte) error {
	if err := unix.Mprotect(part, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return fmt.Errorf("map %d bytes of host memory: %w", len(part), err)
	}
	_ = unix.Madvise(part, unix.MADV_DODUMP)   // advice only
	_ = unix.Madvise(part, unix.MADV_HUGEPAGE) // likewise: huge pages spare scattered puts a TLB miss each
	return nil
}

// backHost gives a segment of this PE's host heap its memory.
func (s *Self) backHost(undo *undoList, segment Segment) error {
	part, file := segment.of(s.Host), s.files[0]
	if file == nil {
		undo.add(func() error { return remap(part, -1, 0, unbacked) })
		return expose(part)
	}
	start := s.userPartInFile() + segment.Offset
	if err := resize(file, start+segment.Size); err != nil {
		return err
	}
	undo.add(func() error { return resize(file, start) })
	if err := exposeShared(undo, part); err != nil {
		return err
	}
	if s.wantsHugePages {
		collapse(part)
	}
	return nil
}

// InsistOnHugePages is for a host heap that a NIC will pin. EFA takes only so many pages, whatever their
// size, and most systems ignore the advice to give shared memory huge ones. It must come before the heap grows.
func (s *Self) InsistOnHugePages() { s.wantsHugePages = true }

// collapse gives new shared memory huge pages at once, where Linux has that call (from 6.1) and such pages free.
func collapse(part []byte) {
	const hugePage = 2 << 20
	for piece := range slices.Chunk(part, hugePage) {
		// The call passes over a range that has no page yet.
		if unix.Madvise(piece[:1], unix.MADV_POPULATE_WRITE) != nil {
			return
		}
	}
	_ = unix.Madvise(part, unix.MADV_COLLAPSE) // small pages serve too, up to the NIC's limit
}

func exposeShared(undo *undoList, part []byte) error {
	undo.add(func() error { return unix.Mprotect(part, unix.PROT_NONE) })
	return expose(part)
}

func (s *Self) pin(undo *undoList, part []byte) (address uint64, err error) {
	gpu := s.memory.GPU()
	address, err = gpu.Pin(part)
	if err == nil {
		undo.add(func() error { return gpu.Unpin(part) })
	}
	return address, err
}

// pinSegment lets the GPU use a segment of a PE's host heap, at its offset from the heap's address.
func (s *Self) pinSegment(undo *undoList, p *Peer, segment Segment) error {
	address, err := s.pin(undo, segment.of(p.Host))
	if err == nil && address != p.Host.Address+segment.Offset {
		return fmt.Errorf("%w: the GPU does not see pinned memory at the host's addresses", errs.ErrNotSupported)
	}
	return err
}
