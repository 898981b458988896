package rails

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/idle"
)

const (
	// A worker goes on polling for this long after its last sign of traffic. It is brief where cores
	// are short and the kernel can wake it.
	linger, lingerBriefly = 2 * time.Millisecond, 50 * time.Microsecond
	longSleep             = time.Second
	// rarely is how many empty polls go by between visits to Go's scheduler while there are cores to
	// spare. Each visit wakes another thread, and may move the goroutine to it, or stall a pinned one.
	rarely = 2048
)

// crowd counts this process's pollers. Those of other processes are left to sched_yield.
var crowd struct{ endpoints, awake atomic.Int32 }

var cores = int32(idle.Cores())

func crowded() bool { return crowd.endpoints.Load()+crowd.awake.Load() > cores }

// worker is a goroutine for one software rail. The lane is the goroutine's from send until home or
// await sees it back, and otherwise the caller's, so it needs no lock.
//
// A worker whose rail has a descriptor sleeps on that. Any other comes home when traffic stops, and
// the caller's Poll or probe looks after the rail, so that no further thread wakes on a timer.
type worker struct {
	lane     *lane
	watchful bool // the rail has a descriptor
	sleeper  *idle.Sleeper
	bell     *bell
	out      bool // the caller's own record that it has sent the worker

	requests   chan index
	leave      chan struct{}
	back       chan struct{}
	asked      atomic.Bool // requests may hold something
	called     atomic.Bool // the caller wants the lane
	sleeping   atomic.Bool
	handedBack bool          // a piece, since the bell last rang; this and the rest go with the lane
	active     time.Duration // the last sign of traffic
	err        error         // the rail's own failure, which ends its use
}

func newWorker(l *lane, bell *bell, returns chan<- pieceID) (*worker, error) {
	sleeper, err := idle.NewSleeper()
	if err != nil {
		return nil, err
	}
	w := &worker{
		lane: l, watchful: l.idle().FD >= 0, sleeper: sleeper, bell: bell, active: -linger,
		requests: make(chan index, depth), leave: make(chan struct{}, 1), back: make(chan struct{}, 1),
	}
	l.ended = func(id pieceID) {
		returns <- id // there is room for every piece
		w.handedBack = true
	}
	if l.nudges = !w.watchful; l.nudges {
		l.owed = nudgeRecvs
	}
	return w, nil
}

// send gives the goroutine the lane.
func (w *worker) send() {
	if w.err == nil {
		w.out = true
		w.leave <- struct{}{}
	}
}

// home reports whether the caller has the lane.
func (w *worker) home() bool {
	if w.out && len(w.back) > 0 {
		w.await()
	}
	return !w.out
}

// kick follows requests. If it crosses the worker's return, the bell makes the caller look again.
func (w *worker) kick() {
	if w.asked.Store(true); w.home() {
		w.send()
	} else if w.sleeping.Load() {
		w.sleeper.Wake()
	}
}

// call asks for the lane back.
func (w *worker) call() {
	if w.called.Store(true); w.sleeping.Load() {
		w.sleeper.Wake()
	}
}

func (w *worker) await() {
	if w.out {
		<-w.back
	}
	w.out = false
	w.called.Store(false)
}

// dismiss ends a worker that is home.
func (w *worker) dismiss() error {
	close(w.leave)
	return w.sleeper.Close()
}

func (w *worker) run() {
	for range w.leave {
		crowd.awake.Add(1)
		w.serve()
		crowd.awake.Add(-1)
		w.back <- struct{}{}
		w.bell.ring()
	}
}

func (w *worker) serve() {
	for polls := 1; !w.called.Load() && w.err == nil; polls++ {
		worked := w.step()
		now, short, patience := idle.Now(), crowded(), linger
		if short && w.watchful {
			patience = lingerBriefly
		}
		switch {
		case worked:
			w.active = now
		case now-w.active >= patience:
			if !w.watchful {
				return
			}
			w.sleep()
		default:
			if short || polls%rarely == 0 {
				runtime.Gosched()
			}
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
		}
	}
}

// step advances the lane, and reports whether anything happened.
func (w *worker) step() (worked bool) {
	if w.err != nil {
		return false
	}
	if w.asked.Load() {
		for w.asked.Store(false); len(w.requests) > 0; {
			w.lane.add(<-w.requests)
		}
		w.lane.flush()
		worked = true
	}
	stepped, err := w.lane.step()
	if w.err = err; w.handedBack {
		w.handedBack = false
		w.bell.ring()
	}
	return worked || stepped
}

// sleep returns at once while a peer's bytes are arriving, which is a target's only sign of them.
func (w *worker) sleep() {
	w.sleeping.Store(true)
	defer w.sleeping.Store(false)
	if w.asked.Load() || w.called.Load() {
		return
	}
	crowd.awake.Add(-1)
	defer crowd.awake.Add(1)
	watch, limit := idle.Watch{Fabric: w.lane.idle()}, longSleep
	if len(w.lane.waiting) > 0 || watch.Fabric.Probe == nil {
		limit = idle.Period
	}
	if w.sleeper.Sleep(watch, limit) && !w.called.Load() {
		w.active = idle.Now()
	}
}
