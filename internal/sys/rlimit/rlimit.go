// Package rlimit explains failures that the limits on open files and on file size cause.
package rlimit

import (
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// fewDescriptors is how many free descriptors count as a shortage. A library that fails to get the
// several that it needs gives back those that it got, so some are free again when its error arrives.
const fewDescriptors = 8

// explained is an error that already names a limit.
type explained struct {
	error
	advice string
}

func (e explained) Error() string { return e.error.Error() + "; " + e.advice }
func (e explained) Unwrap() error { return e.error }

func isExplained(err error) bool {
	_, found := errors.AsType[explained](err)
	return found
}

// Explain adds the limit, its value and the remedy to an error that matches EMFILE, ENFILE or EFBIG.
// It returns any other error, and one that has been explained, as it is.
func Explain(err error) error {
	switch {
	case err == nil || isExplained(err):
	case errors.Is(err, unix.EMFILE):
		return explained{err, descriptorAdvice()}
	case errors.Is(err, unix.ENFILE):
		return explained{err, hostAdvice()}
	case errors.Is(err, unix.EFBIG):
		if advice := FileSizeAdvice(); advice != "" {
			return explained{err, advice}
		}
	}
	return err
}

// Diagnose is Explain for an error that may hide its cause, such as a timeout or a library's "no
// device". If the error has no errno to explain, Diagnose adds the present Shortage, if there is one.
func Diagnose(err error) error {
	err = Explain(err)
	if err == nil || isExplained(err) {
		return err
	}
	if shortage := Shortage(); shortage != "" {
		return explained{err, shortage}
	}
	return err
}

// OutOfDescriptors reports whether err says that the process or the host has no free descriptor.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
}

// Descriptors returns the limit on this process's open files.
func Descriptors() int { return int(min(softLimit(unix.RLIMIT_NOFILE), math.MaxInt32)) }

// Shortage gives the limit and the remedy if this process has few or no free descriptors, and is
// empty otherwise. It opens none itself.
func Shortage() string {
	free := 0
	// The kernel hands out the lowest free number, so without a shortage this loop ends at once.
	for fd := Descriptors() - 1; fd >= 0; fd-- {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
			free++
		}
		if free > fewDescriptors {
			return ""
		}
	}
	return fmt.Sprintf("the process is short of file descriptors (%d free); %s", free, descriptorAdvice())
}

func descriptorAdvice() string {
	return fmt.Sprintf("the open-file limit is %d: close files, or raise it with `ulimit -n` "+
		"(systemd: LimitNOFILE; Docker: --ulimit nofile)", Descriptors())
}

// hostAdvice has no value for the limit, since reading it would take a descriptor.
func hostAdvice() string {
	return "the host's open-file limit is reached: `sysctl fs.file-max` shows and raises it"
}

// FileSizeAdvice gives the limit on file size and the remedy. It is empty if there is no limit.
func FileSizeAdvice() string {
	limit := softLimit(unix.RLIMIT_FSIZE)
	if limit == unix.RLIM_INFINITY {
		return ""
	}
	return fmt.Sprintf("the file-size limit is %d KiB: raise it with `ulimit -f unlimited` "+
		"(systemd: LimitFSIZE=infinity; Docker: --ulimit fsize=-1)", limit>>10)
}

func softLimit(resource int) uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
	return limit.Cur
}
