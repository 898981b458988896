package ipc

import (
	"os"
	"sync"
)

// bell wakes a PE of another process. It is opened at first use, since most PEs wake few others.
type bell struct {
	offer File

	mu     sync.Mutex
	pipe   *os.File
	closed bool
}

// ring fails only once either PE has closed, or for want of a descriptor. The sleeper has a timer too.
func (b *bell) ring() {
	b.mu.Lock()
	if b.pipe == nil && !b.closed {
		b.pipe, _ = b.offer.open()
	}
	pipe := b.pipe
	if b.mu.Unlock(); pipe != nil {
		_, _ = pipe.Write([]byte{1})
	}
}

func (b *bell) close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed = true; b.pipe == nil {
		return nil
	}
	return b.pipe.Close()
}
