package rails

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
)

const (
	// A worker goes on polling for this long after its last sign of traffic. It is brief where cores
	// are short and the kernel can wake it.
	linger, lingerBriefly = 2 * time.Millisecond, 50 * time.Microsecond
	longSleep             = time.Second
	// goschedEvery is how many empty polls go by between visits to Go's scheduler while there are cores
	// to spare. Each visit wakes another thread, and may move the goroutine to it, or stall a pinned one.
	goschedEvery = 2048
)

// worker is a goroutine that drives one software rail. The rail needs no lock, since it has one user
// at a time: the goroutine from resume on, and the endpoint's caller again once hasPaused or awaitPause
// has seen the goroutine pause.
//
// When traffic stops, a worker whose rail has a file descriptor sleeps on that. Any other pauses, and
// the caller's Poll or probe watches the rail, so that no further thread wakes on a timer.
type worker struct {
	rail     *rail
	hasFD    bool
	sleeper  *idle.Sleeper
	doorbell *doorbell
	running  bool // the caller's own record: it has resumed the worker, and not yet seen it pause

	// Between the caller and the goroutine.
	requests    chan index // transfers with a fragment for the rail
	resumed     chan struct{}
	paused      chan struct{}
	hasRequests atomic.Bool // requests may hold something
	pauseWanted atomic.Bool
	sleeping    atomic.Bool
	noticesMu   sync.Mutex
	notices     []transport.Completion

	// These belong to the rail's user.
	mustRing    bool // a fragment has ended, or a notice has come, since the doorbell last rang
	lastTraffic time.Duration
	err         error // the rail's own failure, which ends its use
}

func newWorker(r *rail, doorbell *doorbell, ended chan<- fragmentID) (*worker, error) {
	sleeper, err := idle.NewSleeper()
	if err != nil {
		return nil, err
	}
	w := &worker{
		rail: r, hasFD: r.idle().FD >= 0, sleeper: sleeper, doorbell: doorbell, lastTraffic: -linger,
		requests: make(chan index, depth), resumed: make(chan struct{}, 1), paused: make(chan struct{}, 1),
	}
	r.onEnd = func(id fragmentID) {
		ended <- id // there is room for every fragment
		w.mustRing = true
	}
	r.onArrival = func(c transport.Completion) {
		w.noticesMu.Lock()
		defer w.noticesMu.Unlock()
		w.notices = append(w.notices, c)
		w.mustRing = true
	}
	if !w.hasFD {
		r.wakeups, r.missingRecvs = true, wakeupRecvs
	}
	return w, nil
}

// takeNotices moves the notices that have come to the end of list.
func (w *worker) takeNotices(list []transport.Completion) []transport.Completion {
	w.noticesMu.Lock()
	defer w.noticesMu.Unlock()
	list = append(list, w.notices...)
	w.notices = w.notices[:0]
	return list
}

// resume gives the rail to the goroutine of a paused worker, unless the rail has failed.
func (w *worker) resume() {
	if w.err == nil {
		w.running = true
		w.resumed <- struct{}{}
	}
}

// hasPaused reports whether the worker is paused, so that the caller may use the rail. It does not block.
func (w *worker) hasPaused() bool {
	if w.running && len(w.paused) > 0 {
		w.awaitPause()
	}
	return !w.running
}

// notify tells the worker of new requests. If it is just pausing and misses them, its ring of the
// doorbell makes the caller's next Poll resume it.
func (w *worker) notify() {
	w.hasRequests.Store(true)
	if w.hasPaused() {
		w.resume()
	} else if w.sleeping.Load() {
		w.sleeper.Wake()
	}
}

// requestPause asks the goroutine to pause. awaitPause must follow.
func (w *worker) requestPause() {
	w.pauseWanted.Store(true)
	if w.sleeping.Load() {
		w.sleeper.Wake()
	}
}

func (w *worker) awaitPause() {
	if w.running {
		<-w.paused
	}
	w.running = false
	w.pauseWanted.Store(false)
}

// close ends the goroutine of a paused worker.
func (w *worker) close() error {
	close(w.resumed)
	return w.sleeper.Close()
}

// run is the goroutine.
func (w *worker) run() {
	for range w.resumed {
		pollers.awakeWorkers.Add(1)
		w.serve()
		pollers.awakeWorkers.Add(-1)
		w.paused <- struct{}{}
		w.doorbell.ring()
	}
}

// serve drives the rail until it is time to pause.
func (w *worker) serve() {
	for polls := 1; !w.pauseWanted.Load() && w.err == nil; polls++ {
		worked := w.step()
		now, shortOfCores, limit := idle.Now(), oversubscribed(), linger
		if shortOfCores && w.hasFD {
			limit = lingerBriefly
		}
		switch {
		case worked:
			w.lastTraffic = now
		case now-w.lastTraffic >= limit:
			if !w.hasFD {
				return
			}
			w.sleep()
		default:
			if shortOfCores || polls%goschedEvery == 0 {
				runtime.Gosched()
			}
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
		}
	}
}

// step takes new requests and advances the rail. It reports whether anything happened.
func (w *worker) step() (worked bool) {
	if w.err != nil {
		return false
	}
	if w.hasRequests.Load() {
		w.hasRequests.Store(false)
		for len(w.requests) > 0 {
			w.rail.add(<-w.requests)
		}
		w.rail.flush()
		worked = true
	}
	stepped, err := w.rail.step()
	w.err = err
	if w.mustRing {
		w.mustRing = false
		w.doorbell.ring()
	}
	return worked || stepped
}

// sleep waits on the rail's file descriptor, or for the caller. A readable descriptor counts as
// traffic, since it is a target's only sign that a peer's bytes are arriving.
func (w *worker) sleep() {
	w.sleeping.Store(true)
	defer w.sleeping.Store(false)
	if w.hasRequests.Load() || w.pauseWanted.Load() {
		return
	}
	pollers.awakeWorkers.Add(-1)
	defer pollers.awakeWorkers.Add(1)
	watch, limit := idle.Watch{Fabric: w.rail.idle()}, longSleep
	if len(w.rail.waiting) > 0 || watch.Fabric.Probe == nil {
		limit = idle.Period
	}
	if w.sleeper.Sleep(watch, limit) && !w.pauseWanted.Load() {
		w.lastTraffic = idle.Now()
	}
}
