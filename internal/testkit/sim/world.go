// Package sim runs several proxies deterministically: one goroutine steps them all, on a virtual clock,
// over a simulated network and simulated GPUs. The same seed gives the same run, event for event.
//
// A World is a queue of timed events. Each Process stands for one PE, and has tasks, which are polled
// as its threads would run, and timers. A blocking call runs in a coroutine, which hands control back
// to the world whenever the call has to wait.
package sim

import (
	"container/heap"
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

// A task that finds no work is polled again after a pause that grows by pauseGrowth each time.
const shortestPause, pauseGrowth, longestPause = 4 * time.Microsecond, 32, 100 * time.Millisecond

// World is the clock and the scheduler of one run.
type World struct {
	// Rand makes every random choice of the run.
	Rand *rand.Rand
	// Jitter is the most that a task with work waits for its turn.
	Jitter time.Duration

	now    time.Duration
	events eventHeap
	serial uint64
	trace  uint64
}

// NewWorld starts a run.
func NewWorld(seed uint64) *World {
	return &World{Rand: rand.New(rand.NewPCG(seed, 0)), now: time.Second}
}

// Now is the virtual time.
func (w *World) Now() time.Duration { return w.now }

// Trace is a hash of the order and the times of all events so far.
func (w *World) Trace() uint64 { return w.trace }

// UpTo returns a random duration from zero to limit.
func (w *World) UpTo(limit time.Duration) time.Duration {
	return time.Duration(w.Rand.Int64N(int64(limit) + 1))
}

// After runs f once the delay has passed. Events of the same time run in the order of these calls.
func (w *World) After(delay time.Duration, f func()) {
	w.schedule(&event{run: f, index: -1}, delay)
}

func (w *World) schedule(e *event, delay time.Duration) {
	w.serial++
	e.at, e.serial = w.now+delay, w.serial
	if e.index < 0 {
		heap.Push(&w.events, e)
	} else {
		heap.Fix(&w.events, e.index)
	}
}

// Run runs events until done, which is asked after each, returns true. It returns false if that takes
// longer than limit.
func (w *World) Run(limit time.Duration, done func() bool) bool {
	for end := w.now + limit; !done(); {
		if len(w.events) == 0 || w.events[0].at > end {
			w.now = end
			return false
		}
		e := heap.Pop(&w.events).(*event)
		w.now = e.at
		w.trace = (w.trace^uint64(e.at)^e.serial<<32)*0x100000001b3 + 1
		e.run()
	}
	return true
}

type event struct {
	at     time.Duration
	serial uint64
	index  int // in the heap, or -1
	run    func()
}

type eventHeap []*event

func (h eventHeap) Len() int { return len(h) }

func (h eventHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].serial < h[j].serial
}

func (h eventHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *eventHeap) Push(x any) {
	e := x.(*event)
	e.index = len(*h)
	*h = append(*h, e)
}

func (h *eventHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	e.index, *h = -1, (*h)[:last]
	return e
}

// Process is the tasks and timers of one PE. It is an idle.Clock.
type Process struct {
	*World
	// Frozen stops the process without a word to anyone, as a crash does.
	Frozen bool

	tasks []*task
	yield func(struct{}) bool // of the coroutine that is running
}

// NewProcess adds a process.
func (w *World) NewProcess() *Process { return &Process{World: w} }

type task struct {
	event
	pause time.Duration // zero while it has work
}

// Poll has step called for as long as the process runs. step reports whether it found work, and a
// turn that follows work comes within jitter.
func (p *Process) Poll(jitter time.Duration, step func() (worked bool)) {
	t := &task{event: event{index: -1}}
	t.run = func() {
		t.pause = min(max(t.pause*pauseGrowth, shortestPause), longestPause)
		p.schedule(&t.event, t.pause+p.UpTo(jitter))
		if !p.Frozen && step() {
			p.Wake()
		}
	}
	p.tasks = append(p.tasks, t)
	p.schedule(&t.event, p.UpTo(jitter))
}

// Wake gives each task of the process a turn soon, since it may have work now.
func (p *Process) Wake() {
	for _, t := range p.tasks {
		if t.pause == 0 {
			continue
		}
		t.pause = 0
		if delay := p.UpTo(p.Jitter); p.now+delay < t.at {
			p.schedule(&t.event, delay)
		}
	}
}

// Go runs body as a thread of the process, which gives way only in Yield.
func (p *Process) Go(body func()) {
	var yield func(struct{}) bool
	resume, _ := iter.Pull(func(first func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil { // the scheduler's own stack would not show where
				panic(fmt.Sprintf("%v\n%s", cause, debug.Stack()))
			}
		}()
		yield, p.yield = first, first
		body()
	})
	p.Poll(p.Jitter, func() bool {
		p.yield = yield
		resume()
		return false
	})
}

// Yield lets the rest of the world run. Only the body of Go may call it.
func (p *Process) Yield() { p.yield(struct{}{}) }

// Sleep yields until that much time has passed.
func (p *Process) Sleep(d time.Duration) {
	p.After(d, p.Wake)
	for end := p.now + d; p.now < end; {
		p.Yield()
	}
}

// AfterFunc implements idle.Clock.
func (p *Process) AfterFunc(delay time.Duration, f func()) idle.Timer {
	t := &timer{process: p, event: event{index: -1}}
	t.run = func() {
		if !p.Frozen {
			f()
			p.Wake()
		}
	}
	t.Reset(delay)
	return t
}

type timer struct {
	event
	process *Process
}

func (t *timer) Reset(delay time.Duration) bool {
	active := t.index >= 0
	t.process.schedule(&t.event, delay)
	return active
}

func (t *timer) Stop() bool {
	active := t.index >= 0
	if active {
		heap.Remove(&t.process.events, t.index)
	}
	return active
}
