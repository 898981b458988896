// Package trigger runs host code at a point in a GPU stream, by stream memory operations.
//
// # Protocol
//
// A cell is two words of pinned memory. At its turn the stream writes a number to the cell's trigger,
// and then rings the board's doorbell, each behind a barrier. It then waits until the cell's gate has
// reached that number. The host swaps the trigger for zero, runs the work, and stores the number in the
// gate. So a stream that has passed the point has had its work done, and a stream never waits on a word
// that the host cannot set.
//
// Posts outside a capture share their stream's cell, which has a queue of work. Their numbers only rise,
// so the cell can go to another stream before the first has passed its last gate.
//
// A graph repeats constants, and may be launched on any stream. Each captured post therefore has a cell
// of its own until the graph is destroyed. Its number is 1, and it first clears the gate's low half.
// Closing sets the high half of every gate, which no stream writes, and so lets all later replays pass.
package trigger

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/progress"
)

// Limits of a board.
const (
	MaxStreams  = 1024  // with posts that have yet to run
	MaxCaptured = 15360 // posts in graphs that exist

	cells = MaxStreams + MaxCaptured
	// opened is a gate's high half after Close. The GPU compares by signed difference.
	opened = 1 << 30
)

// words is a board's pinned memory. The triggers lie together, since the host scans them.
type words struct {
	doorbell uint64 // set by every hand-off, after its trigger
	_        [7]uint64
	trigger  [cells]uint64
	gate     [cells]uint64
	ended    [cells]uint64 // set once a captured cell's graph is gone
}

// Size is how many bytes of pinned memory a board takes.
const Size = uint64(unsafe.Sizeof(words{}))

// Stream is the part of a driver's stream that a board uses. See cudrv.Stream.
type Stream interface {
	StoreAndWait(words []device.Word, gate, least uint64) error
	Run(l *device.Launch) error
	Capturing() (bool, error)
	NotifyEnd(word *uint64) error
}

// Proxy is the part of a PE's progress loop that a board uses. See progress.Loop.
type Proxy interface {
	SetTriggers(t progress.Triggers)
	KeepAwake()
	Relieve(found func() bool)
}

// Step is one thing for a stream to do. One of its fields is set.
type Step struct {
	Work   func() // on the host, while the stream waits
	Launch *device.Launch
}

func (s Step) hasWork() bool { return s.Work != nil }

// HasWork reports whether the host has a part in the steps.
func HasWork(steps []Step) bool { return slices.ContainsFunc(steps, Step.hasWork) }

// streamQueue is a stream's cell, and the work that it has yet to trigger.
type streamQueue struct {
	key     any
	cell    int
	posting sync.Mutex // keeps the queue in the stream's order
	posters int        // callers between acquire and release
	posts   []func()
	running bool
}

// replay is a captured cell's work, with what must stay reachable for as long as its graph.
type replay struct {
	work  func() // nil for a free cell
	steps []Step
	owner any
}

// Board is one PE's cells, with the workers that run their work. It is safe for concurrent use, and has no
// goroutine while no stream hands it any.
type Board struct {
	words   *words
	address uint64
	proxy   Proxy

	streams  atomic.Int32 // cells of each kind that may be in use
	captured atomic.Int32
	closed   atomic.Bool
	posts    sync.RWMutex // read-held during a post
	running  sync.WaitGroup
	workers  atomic.Int32
	hasSpare atomic.Bool

	mu        sync.Mutex
	numbers   [MaxStreams]uint64 // each cell's latest
	queues    map[any]*streamQueue
	byCell    []*streamQueue // nil for a free cell
	replays   []replay       // by captured cell
	firstFree int            // no captured cell before it is free
}

// New makes a board in Size bytes of zeroed, pinned memory, which the GPU sees at that address.
func New(memory []byte, address uint64, proxy Proxy) *Board {
	b := &Board{words: (*words)(unsafe.Pointer(&memory[:Size][0])), address: address, proxy: proxy, queues: map[any]*streamQueue{}}
	proxy.SetTriggers(b)
	return b
}

// at is the GPU's address of a word.
func (b *Board) at(word *uint64) uint64 {
	return b.address + uint64(uintptr(unsafe.Pointer(word))-uintptr(unsafe.Pointer(b.words)))
}

func halves(word *uint64) *[2]uint32 { return (*[2]uint32)(unsafe.Pointer(word)) }

// Post queues the steps on a stream that is not capturing, which key stands for until its work has run. Steps
// without work need no key, and are not kept. Past a limit it queues none.
func (b *Board) Post(s Stream, key any, steps []Step) error {
	b.posts.RLock()
	defer b.posts.RUnlock()
	if b.closed.Load() {
		return errs.ErrClosed
	}
	if !HasWork(steps) {
		return queueSteps(s, steps, nil)
	}
	q, err := b.acquire(key)
	if err != nil {
		return err
	}
	defer b.release(q)
	b.expectTrigger()
	q.posting.Lock()
	defer q.posting.Unlock()
	return queueSteps(s, steps, func(work func()) error {
		b.mu.Lock()
		b.numbers[q.cell]++
		number := b.numbers[q.cell]
		q.posts = append(q.posts, work)
		b.mu.Unlock()
		err := b.queueHandshake(s, nil, q.cell, number)
		if err != nil {
			b.mu.Lock()
			q.posts = q.posts[:max(len(q.posts)-1, 0)]
			b.numbers[q.cell]--
			b.mu.Unlock()
		}
		return err
	})
}

// queueSteps gives s the steps, and has handshake queue those with work.
func queueSteps(s Stream, steps []Step, handshake func(work func()) error) (err error) {
	for i := 0; i < len(steps) && err == nil; i++ {
		if step := steps[i]; step.hasWork() {
			err = handshake(step.Work)
		} else {
			err = s.Run(step.Launch)
		}
	}
	return err
}

// queueHandshake has s make the stores, set the trigger of a cell to number, and wait at its gate.
func (b *Board) queueHandshake(s Stream, stores []device.Word, cell int, number uint64) error {
	w := b.words
	stores = append(stores, device.Word{Addr: b.at(&w.trigger[cell]), Value: number, Size: 8, Ordered: true},
		device.Word{Addr: b.at(&w.doorbell), Value: 1, Size: 8, Ordered: true})
	return s.StoreAndWait(stores, b.at(&w.gate[cell]), number)
}

// acquire returns a stream's queue, which is kept until release.
func (b *Board) acquire(key any) (*streamQueue, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[key]
	if q == nil {
		q = &streamQueue{key: key}
		for q.cell < len(b.byCell) && b.byCell[q.cell] != nil {
			q.cell++
		}
		if q.cell == MaxStreams {
			return nil, fmt.Errorf("%w: %d streams have posts of this PE waiting, which is the limit", errs.ErrOutOfRange, MaxStreams)
		}
		if q.cell == len(b.byCell) {
			b.byCell = append(b.byCell, nil)
			b.streams.Add(1)
		}
		b.queues[key], b.byCell[q.cell] = q, q
	}
	q.posters++
	return q, nil
}

func (b *Board) release(q *streamQueue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q.posters--
	b.dropIfIdle(q)
}

// dropIfIdle frees the cell of a queue that nothing uses.
func (b *Board) dropIfIdle(q *streamQueue) {
	if q.posters == 0 && len(q.posts) == 0 && !q.running {
		delete(b.queues, q.key)
		b.byCell[q.cell] = nil
	}
}

// Capture is Post for a stream that is capturing. It gives each piece of work a cell. Steps without work take one
// too, so that Close knows of every graph that uses the PE's memory. The steps and their owner stay reachable
// for as long as the graph.
func (b *Board) Capture(s Stream, steps []Step, owner any) error {
	b.posts.RLock()
	defer b.posts.RUnlock()
	if b.closed.Load() {
		return errs.ErrClosed
	}
	if len(steps) == 0 {
		return nil
	}
	var works []replay
	for _, step := range steps {
		if step.hasWork() {
			works = append(works, replay{step.Work, steps, owner})
		}
	}
	if works == nil {
		works = append(works, replay{func() {}, steps, owner})
	}
	taken, err := b.takeCapturedCells(works)
	for _, cell := range taken {
		err = errors.Join(err, s.NotifyEnd(&b.words.ended[cell]))
	}
	if err != nil {
		return err
	}
	return queueSteps(s, steps, func(func()) error {
		cell := taken[0]
		taken = taken[1:]
		return b.queueHandshake(s, []device.Word{{Addr: b.at(&b.words.gate[cell]), Size: 4}}, cell, 1)
	})
}

// takeCapturedCells returns a captured cell for each piece of work, or none.
func (b *Board) takeCapturedCells(works []replay) (taken []int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reclaim()
	for i := b.firstFree; len(taken) < len(works); i++ {
		if i == MaxCaptured {
			return nil, fmt.Errorf("%w: a PE's graphs hold at most %d posts; close some", errs.ErrOutOfRange, MaxCaptured)
		}
		if i >= len(b.replays) || b.replays[i].work == nil {
			taken = append(taken, MaxStreams+i)
		}
	}
	for i, cell := range taken {
		b.firstFree = cell - MaxStreams
		if b.firstFree == len(b.replays) {
			b.replays = append(b.replays, replay{})
		}
		b.replays[b.firstFree] = works[i]
	}
	b.captured.Store(int32(len(b.replays)))
	return taken, nil
}

// reclaim frees the cells of graphs that are gone, and reports whether any cell is still in a graph.
func (b *Board) reclaim() bool {
	ended := b.words.ended[MaxStreams:]
	for i := range b.replays {
		if atomic.LoadUint64(&ended[i]) != 0 {
			atomic.StoreUint64(&ended[i], 0)
			b.replays[i], b.firstFree = replay{}, min(b.firstFree, i)
		}
	}
	for n := len(b.replays); n > 0 && b.replays[n-1].work == nil; n-- {
		b.replays = b.replays[:n-1]
	}
	b.captured.Store(int32(len(b.replays)))
	return len(b.replays) > 0
}

// Close lets every stream pass, now and in later replays, and waits for the work that is running, which
// the caller must have made to end. While graphs remain, it keeps a hold on the GPU, so that the PE's
// memory is freed only after the last of them.
func (b *Board) Close(gpu device.GPU) {
	b.proxy.SetTriggers(nil)
	b.mu.Lock()
	b.closed.Store(true)
	for cell := range b.words.gate {
		atomic.StoreUint32(&halves(&b.words.gate[cell])[1], opened)
	}
	b.mu.Unlock()
	b.posts.Lock() // a post may have been blocked behind a waiting stream
	defer b.posts.Unlock()
	b.running.Wait()
	// The driver reports a graph's end a little after its destruction.
	const grace, period = 10 * time.Millisecond, 100 * time.Millisecond
	for start := idle.Now(); b.reclaim(); time.Sleep(time.Millisecond) {
		if idle.Now()-start > grace {
			gpu.Hold()
			go func() {
				for b.reclaim() {
					time.Sleep(period)
				}
				_ = gpu.Release() // nobody is left to tell
			}()
			return
		}
	}
}
