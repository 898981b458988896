package rlimit

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kernelSigsetSize is the size in bytes of the kernel's signal set.
const kernelSigsetSize = 8

// GrowFiles runs f, which may grow files on the calling goroutine, and reports whether it met the
// limit on file size. The kernel answers that with EFBIG and with SIGXFSZ, which would kill a C
// program before it could print the error. So the signal is blocked during f, and then discarded.
func GrowFiles(f func()) (metLimit bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var signal, before unix.Sigset_t
	signal.Val[0] = 1 << (unix.SIGXFSZ - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &signal, &before) // fails only for a bad first argument
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	f()
	var noWait unix.Timespec
	_, _, errno := unix.Syscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&signal)), 0, uintptr(unsafe.Pointer(&noWait)), kernelSigsetSize, 0, 0)
	return errno == 0
}
