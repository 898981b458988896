package ipc

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// File tells another process where to open one of this one's descriptors.
type File struct {
	Path          string
	Device, Inode uint64 // since under another /proc the path names something else
}

func offerFile(f *os.File) (File, error) {
	pid, err := os.Readlink("/proc/self")
	if err != nil {
		return File{}, err
	}
	conn, err := f.SyscallConn()
	if err != nil {
		return File{}, err
	}
	var offer File
	var stat unix.Stat_t
	closed := conn.Control(func(fd uintptr) {
		offer.Path, err = fmt.Sprintf("/proc/%s/fd/%d", pid, fd), unix.Fstat(int(fd), &stat)
	})
	offer.Device, offer.Inode = stat.Dev, stat.Ino
	return offer, errors.Join(closed, err)
}

func (f File) open() (*os.File, error) {
	var stat unix.Stat_t
	err := unix.Stat(f.Path, &stat)
	if err == nil && (stat.Dev != f.Device || stat.Ino != f.Inode) {
		err = errors.New("it is another file here")
	}
	if err != nil {
		return nil, fmt.Errorf("its memory is out of reach, as in another container or under another user: %s: %w", f.Path, err)
	}
	return os.OpenFile(f.Path, os.O_RDWR, 0)
}

// newShared makes n bytes that have no name in any file system, and so end with their last user.
func newShared(n uint64) (*os.File, error) {
	fd, err := unix.MemfdCreate("warprail", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make shared memory: %w", err)
	}
	f := os.NewFile(uintptr(fd), "shared memory")
	if err := f.Truncate(int64(n)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func mapShared(f *os.File, offset, n uint64) ([]byte, error) {
	bytes, err := unix.Mmap(int(f.Fd()), int64(offset), int(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of shared memory: %w", n, err)
	}
	return bytes, nil
}
