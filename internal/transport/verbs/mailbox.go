//go:build !noverbs

package verbs

import (
	"sync"
	"sync/atomic"
)

// mailbox passes work from an endpoint's own goroutines to the caller of Poll.
type mailbox struct {
	full *uint32 // in C memory, where vb_probe watches it too

	mu    sync.Mutex
	calls []func()
}

// post has the next Poll make a call.
func (m *mailbox) post(call func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls = append(m.calls, call)
	atomic.StoreUint32(m.full, 1)
}

// run makes the calls that have been posted.
func (m *mailbox) run() {
	if atomic.LoadUint32(m.full) == 0 {
		return
	}
	m.mu.Lock()
	calls := m.calls
	m.calls = nil
	atomic.StoreUint32(m.full, 0)
	m.mu.Unlock()
	for _, call := range calls {
		call()
	}
}
