package cudrv

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

const (
	// longestHold is far more than a launch takes, unless it waits for room in its stream.
	longestHold = 50 * time.Millisecond
	// spinLimit is how long a caller spins before it queues, and again at the head of the queue before it sleeps.
	spinLimit = time.Millisecond
)

// launchLock keeps a context's launches, and the making of its streams, from overlapping. If they do,
// a kernel can end up queued behind another stream's, which may be waiting for it. The lock expires
// after longestHold, since a call that blocks in the driver may be waiting for the next caller's work.
type launchLock struct {
	since   atomic.Int64 // when the holder took it, or 0
	waiters atomic.Int32 // callers in the queue, whom a new one cannot pass
	head    sync.Mutex   // held by the first in the queue
}

// acquire takes the lock, and returns the token for release.
func (l *launchLock) acquire() (token int64) {
	for start := idle.Now(); l.waiters.Load() == 0 && idle.Now()-start < spinLimit; runtime.Gosched() {
		if token, ok := l.try(); ok {
			return token
		}
	}
	l.waiters.Add(1)
	defer l.waiters.Add(-1)
	l.head.Lock()
	defer l.head.Unlock()
	for start := idle.Now(); ; runtime.Gosched() {
		if token, ok := l.try(); ok {
			return token
		}
		if idle.Now()-start > spinLimit {
			time.Sleep(idle.Period)
		}
	}
}

func (l *launchLock) try() (token int64, ok bool) {
	since := l.since.Load()
	token = int64(idle.Now()) + 1
	return token, (since == 0 || token-since > int64(longestHold)) && l.since.CompareAndSwap(since, token)
}

// release frees the lock, unless it has expired and another caller has taken it.
func (l *launchLock) release(token int64) { l.since.CompareAndSwap(token, 0) }
