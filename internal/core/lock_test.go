package core_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// lockHeldBy allocates a lock, and returns on every PE once that rank holds it.
func lockHeldBy(t *testing.T, pe *shmem.PE, rank int) *shmem.Array[uint64] {
	lock := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
	if pe.Rank() == rank {
		Check(pe.Lock(t.Context(), lock, 0))
	}
	Check(pe.Barrier(t.Context()))
	return lock
}

// lockWithin is Lock with a deadline.
func lockWithin(t *testing.T, pe *shmem.PE, lock *shmem.Array[uint64], limit time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return pe.Lock(ctx, lock, 0)
}

func queuedFor(t *testing.T, lock *shmem.Array[uint64]) uint32 {
	return core.Queued(Must(shmem.AtomicFetch(t.Context(), lock, 0, 0)))
}

// giveUpOnLock leaves a ticket without a caller, which makes that many in the queue.
func giveUpOnLock(t *testing.T, pe *shmem.PE, lock *shmem.Array[uint64], queued uint32) {
	for queuedFor(t, lock) < queued {
		ExpectError(lockWithin(t, pe, lock, 5*time.Millisecond), shmem.ErrTimeout, -1)
	}
}

func TestRetriedLockKeepsOnePlaceInTheQueue(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 0)
			if pe.Rank() == 1 {
				giveUpOnLock(t, pe, lock, 2)
				for range 30 {
					ExpectError(lockWithin(t, pe, lock, time.Millisecond), shmem.ErrTimeout, -1)
				}
				Expect(queuedFor(t, lock) == 2 && Core(pe).Locks().TicketsIn(Elements(lock)) == 1, "%d tickets and %d goroutines", queuedFor(t, lock), Core(pe).Locks().TicketsIn(Elements(lock)))
			}
			Check(pe.Barrier(ctx))
			for start, err := time.Now(), error(shmem.ErrTimeout); pe.Rank() == 1 && err != nil; err = lockWithin(t, pe, lock, time.Millisecond) {
				Expect(errors.Is(err, shmem.ErrTimeout) && time.Since(start) < time.Minute, "the free lock was not taken: %v", err)
			}
			Check(pe.Unlock(ctx, lock, 0))
			Check(pe.Barrier(ctx))
			Expect(queuedFor(t, lock) == 0, "the lock is not free")
			Check(pe.Barrier(ctx))
		})
	})
}

func TestLockNamesAHolderThatHasClosed(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		failed := NewBarrier(2)
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 1)
			if pe.Rank() == 1 {
				Check(pe.Close())
				return
			}
			defer failed()
			err := pe.Lock(ctx, lock, 0)
			ExpectError(err, shmem.ErrPeerLost, 1)
			Expect(strings.Contains(err.Error(), "it has closed"), "error %v", err)
			if pe.Rank() == 2 {
				Check(pe.Close()) // its ticket needs PE 0 until then
			}
		})
	})
}

func TestLockOutlivesAWaiterThatHasClosed(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		closed, done := NewBarrier(3), NewBarrier(2)
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 2)
			if pe.Rank() == 1 {
				defer closed()
				giveUpOnLock(t, pe, lock, 2)
				Check(pe.Close())
				return
			}
			defer done()
			closed()
			if pe.Rank() == 2 {
				Check(pe.Unlock(ctx, lock, 0))
				Check(pe.Lock(ctx, lock, 0))
				Check(pe.Unlock(ctx, lock, 0))
				Check(pe.Quiet(ctx))
			}
		})
	})
}

func TestLockWorksUntilEveryPEIsInFree(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 0)
			if pe.Rank() == 1 {
				giveUpOnLock(t, pe, lock, 2)
				ExpectError(lock.Free(ctx), shmem.ErrMismatch, 0)
			} else {
				ExpectError(pe.Barrier(ctx), shmem.ErrMismatch, 1)
				Check(pe.Unlock(ctx, lock, 0))
				Check(pe.Lock(ctx, lock, 0))
				giveUpOnLock(t, pe, lock, 2) // a ticket that is never served
			}
			Check(lock.Free(ctx))
			Expect(Core(pe).Locks().TicketsIn(Elements(lock)) == 0, "a ticket has outlived its lock")
			again := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
			Expect(Elements(again).Offset(0) == Elements(lock).Offset(0), "the lock's memory is out of use")
		})
	})
}

func TestRetriedTryLockLeavesNothingBehind(t *testing.T) {
	cfg, network := OverReorder(Small(), reorder.Options{})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		lock := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		if pe.Rank() == 1 {
			network.Hold(0)
			for range 20 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				_, err := pe.TryLock(ctx, lock, 0)
				cancel()
				ExpectError(err, shmem.ErrTimeout, -1)
			}
			left := Core(pe).Locks().TicketsIn(Elements(lock))
			network.Resume(0)
			Expect(left == 0, "%d goroutines are left", left)
		}
		Check(pe.Barrier(t.Context()))
	})
}
