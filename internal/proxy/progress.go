package proxy

import (
	"math"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
)

const (
	// asideLimit is the longest that the proxy leaves progress to callers who are not waiting.
	asideLimit = 500 * time.Microsecond
	// callGap is how long after their last call the proxy takes callers to have gone.
	callGap = 10 * time.Microsecond
	// longSleep bounds a sleep, so that a kernel's error reaches parked callers.
	longSleep = 500 * time.Millisecond
)

// pace is how this PE shares the host's cores.
type pace struct {
	idle.Policy
	collective  idle.Policy // for collective calls, during which a GPU's workers have little to do
	roomy       bool        // every proxy can spin beside its caller
	spare       int         // cores for each PE beyond those
	stride      int
	nudge       bool          // targets must be kept awake while writes flow
	longestPark time.Duration // how long a word that a kernel has stored may go unseen
}

func (e *Engine) choosePace(neighbours int) pace {
	pollers := neighbours
	if e.cfg.Memory.HasGPU() {
		pollers *= 3 // the proxy and two staging workers
	}
	// Many PEs also need cores for the system's work on their traffic, or callers end up sharing one.
	p := pace{Policy: idle.For(pollers), collective: idle.For(neighbours), roomy: pollers+neighbours+neighbours/4 <= idle.Cores()}
	p.spare = (idle.Cores() - pollers - neighbours) / neighbours
	if p.stride = math.MaxInt; !e.whole() {
		p.collective.Share = 5 * time.Microsecond // a member on this core holds up all until it runs
		if !p.roomy {
			p.Share = p.collective.Share
		}
		if p.collective.Spin != 0 && e.cfg.Endpoint.Info().OnCPU() {
			p.stride = 512 << 10
		}
	}
	if p.longestPark = 50 * time.Millisecond; e.door != nil && e.cfg.Memory.HasGPU() {
		p.longestPark = 2 * time.Millisecond
	}
	if e.cfg.Spin {
		p.Awake, p.collective.Awake = math.MaxInt64, math.MaxInt64
	}
	p.nudge = !e.whole() && e.cfg.Endpoint.Info().Software && e.watchFabric().FD < 0
	return p
}

// Stride is half the most bytes that a collective should be reading at once. Where the CPU moves
// them, more would only fall out of its caches.
func (e *Engine) Stride() int { return e.pace.stride }

func (e *Engine) watchFabric() idle.Fabric {
	if idler, ok := e.cfg.Endpoint.(transport.Idler); ok {
		return idler.Idle()
	}
	return idle.Nothing.Fabric
}

// step does whatever can be done without waiting, and reports whether there was anything.
func (e *Engine) step() bool {
	if e.failures.broken != nil {
		return false
	}
	e.noticeFault()
	worked := e.drain()
	worked = e.drainOutbox() || worked
	worked = e.collect() || worked
	worked = e.collectOffloads() || worked
	worked = e.advance() || worked
	if e.poll() {
		worked = true
		e.advance()
	}
	if worked {
		e.unpark()
	}
	return worked
}

func (e *Engine) advance() bool {
	settled := e.settle()
	return e.flush() || settled
}

// launchProxy starts the proxy goroutine, on that CPU unless it is negative.
func (e *Engine) launchProxy(cpu int) error {
	policy, pinned := e.pace.Policy, make(chan error)
	e.running.Go(func() {
		var err error
		if policy.Pinned = cpu >= 0; policy.Pinned {
			err = idle.Pin(cpu)
		}
		if pinned <- err; err == nil {
			e.run(policy)
		}
	})
	return <-pinned
}

// run is the proxy goroutine.
func (e *Engine) run(policy idle.Policy) {
	backoff := idle.Backoff{Policy: policy}
	for seen := uint64(0); !e.closing.Load(); {
		called := e.calls.Load() != seen || e.drivers.Load() > 0 || e.queuing.Load() > 0
		if called {
			seen, called = e.standAside(policy)
			backoff.Reset()
		}
		if !e.mu.TryLock() { // blocking would make the holder pay for a wake-up
			policy.Yield()
			continue
		}
		if !called {
			e.burst = 0
		}
		worked := e.step()
		e.mu.Unlock()
		if worked || !backoff.Pause() && e.sleep(seen) {
			backoff.Reset()
		}
	}
}

// standAside leaves the engine to callers for a while. It returns the count of their calls, and
// whether they are still coming.
func (e *Engine) standAside(policy idle.Policy) (calls uint64, coming bool) {
	for start := idle.Now(); !e.closing.Load(); {
		spin := e.cfg.Spin || e.pace.roomy && (e.circles.waits.Load() == 0 || e.drivers.Load() == 0)
		calls = e.calls.Load()
		if !spin {
			e.sleeper.Sleep(idle.Nothing, asideLimit)
		}
		for until := idle.Now() + callGap; spin && idle.Now() < until; {
			if e.pace.Spin == 0 {
				policy.Yield()
			}
			idle.Relax()
		}
		if e.drivers.Load() > 0 {
			start = idle.Now()
			continue
		}
		now := e.calls.Load()
		if now == calls || idle.Now()-start > asideLimit || e.kernels.ring != nil && e.kernels.ring.Pending() {
			return now, now != calls
		}
	}
	return calls, false
}

// sleep waits for the fabric, a kernel or a caller, and reports whether one of them came.
// It keeps the mutex, because watching the fabric is using it.
func (e *Engine) sleep(seen uint64) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.asleep.Store(true)
	defer e.asleep.Store(false)
	if e.calls.Load() != seen || e.queuing.Load() > 0 || e.closing.Load() {
		return false
	}
	if e.failures.broken != nil {
		e.sleeper.Sleep(idle.Nothing, longSleep)
		return false
	}
	watch, limit := idle.Watch{Fabric: e.watchFabric()}, longSleep
	k := &e.kernels
	if k.ring != nil && k.blocked == 0 {
		watch.Word, watch.Idle = k.ring.Watch()
	}
	retrying := len(e.ready)+len(e.receives)+e.copies.in.len()+e.copies.out.len()+e.offload.pending.len() > 0
	if retrying || e.outbox.pending() || k.blocked != 0 || e.quiets.wanted || watch.Fabric.Probe == nil && !e.whole() {
		limit = idle.Period
	}
	return e.sleeper.Sleep(watch, limit)
}

// lock takes the mutex from the proxy, or from a caller that is driving progress.
func (e *Engine) lock() {
	if e.mu.TryLock() {
		return
	}
	e.queuing.Add(1)
	defer e.queuing.Add(-1)
	if e.asleep.Load() {
		e.sleeper.Wake()
	}
	for until := idle.Now() + e.pace.Spin/8; idle.Now() < until; idle.Relax() { // a step is shorter than a wake-up
		if e.mu.TryLock() {
			return
		}
	}
	e.mu.Lock()
}

// enter begins a call. Unless it fails, the caller must unlock the mutex.
func (e *Engine) enter() error {
	e.calls.Add(1)
	e.lock()
	if err := e.failures.stopped; err != nil {
		e.mu.Unlock()
		return err
	}
	return nil
}
