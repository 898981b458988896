package trigger

import "sync/atomic"

// The proxy polls the doorbell in each of its steps, and starts a worker for each trigger that it then finds. Work
// can wait for another stream's, so no worker ever has two pieces. A worker that has finished stays for a while as
// the spare, which relieves the proxy and takes the next trigger itself. So a series of hand-offs wakes no thread.

// Doorbell implements progress.Triggers.
func (b *Board) Doorbell() *uint64 { return &b.words.doorbell }

// Poll implements progress.Triggers.
func (b *Board) Poll() (rung bool) {
	if atomic.LoadUint64(&b.words.doorbell) == 0 || b.hasSpare.Load() {
		return false
	}
	atomic.SwapUint64(&b.words.doorbell, 0)
	for cell, number := b.takeTrigger(); number != 0; cell, number = b.takeTrigger() {
		b.startWorker(cell, number)
	}
	return true
}

// takeTrigger takes a trigger that is set. Its number is zero if there is none.
func (b *Board) takeTrigger() (cell int, number uint64) {
	for _, part := range [...][2]int{{0, int(b.streams.Load())}, {MaxStreams, MaxStreams + int(b.captured.Load())}} {
		for cell := part[0]; cell < part[1]; cell++ {
			if trigger := &b.words.trigger[cell]; atomic.LoadUint64(trigger) != 0 {
				if number := atomic.SwapUint64(trigger, 0); number != 0 {
					return cell, number
				}
			}
		}
	}
	return 0, 0
}

// expectTrigger starts a spare if there is no worker, so that one is awake by the time that a post is triggered.
func (b *Board) expectTrigger() {
	if b.workers.Load() == 0 && b.hasSpare.CompareAndSwap(false, true) {
		b.startWorker(0, 0)
	}
}

// startWorker starts a worker for a trigger, or with the number zero as the spare.
func (b *Board) startWorker(cell int, number uint64) {
	b.workers.Add(1)
	b.running.Go(func() {
		defer b.workers.Add(-1)
		found := func() bool {
			cell, number = b.takeTrigger()
			return number != 0 || b.closed.Load()
		}
		for number == 0 || b.runWork(cell, number) {
			number = 0
			b.proxy.Relieve(found)
			b.hasSpare.Store(false)
			if number == 0 {
				return
			}
		}
	})
}

// runWork runs a cell's work, and opens its gate. It reports whether this worker has become the spare.
func (b *Board) runWork(cell int, number uint64) (spare bool) {
	b.proxy.KeepAwake()
	var q *streamQueue
	work := func() {}
	b.mu.Lock()
	if cell >= MaxStreams {
		work = b.replays[cell-MaxStreams].work
	} else if q = b.byCell[cell]; q != nil && len(q.posts) > 0 { // or else the driver failed half way through the post
		work, q.running = q.posts[0], true
		q.posts[0], q.posts = nil, q.posts[1:]
	}
	b.mu.Unlock()

	work()

	spare = b.hasSpare.CompareAndSwap(false, true) // ahead of the stream's next trigger
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed.Load() {
		atomic.StoreUint64(&b.words.gate[cell], number)
	}
	if q != nil && q.running {
		q.running = false
		b.dropIfIdle(q)
	}
	return spare
}
