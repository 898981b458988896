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

// rouse sees to it that a poller is awake. The caller holds the mutex.
func (b *Board) rouse() (err error) {
	if b.sleeper == nil {
		if b.sleeper, err = idle.NewSleeper(); err != nil {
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
		if cell, number := b.claim(); number != 0 {
			if !b.serve(cell, number) {
				return
			}
		} else if backoff.Pause() {
			continue
		} else if !b.rest() {
			return
		}
		backoff.Reset()
	}
}

// claim takes a trigger that is set. Its number is zero if there is none.
func (b *Board) claim() (cell int, number uint64) {
	for _, part := range [...][2]int{{0, int(b.streams.Load())}, {MaxStreams, MaxStreams + int(b.captured.Load())}} {
		for cell := part[0]; cell < part[1]; cell++ {
			if trigger := &b.words.trigger[cell]; atomic.LoadUint64(trigger) != 0 {
				return cell, atomic.SwapUint64(trigger, 0)
			}
		}
	}
	return 0, 0
}

// serve runs a cell's work and answers. It reports whether this poller is still wanted.
func (b *Board) serve(cell int, number uint64) bool {
	var l *lane
	work := func() {}
	b.mu.Lock()
	if cell >= MaxStreams {
		work = b.replays[cell-MaxStreams]
	} else if l = b.byCell[cell]; l != nil {
		if b.prune(l); len(l.queue) > 0 { // or else the driver failed half way through the post
			work, l.running = l.queue[0].work, true
			l.queue[0], l.queue = post{}, l.queue[1:]
		}
	}
	b.pollers--
	_ = b.rouse() // the sleeper exists
	b.mu.Unlock()

	work()

	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed.Load() {
		atomic.StoreUint64(&b.words.gate[cell], number)
	}
	if l != nil && l.running {
		l.running = false
		b.retire(l)
	}
	if b.pollers >= 2 {
		return false
	}
	b.pollers++
	return true
}

// rest sleeps until a stream rings the bell. It reports whether this poller is still wanted.
func (b *Board) rest() bool {
	// The bell can overtake its trigger, so one that has rung lately earns another spell awake.
	for atomic.SwapUint64(&b.words.bell, 0) == 0 && !b.closed.Load() {
		b.mu.Lock()
		if b.pollers > 1 || !b.reclaim() && !b.pending() {
			b.pollers--
			b.mu.Unlock()
			return false
		}
		b.sleeping = true
		b.mu.Unlock()
		woken := b.sleeper.Sleep(idle.Watch{Fabric: idle.Nothing.Fabric, Word: &b.words.bell}, longSleep)
		b.mu.Lock()
		b.sleeping = false
		b.mu.Unlock()
		if cell, number := b.claim(); number != 0 {
			return b.serve(cell, number)
		} else if woken {
			break
		}
	}
	return true
}
