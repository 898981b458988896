package ipc

import (
	"os"
	"unsafe"
)

// This file lets C code, which cannot afford a call to Go, use a shared PE's doors itself.

// Knocker is what it takes to do a door's Closed and Wake. It lasts until the PE's memory is released.
type Knocker struct {
	Closed, Parked unsafe.Pointer // words of 32 bits
	Bell           int            // a descriptor that never blocks
}

// Knocker returns that of a PE in another process, or of this one.
func (s *Self) Knocker(p *Peer) (k Knocker, err error) {
	k.Closed, k.Parked = unsafe.Pointer(&p.panel.closed), unsafe.Pointer(&p.panel.parked)
	pipe := s.files[1]
	if p.bell != nil {
		if pipe, err = p.bell.open(); err != nil {
			return k, err
		}
	}
	k.Bell, err = descriptor(pipe)
	return k, err
}

// Boxes returns the two boxes of a stage. Each is the call's number in 64 bits, and then the ballot.
func (d *Door) Boxes(slot, stage int) [2]unsafe.Pointer {
	boxes := &d.panel.boxes[slot][stage]
	return [2]unsafe.Pointer{unsafe.Pointer(&boxes[0]), unsafe.Pointer(&boxes[1])}
}

// HeapFile returns the descriptor of the file that holds the host heap, and where that starts.
func (s *Self) HeapFile() (fd int, offset int64, err error) {
	fd, err = descriptor(s.files[0])
	return fd, panelSpace, err
}

// descriptor, unlike Fd, leaves the file non-blocking.
func descriptor(f *os.File) (fd int, err error) {
	conn, err := f.SyscallConn()
	if err == nil {
		err = conn.Control(func(raw uintptr) { fd = int(raw) })
	}
	return fd, err
}
