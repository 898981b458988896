package cudrv

import (
	"errors"
	"sync"
)

// freeQueue keeps driver frees away from kernels that wait on a proxy. A free blocks until every
// kernel on the GPU has ended, and meanwhile stalls the copies that such a kernel is waiting for.
type freeQueue struct {
	mu       sync.Mutex
	holds    int
	queue    []func() error
	draining bool         // a Release is working through queue
	running  int          // functions in progress
	waiters  []chan<- any // Holds that wait for running to reach zero
}

// Hold makes Defer queue its functions until the matching Release. If one is running, Hold waits
// for it, so that the holder's kernels never run beside it; the rest stay queued. A deferred function must
// therefore not call Hold.
func (q *freeQueue) Hold() {
	q.mu.Lock()
	q.holds++
	if q.running == 0 {
		q.mu.Unlock()
		return
	}
	idle := make(chan any)
	q.waiters = append(q.waiters, idle)
	q.mu.Unlock()
	<-idle
}

// Release ends a hold. The last one runs the queue in order and returns its errors.
func (q *freeQueue) Release() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.holds == 0 {
		return errors.New("release a GPU that is not held")
	}
	q.holds--
	var err error
	for q.holds == 0 && len(q.queue) > 0 {
		free := q.queue[0]
		q.queue[0] = nil
		q.queue = q.queue[1:]
		q.draining = true
		err = errors.Join(err, q.run(free))
		q.draining = false
	}
	return err
}

// Defer runs free now and returns its error, unless a hold is out or earlier functions are still
// being run: then free joins the queue.
func (q *freeQueue) Defer(free func() error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.holds > 0 || q.draining {
		q.queue = append(q.queue, free)
		return nil
	}
	return q.run(free)
}

// run calls free. The caller holds q.mu, which is unlocked for the length of the call.
func (q *freeQueue) run(free func() error) error {
	q.running++
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		q.running--
		if q.running == 0 {
			for _, idle := range q.waiters {
				close(idle)
			}
			q.waiters = nil
		}
	}()
	return free()
}
