package trigger

import (
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

// The poller that finds a trigger runs the work itself, which saves a wake-up. Work can wait for
// another stream's, so one poller is always left free. Spare ones go when there is nothing to do.

// longSleep bounds a sleep, so that the last poller notices when the last graph has gone.
const longSleep = 250 * time.Millisecond

// ensurePoller sees to it that a poller is awake. The caller holds the mutex.
func (b *Board) ensurePoller() (err error) {
	if b.sleeper == nil {
		b.sleeper, err = idle.NewSleeper()
		if err != nil {
			return err
		}
	}
	if b.pollers == 0 {
		b.pollers++
		b.running.Go(b.poll)
	} else if b.sleeping {
		b.sleeper.Wake()
	}
	return nil
}

func (b *Board) poll() {
	for backoff := (idle.Backoff{Policy: b.policy}); !b.closed.Load(); idle.Relax() {
		cell, number := b.takeTrigger()
		if number != 0 {
			if !b.runWork(cell, number) {
				return
			}
		} else if backoff.Pause() {
			continue
		} else if !b.sleep() {
			return
		}
		backoff.Reset()
	}
}

// takeTrigger takes a trigger that is set. Its number is zero if there is none.
func (b *Board) takeTrigger() (cell int, number uint64) {
	for _, part := range [...][2]int{{0, int(b.streams.Load())}, {MaxStreams, MaxStreams + int(b.captured.Load())}} {
		for cell := part[0]; cell < part[1]; cell++ {
			if trigger := &b.words.trigger[cell]; atomic.LoadUint64(trigger) != 0 {
				return cell, atomic.SwapUint64(trigger, 0)
			}
		}
	}
	return 0, 0
}

// runWork runs a cell's work, and opens its gate. It reports whether this poller is still wanted.
func (b *Board) runWork(cell int, number uint64) bool {
	var q *streamQueue
	work := func() {}
	b.mu.Lock()
	if cell >= MaxStreams {
		work = b.replays[cell-MaxStreams]
	} else if b.byCell[cell] != nil {
		q = b.byCell[cell]
		b.prune(q)
		if len(q.posts) > 0 { // or else the driver failed half way through the post
			work, q.running = q.posts[0].work, true
			q.posts[0], q.posts = post{}, q.posts[1:]
		}
	}
	b.pollers--
	_ = b.ensurePoller() // the sleeper exists
	b.mu.Unlock()

	work()

	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed.Load() {
		atomic.StoreUint64(&b.words.gate[cell], number)
	}
	if q != nil && q.running {
		q.running = false
		b.dropIfIdle(q)
	}
	if b.pollers >= 2 {
		return false
	}
	b.pollers++
	return true
}

// sleep sleeps until a stream rings the doorbell. It reports whether this poller is still wanted.
func (b *Board) sleep() bool {
	// The doorbell can overtake its trigger, so one that has rung lately keeps the poller awake for another round.
	for atomic.SwapUint64(&b.words.doorbell, 0) == 0 && !b.closed.Load() {
		b.mu.Lock()
		if b.pollers > 1 || !b.reclaim() && !b.pending() {
			b.pollers--
			b.mu.Unlock()
			return false
		}
		b.sleeping = true
		b.mu.Unlock()
		woken := b.sleeper.Sleep(idle.Watch{Fabric: idle.Nothing.Fabric, Word: &b.words.doorbell}, longSleep)
		b.mu.Lock()
		b.sleeping = false
		b.mu.Unlock()
		cell, number := b.takeTrigger()
		if number != 0 {
			return b.runWork(cell, number)
		}
		if woken {
			break
		}
	}
	return true
}
