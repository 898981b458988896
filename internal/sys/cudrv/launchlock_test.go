package cudrv

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

func TestLaunchLockExcludesUntilItExpires(t *testing.T) {
	var u launchLock
	var holder atomic.Int64
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 1000 {
				mine := u.acquire()
				if other := holder.Swap(mine); other != 0 && idle.Now()-time.Duration(min(mine, other)) < longestHold {
					t.Errorf("two holds overlap, taken %v apart", time.Duration(mine-other))
				}
				runtime.Gosched()
				holder.CompareAndSwap(mine, 0)
				u.release(mine)
			}
		})
	}
	callers.Wait()
	if u.since.Load() != 0 || u.waiters.Load() != 0 {
		t.Errorf("afterwards it is held since %d, with %d waiters", u.since.Load(), u.waiters.Load())
	}
}

func TestLaunchLockExpiresUnderABlockedCall(t *testing.T) {
	var u launchLock
	blocked := u.acquire()
	next := u.acquire()
	if waited := time.Duration(next - blocked); waited <= longestHold {
		t.Errorf("it was taken away after %v", waited)
	}
	u.release(blocked)
	if u.since.Load() != next {
		t.Error("the blocked call released the next one's hold")
	}
}

func TestALoopOfLaunchesCannotStarveAWaiter(t *testing.T) {
	var u launchLock
	const endless = 1 << 62 // a hold that does not expire, however slow the machine
	u.since.Store(endless)
	waiter := make(chan int64, 1)
	go func() {
		mine := u.acquire()
		u.release(mine)
		waiter <- mine
	}()
	for u.head.TryLock() {
		u.head.Unlock()
		time.Sleep(spinLimit)
	}
	u.release(endless)
	again := u.acquire()
	u.release(again)
	if waited := <-waiter; waited > again {
		t.Errorf("the last holder went again, %v ahead of a waiter", time.Duration(waited-again))
	}
}
