package standin

import (
	"errors"
	"sync"
	"time"
)

// freeQueue keeps deferred frees back while any hold is out.
type freeQueue struct {
	mu       sync.Mutex
	holds    int
	running  int // callers that are running deferred functions
	deferred []func() error
}

// Hold implements device.GPU. A thread that plays a kernel takes one too, in place of Synchronize.
func (g *GPU) Hold() {
	q := &g.frees
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.running > 0 {
		q.mu.Unlock()
		time.Sleep(100 * time.Microsecond)
		q.mu.Lock()
	}
	q.holds++
}

// Defer implements device.GPU.
func (g *GPU) Defer(free func() error) error {
	q := &g.frees
	q.mu.Lock()
	defer q.mu.Unlock()
	q.deferred = append(q.deferred, free)
	return q.drain()
}

// Release implements device.GPU.
func (g *GPU) Release() error {
	q := &g.frees
	q.mu.Lock()
	defer q.mu.Unlock()
	q.holds--
	return q.drain()
}

func (q *freeQueue) held() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.holds > 0
}

// drain runs the deferred functions if no hold is out. The caller holds q.mu, which is unlocked while they run.
func (q *freeQueue) drain() (err error) {
	if q.holds > 0 {
		return nil
	}
	due := q.deferred
	q.deferred = nil
	q.running++
	q.mu.Unlock()
	for _, free := range due {
		err = errors.Join(err, free())
	}
	q.mu.Lock()
	q.running--
	return err
}
