package ipc

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// ReadProcess fills dst from any address of a process, with one copy. The kernel allows that only to a process that
// may trace the other, and refuses the memory of some drivers.
func ReadProcess(dst []byte, pid int, address uint64) error {
	for len(dst) > 0 { // a short count is followed by the error, if there is one
		local := [1]unix.Iovec{{Base: &dst[0]}}
		local[0].SetLen(len(dst))
		n, err := unix.ProcessVMReadv(pid, local[:], []unix.RemoteIovec{{Base: uintptr(address), Len: len(dst)}}, 0)
		if err == nil && n == 0 {
			err = unix.EFAULT
		}
		if err != nil {
			return fmt.Errorf("read the memory of process %d: %w", pid, err)
		}
		dst, address = dst[n:], address+uint64(n)
	}
	return nil
}
