// Package ipc makes a PE's heaps, and maps the heaps of PEs on one host into each other.
//
// A heap is a reserved range of addresses. The library's reserve at its end has memory from the start, and the
// rest gets it one [Segment] at a time. Between processes, a host heap is an anonymous file that peers open
// through /proc, and each segment of a device heap is a descriptor that peers fetch over a Unix socket. Inside
// one process the PEs use each other's addresses.
package ipc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// Peer is a PE, perhaps this one, as this PE has mapped it.
type Peer struct {
	*ControlBlock
	Host    device.Mapping // the whole range
	Device  uint64         // zero without GPUs
	SameGPU bool
	Link    device.Link // from this PE's GPU to that device heap

	offer *Offer // nil for a PE of this process
}

// Range is the addresses of a heap.
type Range struct {
	Reserve uint64 // the offset of the library's reserve, a multiple of device.Granule
	Size    uint64 // where the reserve ends
	// Whole says that a host heap is backed and pinned at once, so that its segments have nothing to add.
	Whole bool
}

// Self is this PE's side. All that it makes is released with its memory.
type Self struct {
	Peer
	memory       *device.Memory
	host, device Range
	files        [2]*os.File // the shared memory and the doorbell, if other processes may map this PE

	wantsHugePages bool

	mu       sync.Mutex // guards the fields below, and is held while mappings change
	released bool
	opened   undoList      // of what New, Offer and Open have made
	segments [2][]backing  // of the host heap and the device heap
	unpinned chan struct{} // closed once the host heap's last Drop has ended; nil before the first

	exporting sync.Mutex // keeps a segment backed while it is exported; mu is held while this PE waits for peers

	dropErr error // of those Drops, each of which writes it before it closes its channel
}

// undoList releases resources in the reverse order of their making.
type undoList []func() error

func (u *undoList) add(undo func() error) { *u = append(*u, undo) }

func (u undoList) run() (err error) {
	for _, undo := range slices.Backward(u) {
		err = errors.Join(err, undo())
	}
	return err
}

// Offer is what a PE in another process needs to map this one.
type Offer struct {
	Memory, Doorbell File
	Exporter         Exporter `json:",omitzero"` // of the device heap's segments
	PCI              string   `json:",omitzero"` // the GPU's
}

// New reserves a PE's heaps, and backs their reserves. The host heap's is zeroed. Other processes can map
// them only if shared is set. Without a GPU there is no device heap.
func New(m *device.Memory, host, deviceHeap Range, shared bool) (*Self, error) {
	control := &ControlBlock{rung: make(chan struct{}, 1)}
	s := &Self{Peer: Peer{ControlBlock: control, SameGPU: true, Link: fullLink}, memory: m, host: host, device: deviceHeap}
	m.OnFree(s.release)
	if m.HasGPU() {
		err := s.reserveDevice(&s.Peer)
		if err == nil {
			err = s.commit(&s.opened, s.deviceReserve())
		}
		if err != nil {
			return nil, fmt.Errorf("make the device heap: %w", err)
		}
	}
	var err error
	if shared {
		err = s.share()
	}
	if err == nil {
		err = s.attach(&s.Peer, s.files[0])
	}
	if err != nil {
		return nil, fmt.Errorf("make the host heap: %w", err)
	}
	return s, nil
}

// share makes the file of the control block and the host heap, and the doorbell.
func (s *Self) share() (err error) {
	size := s.userPartInFile()
	if s.host.Whole {
		size += s.host.Reserve
	}
	s.files[0], err = newShared(size)
	if err != nil {
		return err
	}
	s.opened.add(s.files[0].Close)
	heard, doorbell, err := os.Pipe()
	if err != nil {
		return rlimit.Explain(err)
	}
	s.files[1] = doorbell
	listening := make(chan struct{})
	go func() {
		defer close(listening)
		for rings := make([]byte, 64); ; s.notify() {
			if _, err := heard.Read(rings); err != nil {
				return
			}
		}
	}()
	s.opened.add(func() error {
		defer func() { <-listening }()
		return errors.Join(heard.Close(), doorbell.Close())
	})
	return nil
}

// attach maps a PE's control block and host heap from its file, or as private memory if that is nil.
func (s *Self) attach(p *Peer, f *os.File) error {
	fd, flags := -1, unbacked
	if f != nil {
		fd, flags = int(f.Fd()), unix.MAP_SHARED
	}
	page, err := unix.Mmap(fd, 0, int(controlSize), unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return fmt.Errorf("map a control block of %d bytes: %w", controlSize, err)
	}
	s.opened.add(func() error { return unix.Munmap(page) })
	_ = unix.Madvise(page, unix.MADV_NOHUGEPAGE) // advice only: a huge page would give unused mailboxes memory
	p.words = (*controlWords)(unsafe.Pointer(&page[0]))
	return s.reserveHost(p, fd)
}

// Offer describes a shared PE, or says why it cannot be mapped. Call it once.
func (s *Self) Offer() (o Offer, err error) {
	o.Memory, err = offerFile(s.files[0])
	if err == nil {
		o.Doorbell, err = offerFile(s.files[1])
	}
	gpu := s.memory.GPU()
	if gpu == nil || err != nil {
		return o, err
	}
	server, err := serveExports(s.export)
	if err != nil {
		return o, err
	}
	s.memory.OnFree(server.close) // ahead of release
	o.PCI, o.Exporter = gpu.PCI(), server.Exporter
	return o, nil
}

// Open maps a PE of another process, whose heaps have the ranges of this one's.
func (s *Self) Open(ctx context.Context, o Offer) (p *Peer, err error) {
	memory, err := o.Memory.open()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, memory.Close()) }()
	p = &Peer{ControlBlock: &ControlBlock{doorbell: &doorbell{offer: o.Doorbell}}, Link: fullLink, offer: &o}
	s.opened.add(p.doorbell.close)
	if gpu := s.memory.GPU(); gpu != nil {
		err = s.linkTo(p, o.PCI)
		if err == nil {
			err = s.reserveDevice(p)
		}
		if err == nil {
			err = s.mapDevice(ctx, &s.opened, p, s.deviceReserve(), o.Memory.check)
		}
		if err != nil {
			return nil, fmt.Errorf("map its heap on the GPU at %s: %w", o.PCI, err)
		}
	}
	return p, s.attach(p, memory)
}

// OpenInProcess maps a PE of this process. Neither's memory may be closed until both PEs have shut.
func (s *Self) OpenInProcess(other *Self) (*Peer, error) {
	p := other.Peer
	mine, theirs := s.memory.GPU(), other.memory.GPU()
	if mine == nil || mine.PCI() == theirs.PCI() {
		return &p, nil
	}
	err := s.linkTo(&p, theirs.PCI())
	if err == nil {
		err = s.allow(&p, s.deviceReserve())
	}
	if err != nil {
		return nil, fmt.Errorf("reach its GPU at %s: %w", theirs.PCI(), err)
	}
	s.memory.SyncBeforeFree(theirs) // whose kernels use this PE's heaps
	return &p, nil
}

// release gives up every segment and mapping. Peers in other processes keep what they have mapped.
func (s *Self) release() (err error) {
	s.mu.Lock()
	s.released = true
	unpinned := s.unpinned
	s.mu.Unlock()
	if unpinned != nil {
		<-unpinned
	}
	for _, b := range slices.Concat(s.segments[:]...) {
		err = errors.Join(err, b.undo.run())
	}
	return errors.Join(s.dropErr, err, s.opened.run())
}
