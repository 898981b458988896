// Package ipc maps the heaps of PEs on one host into each other.
//
// Between processes, a host heap is an anonymous file that peers open through /proc, and a device
// heap has a CUDA IPC handle. Inside one process the PEs use each other's addresses.
package ipc

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// controlSpace comes before the host heap in its file. It is a huge page, so that the heap can have those.
const controlSpace = 2 << 20

// HeapAlign is the alignment of a host heap that other processes can map, and so the most that an
// allocation can have at one offset on every PE. It costs addresses, not memory.
const HeapAlign = 64 << 20

// Peer is a PE, perhaps this one, as this PE has mapped it.
type Peer struct {
	*ControlBlock
	Host    device.Mapping
	Device  uint64 // zero without GPUs
	SameGPU bool
	Atomics bool // this PE's GPU can apply atomics to that device heap
}

// Self is this PE's side. All that it makes is released with its memory.
type Self struct {
	Peer
	memory *device.Memory
	files  [2]*os.File // the shared memory and the doorbell, if other processes may map this PE
}

// Offer is what a PE in another process needs to map this one.
type Offer struct {
	Memory, Doorbell File
	Handle           []byte `json:",omitzero"` // the device heap's
	PCI              string `json:",omitzero"` // the GPU's
}

// New makes a PE's host heap, which other processes can map only if shared is set. deviceHeap is
// zero without a GPU.
func New(m *device.Memory, hostSize, deviceHeap uint64, shared bool) (s *Self, err error) {
	control := &ControlBlock{rung: make(chan struct{}, 1)}
	s = &Self{Peer: Peer{ControlBlock: control, Device: deviceHeap, SameGPU: true, Atomics: true}, memory: m}
	if !shared {
		page, err := unix.Mmap(-1, 0, int(controlSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return nil, err
		}
		s.mapControl(control, page)
		s.Host, err = m.Map(hostSize)
		return s, err
	}
	s.files[0], err = newShared(controlSpace + hostSize)
	if err != nil {
		return nil, err
	}
	m.OnFree(s.files[0].Close)
	heard, doorbell, err := os.Pipe()
	if err != nil {
		return nil, rlimit.Explain(err)
	}
	s.files[1] = doorbell
	listening := make(chan struct{})
	go func() {
		defer close(listening)
		for rings := make([]byte, 64); ; control.notify() {
			if _, err := heard.Read(rings); err != nil {
				return
			}
		}
	}()
	m.OnFree(func() error {
		defer func() { <-listening }()
		return errors.Join(heard.Close(), doorbell.Close())
	})
	return s, s.attach(&s.Peer, s.files[0], hostSize)
}

// mapControl gives a control block its memory.
func (s *Self) mapControl(d *ControlBlock, page []byte) {
	s.memory.OnFree(func() error { return unix.Munmap(page) })
	d.words = (*controlWords)(unsafe.Pointer(&page[0]))
}

// attach maps a PE's control block and host heap.
func (s *Self) attach(p *Peer, f *os.File, hostSize uint64) error {
	page, err := unix.Mmap(int(f.Fd()), 0, int(controlSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map %d bytes of shared memory: %w", controlSize, err)
	}
	s.mapControl(p.ControlBlock, page)
	room, err := unix.Mmap(-1, 0, int(hostSize+HeapAlign), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("reserve addresses for %d bytes of shared memory: %w", hostSize, err)
	}
	s.memory.OnFree(func() error { return unix.Munmap(room) })
	heap := room[-uintptr(unsafe.Pointer(&room[0]))%HeapAlign:][:hostSize:hostSize]
	_, err = unix.MmapPtr(int(f.Fd()), controlSpace, unsafe.Pointer(&heap[0]), uintptr(hostSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
	if err != nil {
		return fmt.Errorf("map %d bytes of shared memory: %w", hostSize, err)
	}
	p.Host, err = s.memory.Pin(heap)
	return err
}

// Offer describes a shared PE, or says why it cannot be mapped.
func (s *Self) Offer() (o Offer, err error) {
	o.Memory, err = offerFile(s.files[0])
	if err == nil {
		o.Doorbell, err = offerFile(s.files[1])
	}
	if gpu := s.memory.GPU(); gpu != nil && err == nil {
		o.PCI = gpu.PCI()
		o.Handle, err = gpu.Export(s.Device)
	}
	return o, err
}

// Open maps a PE of another process, whose heaps have the sizes of this one's.
func (s *Self) Open(o Offer) (p *Peer, err error) {
	memory, err := o.Memory.open()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, memory.Close()) }()
	p = &Peer{ControlBlock: &ControlBlock{doorbell: &doorbell{offer: o.Doorbell}}, Atomics: true}
	s.memory.OnFree(p.doorbell.close)
	if gpu := s.memory.GPU(); gpu != nil {
		p.Device, err = s.memory.Import(o.Handle)
		if err != nil {
			return nil, fmt.Errorf("map its heap on the GPU at %s: %w", o.PCI, rlimit.Diagnose(err))
		}
		p.SameGPU, p.Atomics = o.PCI == gpu.PCI(), gpu.NativeAtomics(o.PCI)
	}
	return p, s.attach(p, memory, uint64(len(s.Host.Bytes)))
}

// OpenInProcess maps a PE of this process. Neither's memory may be closed until both PEs have shut.
func (s *Self) OpenInProcess(other *Self) (*Peer, error) {
	p := other.Peer
	mine, theirs := s.memory.GPU(), other.memory.GPU()
	if mine == nil || mine.PCI() == theirs.PCI() {
		return &p, nil
	}
	if err := mine.EnablePeer(theirs.PCI()); err != nil {
		return nil, fmt.Errorf("reach its GPU at %s: %w", theirs.PCI(), err)
	}
	s.memory.SyncBeforeFree(theirs) // whose kernels use this PE's heaps
	p.SameGPU, p.Atomics = false, mine.NativeAtomics(theirs.PCI())
	return &p, nil
}
