package cudrv

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

func TestATurnIsLostOnlyAfterItsTime(t *testing.T) {
	var u turn
	var holder atomic.Int64
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 1000 {
				mine := u.take()
				if other := holder.Swap(mine); other != 0 && idle.Now()-time.Duration(min(mine, other)) < longestTurn {
					t.Errorf("two turns overlap, taken %v apart", time.Duration(mine-other))
				}
				runtime.Gosched()
				holder.CompareAndSwap(mine, 0)
				u.leave(mine)
			}
		})
	}
	callers.Wait()
	if u.since.Load() != 0 || u.inLine.Load() != 0 {
		t.Errorf("afterwards it is held since %d, with %d in line", u.since.Load(), u.inLine.Load())
	}
}

func TestABlockedCallLosesItsTurn(t *testing.T) {
	var u turn
	blocked := u.take()
	next := u.take()
	if waited := time.Duration(next - blocked); waited <= longestTurn {
		t.Errorf("it was taken away after %v", waited)
	}
	u.leave(blocked)
	if u.since.Load() != next {
		t.Error("the blocked call ended the next one's turn")
	}
}

func TestALoopOfLaunchesCannotPassTheLine(t *testing.T) {
	var u turn
	const endless = 1 << 62 // a turn that does not run out, however slow the machine
	u.since.Store(endless)
	waiter := make(chan int64, 1)
	go func() {
		mine := u.take()
		u.leave(mine)
		waiter <- mine
	}()
	for u.head.TryLock() {
		u.head.Unlock()
		time.Sleep(patience)
	}
	u.leave(endless)
	again := u.take()
	u.leave(again)
	if waited := <-waiter; waited > again {
		t.Errorf("the last holder went again, %v ahead of a caller in line", time.Duration(waited-again))
	}
}
