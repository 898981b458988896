//go:build !nofabric

package fabric

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// The shm provider does not expect an endpoint to close before its peers, in three ways.
//
// Nobody is told. An operation to a closed peer is never answered, and libfabric 1.17 then holds
// back the completions of all later ones, to any peer. So each endpoint adds a page to the end of
// the provider's file and raises a flag there when it closes, which its peers read before they post.
//
// Endpoints of one process share one mapping of that file, which closing its owner unmaps. So the
// provider's endpoint is kept until no open endpoint of this process is linked to it.
//
// A killed process leaves its file behind. So each endpoint holds a lock on its file and signs the
// added page, and those that open or close later remove signed files that nobody holds.

// signature marks a file as one of ours. It follows the flag in the added page.
const signature, signatureAt = "warprail", 8

var shmName = regexp.MustCompile(`^fi_shm://([0-9:]{1,64})\x00$`)

// shmEndpoints holds this process's shm endpoints by file, from Open until they are released.
var shmEndpoints = struct {
	sync.Mutex
	byFile map[string]*endpoint
}{byFile: map[string]*endpoint{}}

type shmState struct {
	file  string
	lock  *os.File
	pages [][]byte // with the flags: this endpoint's, then its peers'

	// Guarded by shmEndpoints.
	linked  []*endpoint // those of this process that it is connected to, or that are connected to it
	retired bool        // Close has been called, though the provider's endpoint may still be open
}

func shmFile(name []byte) string { return "/dev/shm/" + string(shmName.FindSubmatch(name)[1]) }

func flagIn(page []byte) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&page[0])) }

// mapFlagPage maps a file's last page, after appending it if the file is our own.
func mapFlagPage(path string, own bool) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // nothing is buffered
	stat, err := file.Stat()
	if err != nil {
		return nil, err
	}
	page := int64(os.Getpagesize())
	offset := (stat.Size() - 1) / page * page
	if own {
		offset += page
		signed := make([]byte, page)
		copy(signed[signatureAt:], signature)
		rlimit.GrowFiles(func() { _, err = file.WriteAt(signed, offset) })
		if err != nil {
			return nil, err
		}
	}
	return unix.Mmap(int(file.Fd()), offset, int(page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

// orphaned reports whether a file is gone, or is an endpoint's whose process has died.
func orphaned(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer func() { _ = file.Close() }() // nothing was written
	stat, err := file.Stat()
	if err != nil || unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
		return false
	}
	var found [len(signature)]byte
	_, err = file.ReadAt(found[:], stat.Size()-int64(os.Getpagesize())+signatureAt)
	return err == nil && string(found[:]) == signature
}

// sweepShm removes the files that this user's dead endpoints have left.
func sweepShm() {
	paths, _ := filepath.Glob(fmt.Sprintf("/dev/shm/[0-9]*:%d:[0-9]*", os.Getuid())) // the pattern is valid
	for _, path := range paths {
		if orphaned(path) {
			_ = os.Remove(path) // another process may have been quicker
		}
	}
}

func (e *endpoint) startShm() error {
	if !shmName.Match(e.name) {
		return fmt.Errorf("%w: the provider names its endpoint %q", errs.ErrNotSupported, e.name)
	}
	file := shmFile(e.name)
	lock, err := os.Open(file)
	if err != nil {
		return err
	}
	var page []byte
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	if err == nil {
		page, err = mapFlagPage(file, true)
	}
	if err != nil {
		return errors.Join(err, lock.Close())
	}
	e.shm = &shmState{file: file, lock: lock, pages: [][]byte{page}}
	shmEndpoints.Lock()
	defer shmEndpoints.Unlock()
	shmEndpoints.byFile[file] = e
	return nil
}

// linkShm prepares for a new peer. It returns the name to give the provider, and the peer's flag.
func (e *endpoint) linkShm(name []byte) ([]byte, *atomic.Uint32, error) {
	shmEndpoints.Lock()
	defer shmEndpoints.Unlock()
	file := shmFile(name)
	page, err := mapFlagPage(file, false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%w: it has closed, or is on another host: %w", errs.ErrPeerLost, err)
	} else if err != nil {
		return nil, nil, err
	}
	e.shm.pages = append(e.shm.pages, page)
	if other := shmEndpoints.byFile[file]; other != nil {
		e.shm.linked = append(e.shm.linked, other)
		other.shm.linked = append(other.shm.linked, e)
		// For a name of its own process, libfabric 2.6 skips half of the set-up, and the peer's first
		// operation in return is garbled. Another spelling of the same file gets the whole of it.
		if version, _ := Version(); !strings.HasPrefix(version, "1.") {
			name = bytes.Replace(name, []byte("://"), []byte(":///"), 1)
		}
	}
	return name, flagIn(page), nil
}

func (e *endpoint) closeShm() error {
	flagIn(e.shm.pages[0]).Store(1)
	// It is the peer that copies an operation's bytes, so an abandoned one could still reach our
	// memory later. This also answers what peers posted before they saw the flag.
	e.drain(func() bool {
		for i := range e.peers {
			if e.slots.inFlight[i] > 0 && e.peers[i].closed.Load() == 0 {
				return false
			}
		}
		return true
	})
	e.closed = true
	err := e.memory.regions.CloseAll()
	for _, page := range e.shm.pages {
		err = errors.Join(err, unix.Munmap(page))
	}

	shmEndpoints.Lock()
	defer shmEndpoints.Unlock()
	if failed := os.Remove(e.shm.file); !errors.Is(failed, fs.ErrNotExist) {
		err = errors.Join(err, failed)
	}
	err = errors.Join(err, e.shm.lock.Close())
	sweepShm()
	e.shm.retired = true
	for _, other := range append(e.shm.linked, e) {
		needed := !other.shm.retired || slices.ContainsFunc(other.shm.linked, func(user *endpoint) bool { return !user.shm.retired })
		if !needed && other.c != nil {
			delete(shmEndpoints.byFile, other.shm.file)
			err = errors.Join(err, other.release())
		}
	}
	return err
}

// tryShmFile meets the limits that would keep the provider from making its file. libfabric 2.6 crashes on those.
func tryShmFile() (err error) {
	const size = 16 << 20
	fd, err := unix.MemfdCreate("warprail", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	rlimit.GrowFiles(func() { err = unix.Ftruncate(fd, size) })
	return errors.Join(err, unix.Close(fd))
}
