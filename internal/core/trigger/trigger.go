// Package trigger runs host code at a point in a GPU stream, by stream memory operations.
//
// # Protocol
//
// A cell is two words of pinned memory. At its turn the stream writes a number to the cell's trigger,
// behind a barrier, and waits until the cell's gate has reached that number. A poller swaps the trigger
// for zero, runs the work, and stores the number in the gate. So a stream that has passed the point has
// had its work done, and a stream never waits on a word that the host cannot set.
//
// Posts outside a capture share their stream's cell, which has a queue of work. Their numbers only rise,
// so the cell can go to another stream before the first has passed its last gate.
//
// A graph repeats constants, and may be launched on any stream. Each captured post therefore has a cell
// of its own until the graph is destroyed. Its number is 1, and it first clears the gate's low half.
// Closing sets the high half of every gate, which no stream writes, and so lets all later replays pass.
//
// Work that only waits for a device word can have a probe, if it may use an SM. That kernel watches the
// word for a moment, and then either writes the gate's low half itself or sets the trigger.
//
// A store to the caller's memory is a kernel too, which does nothing while the board's halt word is set.
package trigger

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
)

// Limits of a board.
const (
	MaxStreams  = 1024  // with posts that have yet to run
	MaxCaptured = 15360 // posts in graphs that exist

	cells = MaxStreams + MaxCaptured
	// opened is a gate's high half after Close. The GPU compares by signed difference.
	opened = 1 << 30
)

// words is a board's pinned memory. The triggers lie together, since pollers scan them.
type words struct {
	doorbell uint64 // set by every post, for a poller that sleeps
	_        [7]uint64
	halt     uint64
	_        [7]uint64
	trigger  [cells]uint64
	gate     [cells]uint64
	ended    [cells]uint64 // set once a captured cell's graph is gone
}

// Size is how many bytes of pinned memory a board takes.
const Size = uint64(unsafe.Sizeof(words{}))

// Stream is the part of a driver's stream that a board uses. See cudrv.Stream.
type Stream interface {
	Copy(dst, src, n uint64) error
	StoreAndWait(words []device.Word, gate, least uint64) error
	StoreUnless(w device.Word, halt uint64) error
	Probe(p device.Probe) error
	Run(l *device.Launch) error
	Capturing() (bool, error)
	NotifyEnd(word *uint64) error
}

// Step is one thing for a stream to do: the first of its fields that is set.
type Step struct {
	Work     func()       // on the host, while the stream waits
	Unless   device.Probe // with Work: a word that makes it needless, unless its Size is zero
	Launch   *device.Launch
	Store    device.Word // left out while the halt word is set
	Dst, Src uint64      // a copy between device addresses
	Length   uint64
}

// streamQueue is a stream's cell, and the work that it has yet to trigger.
type streamQueue struct {
	key     any
	cell    int
	posting sync.Mutex // keeps the queue in the stream's order
	posters int        // callers between acquire and release
	posts   []post
	running bool
}

// post is work that waits for the trigger to reach its number.
type post struct {
	number uint64
	work   func()
}

// Board is one PE's cells, with the pollers that run their work. It is safe for concurrent use, and has no goroutine while nothing is posted.
type Board struct {
	words   *words
	address uint64
	policy  idle.Policy
	sleeper *idle.Sleeper // made at the first post

	streams  atomic.Int32 // cells of each kind that may be in use
	captured atomic.Int32
	closed   atomic.Bool
	posts    sync.RWMutex // read-held during a post
	running  sync.WaitGroup

	mu        sync.Mutex
	numbers   [MaxStreams]uint64 // each cell's latest
	queues    map[any]*streamQueue
	byCell    []*streamQueue // nil for a free cell
	replays   []func()       // by captured cell; nil for a free one
	firstFree int            // no captured cell before it is free
	pollers   int            // goroutines that are not running work
	sleeping  bool
}

// New makes a board in Size bytes of zeroed, pinned memory, which the GPU sees at that address.
func New(memory []byte, address uint64, policy idle.Policy) *Board {
	return &Board{words: (*words)(unsafe.Pointer(&memory[:Size][0])), address: address, policy: policy, queues: map[any]*streamQueue{}}
}

// Halt returns the word that, while it is not zero, makes streams leave out their stores.
func (b *Board) Halt() *uint64 { return &b.words.halt }

// at is the GPU's address of a word.
func (b *Board) at(word *uint64) uint64 {
	return b.address + uint64(uintptr(unsafe.Pointer(word))-uintptr(unsafe.Pointer(b.words)))
}

func halves(word *uint64) *[2]uint32 { return (*[2]uint32)(unsafe.Pointer(word)) }

// Post queues the steps on s, which key stands for until its work has run. Past a limit it queues none.
func (b *Board) Post(s Stream, key any, steps []Step) error {
	b.posts.RLock()
	defer b.posts.RUnlock()
	if b.closed.Load() {
		return errs.ErrClosed
	}
	capturing, err := s.Capturing()
	if err != nil || len(steps) == 0 {
		return err
	}
	if capturing {
		return b.capture(s, steps)
	}
	q, err := b.acquire(key)
	if err != nil {
		return err
	}
	defer b.release(q)
	q.posting.Lock()
	defer q.posting.Unlock()
	return b.queueSteps(s, steps, func(step *Step) error {
		b.mu.Lock()
		b.numbers[q.cell]++
		number, probe := b.numbers[q.cell], step.Unless
		b.prune(q)
		q.posts = append(q.posts, post{number, step.Work})
		b.mu.Unlock()
		if uint32(number) == 0 { // only the host can carry into the gate's high half
			probe = device.Probe{}
		}
		err := b.queueHandshake(s, nil, probe, q.cell, number)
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
func (b *Board) queueSteps(s Stream, steps []Step, handshake func(step *Step) error) (err error) {
	for i := 0; i < len(steps) && err == nil; i++ {
		switch step := &steps[i]; {
		case step.Work != nil:
			err = handshake(step)
		case step.Launch != nil:
			err = s.Run(step.Launch)
		case step.Store.Size != 0:
			err = s.StoreUnless(step.Store, b.at(&b.words.halt))
		default:
			err = s.Copy(step.Dst, step.Src, step.Length)
		}
	}
	return err
}

// queueHandshake has s make the stores, set the trigger of a cell to number, and wait at its gate. With a
// probe, the stream sets the trigger only if the probe finds that the host is needed.
func (b *Board) queueHandshake(s Stream, stores []device.Word, probe device.Probe, cell int, number uint64) error {
	w := b.words
	if probe.Size != 0 {
		probe.Number, probe.Gate, probe.Trigger, probe.Doorbell = number, b.at(&w.gate[cell]), b.at(&w.trigger[cell]), b.at(&w.doorbell)
		if err := s.StoreAndWait(stores, 0, 0); err != nil {
			return err
		}
		if err := s.Probe(probe); err != nil {
			return err
		}
		return s.StoreAndWait(nil, probe.Gate, number)
	}
	stores = append(stores, device.Word{Addr: b.at(&w.trigger[cell]), Value: number, Size: 8, Ordered: true},
		device.Word{Addr: b.at(&w.doorbell), Value: 1, Size: 8})
	return s.StoreAndWait(stores, b.at(&w.gate[cell]), number)
}

// acquire returns a stream's queue, which is kept until release.
func (b *Board) acquire(key any) (*streamQueue, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.ensurePoller(); err != nil {
		return nil, err
	}
	q := b.queues[key]
	if q == nil {
		b.pending()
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

// prune drops the work that probes have made needless.
func (b *Board) prune(q *streamQueue) {
	for passed := atomic.LoadUint64(&b.words.gate[q.cell]); len(q.posts) > 0 && q.posts[0].number <= passed; {
		q.posts[0], q.posts = post{}, q.posts[1:]
	}
}

// pending drops the queues that probes have emptied, and reports whether any is left.
func (b *Board) pending() bool {
	for _, q := range b.queues {
		b.prune(q)
		b.dropIfIdle(q)
	}
	return len(b.queues) > 0
}

// dropIfIdle frees the cell of a queue that nothing uses.
func (b *Board) dropIfIdle(q *streamQueue) {
	if q.posters == 0 && len(q.posts) == 0 && !q.running {
		delete(b.queues, q.key)
		b.byCell[q.cell] = nil
	}
}

// capture gives each piece of work a cell. Steps without work take one too, so that Close knows of
// every graph that uses the PE's memory.
func (b *Board) capture(s Stream, steps []Step) error {
	var works []func()
	for _, step := range steps {
		if step.Work != nil {
			works = append(works, step.Work)
		}
	}
	if works == nil {
		works = append(works, func() {})
	}
	taken, err := b.takeCapturedCells(works)
	for _, cell := range taken {
		err = errors.Join(err, s.NotifyEnd(&b.words.ended[cell]))
	}
	if err != nil {
		return err
	}
	return b.queueSteps(s, steps, func(step *Step) error {
		cell := taken[0]
		taken = taken[1:]
		return b.queueHandshake(s, []device.Word{{Addr: b.at(&b.words.gate[cell]), Size: 4}}, step.Unless, cell, 1)
	})
}

// takeCapturedCells returns a captured cell for each piece of work, or none.
func (b *Board) takeCapturedCells(works []func()) (taken []int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.ensurePoller(); err != nil {
		return nil, err
	}
	b.reclaim()
	for i := b.firstFree; len(taken) < len(works); i++ {
		if i == MaxCaptured {
			return nil, fmt.Errorf("%w: a PE's graphs hold at most %d posts; close some", errs.ErrOutOfRange, MaxCaptured)
		}
		if i >= len(b.replays) || b.replays[i] == nil {
			taken = append(taken, MaxStreams+i)
		}
	}
	for i, cell := range taken {
		b.firstFree = cell - MaxStreams
		if b.firstFree == len(b.replays) {
			b.replays = append(b.replays, nil)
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
			b.replays[i], b.firstFree = nil, min(b.firstFree, i)
		}
	}
	for n := len(b.replays); n > 0 && b.replays[n-1] == nil; n-- {
		b.replays = b.replays[:n-1]
	}
	b.captured.Store(int32(len(b.replays)))
	return len(b.replays) > 0
}

// Close lets every stream pass, now and in later replays, and waits for the work that is running, which
// the caller must have made to end. While graphs remain, it keeps a hold on the GPU, so that the PE's
// memory is freed only after the last of them.
func (b *Board) Close(gpu device.GPU) (err error) {
	b.mu.Lock()
	b.closed.Store(true)
	for cell := range b.words.gate {
		atomic.StoreUint32(&halves(&b.words.gate[cell])[1], opened)
	}
	b.mu.Unlock()
	b.posts.Lock() // a post may have been blocked behind a waiting stream
	defer b.posts.Unlock()
	if b.sleeper != nil {
		b.sleeper.Wake()
		b.running.Wait()
		err = b.sleeper.Close()
	}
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
			break
		}
	}
	return err
}
