package shmem

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
)

// lockHeldBy allocates a lock, and returns on every PE once that rank holds it.
func lockHeldBy(t *testing.T, pe *PE, rank int) *Array[uint64] {
	lock := must(Alloc[uint64](t.Context(), pe, 1, Host))
	if pe.Rank() == rank {
		check(pe.Lock(t.Context(), lock, 0))
	}
	check(pe.Barrier(t.Context()))
	return lock
}

// lockWithin is Lock with a deadline.
func lockWithin(t *testing.T, pe *PE, lock *Array[uint64], limit time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return pe.Lock(ctx, lock, 0)
}

func queuedFor(t *testing.T, lock *Array[uint64]) uint32 {
	return lockWord(must(AtomicFetch(t.Context(), lock, lockHome, 0))).queued()
}

// giveUpOnLock leaves a ticket without a caller, which makes that many in the queue.
func giveUpOnLock(t *testing.T, pe *PE, lock *Array[uint64], queued uint32) {
	for queuedFor(t, lock) < queued {
		expectError(lockWithin(t, pe, lock, 5*time.Millisecond), ErrTimeout, -1)
	}
}

func TestRetriedLockKeepsOnePlaceInTheQueue(t *testing.T) {
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 0)
			if pe.Rank() == 1 {
				giveUpOnLock(t, pe, lock, 2)
				for range 30 {
					expectError(lockWithin(t, pe, lock, time.Millisecond), ErrTimeout, -1)
				}
				expect(queuedFor(t, lock) == 2 && len(pe.tickets.within(&lock.b)) == 1, "%d tickets and %d goroutines", queuedFor(t, lock), len(pe.tickets.within(&lock.b)))
			}
			check(pe.Barrier(ctx))
			for start, err := time.Now(), error(ErrTimeout); pe.Rank() == 1 && err != nil; err = lockWithin(t, pe, lock, time.Millisecond) {
				expect(errors.Is(err, ErrTimeout) && time.Since(start) < time.Minute, "the free lock was not taken: %v", err)
			}
			check(pe.Unlock(ctx, lock, 0))
			check(pe.Barrier(ctx))
			expect(queuedFor(t, lock) == 0, "the lock is not free")
			check(pe.Barrier(ctx))
		})
	})
}

func TestLockNamesAHolderThatHasClosed(t *testing.T) {
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		failed := kernelMeeting(2)
		run(t, 3, cfg, func(pe *PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 1)
			if pe.Rank() == 1 {
				check(pe.Close())
				return
			}
			defer failed()
			err := pe.Lock(ctx, lock, 0)
			expectError(err, ErrPeerLost, 1)
			expect(strings.Contains(err.Error(), "it has closed"), "error %v", err)
			if pe.Rank() == 2 {
				check(pe.Close()) // its ticket needs PE 0 until then
			}
		})
	})
}

func TestLockOutlivesAWaiterThatHasClosed(t *testing.T) {
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		closed, done := kernelMeeting(3), kernelMeeting(2)
		run(t, 3, cfg, func(pe *PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 2)
			if pe.Rank() == 1 {
				defer closed()
				giveUpOnLock(t, pe, lock, 2)
				check(pe.Close())
				return
			}
			defer done()
			closed()
			if pe.Rank() == 2 {
				check(pe.Unlock(ctx, lock, 0))
				check(pe.Lock(ctx, lock, 0))
				check(pe.Unlock(ctx, lock, 0))
				check(pe.Quiet(ctx))
			}
		})
	})
}

func TestLockWorksUntilEveryPEIsInFree(t *testing.T) {
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			ctx := t.Context()
			lock := lockHeldBy(t, pe, 0)
			if pe.Rank() == 1 {
				giveUpOnLock(t, pe, lock, 2)
				expectError(lock.Free(ctx), ErrMismatch, 0)
			} else {
				expectError(pe.Barrier(ctx), ErrMismatch, 1)
				check(pe.Unlock(ctx, lock, 0))
				check(pe.Lock(ctx, lock, 0))
				giveUpOnLock(t, pe, lock, 2) // a ticket that is never served
			}
			check(lock.Free(ctx))
			expect(len(pe.tickets.within(&lock.b)) == 0, "a ticket has outlived its lock")
			again := must(Alloc[uint64](ctx, pe, 1, Host))
			expect(again.b.offset == lock.b.offset, "the lock's memory is out of use")
		})
	})
}

func TestRetriedTryLockLeavesNothingBehind(t *testing.T) {
	cfg, network := overReorder(small(), reorder.Options{})
	run(t, 2, cfg, func(pe *PE) {
		lock := must(Alloc[uint64](t.Context(), pe, 1, Host))
		if pe.Rank() == 1 {
			network.Hold(0)
			for range 20 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				_, err := pe.TryLock(ctx, lock, 0)
				cancel()
				expectError(err, ErrTimeout, -1)
			}
			left := len(pe.tickets.within(&lock.b))
			network.Resume(0)
			expect(left == 0, "%d goroutines are left", left)
		}
		check(pe.Barrier(t.Context()))
	})
}
