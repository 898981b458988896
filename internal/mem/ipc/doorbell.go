package ipc

import (
	"os"
	"sync"
)

// doorbell wakes a PE of another process. It is opened at first use, since most PEs wake few others.
type doorbell struct {
	offer File

	mu     sync.Mutex
	pipe   *os.File
	closed bool
}

// ring fails only once either PE has closed, or for want of a descriptor. The sleeper has a timer too.
func (b *doorbell) ring() {
	if pipe, err := b.open(); err == nil {
		_, _ = pipe.Write([]byte{1})
	}
}

func (b *doorbell) open() (pipe *os.File, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		err = os.ErrClosed
	case b.pipe == nil:
		b.pipe, err = b.offer.open()
	}
	return b.pipe, err
}

func (b *doorbell) close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if b.pipe == nil {
		return nil
	}
	return b.pipe.Close()
}
