package ipc

import (
	"syscall"
	"unsafe"
)

// This file has what the C library needs to use a shared PE's memory without calling Go. All of it lasts
// until the PE's memory is released.

// Doorbell returns a descriptor that never blocks, and to which a byte is written to wake a PE of another
// process, or this PE.
func (s *Self) Doorbell(p *Peer) (fd int, err error) {
	pipe := s.files[1]
	if p.doorbell != nil {
		pipe, err = p.doorbell.open()
		if err != nil {
			return 0, err
		}
	}
	return descriptor(pipe)
}

// Mailboxes returns the two mailboxes of a stage. Each is the round's number in 64 bits, and then the
// sync message.
func (c *ControlBlock) Mailboxes(slot, stage int) [2]unsafe.Pointer {
	boxes := &c.words.mailboxes[slot][stage]
	return [2]unsafe.Pointer{unsafe.Pointer(&boxes[0]), unsafe.Pointer(&boxes[1])}
}

// HeapFile returns the descriptor of the file that holds the host heap. The heap's reserve starts at the first
// offset, and the user's part follows it, at the second.
func (s *Self) HeapFile() (fd int, reserve, user int64, err error) {
	fd, err = descriptor(s.files[0])
	return fd, controlSpace, int64(s.userPartInFile()), err
}

// descriptor, unlike Fd, leaves the file non-blocking.
func descriptor(f syscall.Conn) (fd int, err error) {
	conn, err := f.SyscallConn()
	if err == nil {
		err = conn.Control(func(raw uintptr) { fd = int(raw) })
	}
	return fd, err
}
