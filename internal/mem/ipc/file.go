package ipc

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/sys/rlimit"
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
	fd, err := descriptor(f)
	if err != nil {
		return File{}, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return File{fmt.Sprintf("/proc/%s/fd/%d", pid, fd), stat.Dev, stat.Ino}, err
}

// check says why the file is out of reach, as it is once its process has closed it or ended.
func (f File) check() error {
	var stat unix.Stat_t
	err := unix.Stat(f.Path, &stat)
	if err == nil && (stat.Dev != f.Device || stat.Ino != f.Inode) {
		err = errors.New("it is another file here")
	}
	if err != nil {
		return fmt.Errorf("its memory is out of reach, as in another container or under another user: %s: %w", f.Path, err)
	}
	return nil
}

func (f File) open() (*os.File, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(f.Path, os.O_RDWR, 0)
	return file, rlimit.Explain(err)
}

// newShared makes n bytes that have no name in any file system, and so end with their last user.
func newShared(n uint64) (*os.File, error) {
	fd, err := unix.MemfdCreate("warprail", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make shared memory: %w", rlimit.Explain(err))
	}
	f := os.NewFile(uintptr(fd), "shared memory")
	if err := resize(f, n); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// resize sets the size of shared memory. What it adds is zeroed, and what it cuts off is freed.
func resize(f *os.File, n uint64) (err error) {
	rlimit.GrowFiles(func() { err = f.Truncate(int64(n)) })
	if err != nil {
		return fmt.Errorf("make %d KiB of shared memory, which counts as a file: %w", (n+1023)>>10, rlimit.Explain(err))
	}
	return nil
}
