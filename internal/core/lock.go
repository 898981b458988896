package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// lockHome is the PE whose copy of a symmetric word is the lock. The C library repeats it as WR_LOCK_HOME.
const lockHome = 0

// lockWord is a ticket lock, which starts at zero. From bit 0 up it holds the ticket that is served
// (26 bits), the holder's rank (12) and the next ticket (26). A PE draws a ticket by an atomic add. The
// holder alone changes the other two fields, by atomic XORs, which never carry. Its rank lets a waiter
// tell that the holder has closed. Kernels and the C library's first attempts follow the same protocol.
type lockWord uint64

const (
	ticketMask  = 1<<holderShift - 1
	holderShift = ring.LockHolderShift
	nextShift   = ring.LockNextShift
	oneTicket   = 1 << nextShift
)

func (w lockWord) served() uint32 { return uint32(w) & ticketMask }
func (w lockWord) next() uint32   { return uint32(w >> nextShift) }

// holder is zero too while the lock is free, or its holder has yet to put its rank there.
func (w lockWord) holder() int { return int(w % oneTicket >> holderShift) }

// ahead counts the tickets that are served before that one.
func (w lockWord) ahead(ticket uint32) uint32 { return (ticket - w.served()) & ticketMask }

// queued counts the holder and the waiters.
func (w lockWord) queued() uint32 { return w.ahead(w.next()) }

// release is the XOR operand that serves the next ticket and clears the holder.
func (w lockWord) release() uint64 { return uint64(w%oneTicket) ^ uint64((w.served()+1)&ticketMask) }

// Locks is a PE's side of all locks. A lock is a zeroed, symmetric word of 8 bytes, and shmem.PE.Lock
// documents how it behaves. The PE's timeout starts again each time the lock's queue moves.
//
// A ticket that is never served stops all later ones, so each has a goroutine that sees it through even
// if its caller gives up. The PE's next caller takes such a ticket over, and a PE that closes hands its
// tickets to lockHome.
type Locks struct {
	pe      *PE
	timeout time.Duration // 0 for none

	mu      sync.Mutex
	tickets []*ticket // oldest first
	running sync.WaitGroup
}

// Lock takes the lock that is an element of words, which may be nil.
func (l *Locks) Lock(ctx context.Context, words *memref.Ref, index int) error {
	_, err := l.lock(ctx, words, index, true)
	return err
}

// TryLock takes the lock if nobody holds it or waits for it, and reports whether it did.
func (l *Locks) TryLock(ctx context.Context, words *memref.Ref, index int) (bool, error) {
	return l.lock(ctx, words, index, false)
}

func (l *Locks) lock(ctx context.Context, words *memref.Ref, index int, waits bool) (held bool, err error) {
	if err := l.pe.heaps.CheckRange(words, index, 1); err != nil {
		return false, fmt.Errorf("lock: %w", err)
	}
	if ctx.Err() == nil && l.takeIfFree(words, index) {
		return true, nil
	}
	return l.queueFor(ctx, words, index, waits)
}

// queueFor is lock with a ticket.
func (l *Locks) queueFor(ctx context.Context, words *memref.Ref, index int, waits bool) (held bool, err error) {
	defer l.pe.reporter.addWait(func() string { return fmt.Sprintf("wait for the lock in element %d", index) })()
	t, err := l.newTicket(words.HeapAddress(index), waits)
	if err == nil {
		held, err = l.await(ctx, words, t)
	}
	if errors.Is(err, errLockTimeout) {
		l.pe.reporter.reportOwnTimeout()
		err = fmt.Errorf("%w after %v", errs.ErrTimeout, l.timeout)
	}
	if err != nil {
		return false, fmt.Errorf("lock element %d: %w", index, errs.Timeout(err))
	}
	return held, nil
}

// takeIfFree takes a free lock whose word the caller can load and store, and reports whether it did. No
// atomic can be left in doubt then, so the attempt needs no ticket's goroutine.
func (l *Locks) takeIfFree(words *memref.Ref, index int) bool {
	home, counts := l.pinHome(words)
	if home == nil {
		return false
	}
	word := (*uint64)(heapWord(home, words.HeapAddress(index)))
	seen := atomic.LoadUint64(word)
	taken := lockWord(seen).queued() == 0 && atomic.CompareAndSwapUint64(word, seen, (seen+oneTicket)^l.holderBits())
	counts[countAtomics].add(1, 0)
	l.pe.heaps.Unpin()
	race.Acquire()
	return taken
}

// releaseIfHeld is serveNext for a lock whose word the caller can load and store, and reports whether it did that.
func (l *Locks) releaseIfHeld(words *memref.Ref, index int) (held bool) {
	race.Release()
	home, counts := l.pinHome(words)
	if home == nil {
		return false
	}
	word := (*uint64)(heapWord(home, words.HeapAddress(index)))
	for {
		seen := atomic.LoadUint64(word)
		held = lockWord(seen).queued() != 0
		if !held || atomic.CompareAndSwapUint64(word, seen, seen^lockWord(seen).release()) {
			break
		}
	}
	counts[countAtomics].add(1, 0)
	l.pe.heaps.Unpin() // a lock's waiters poll, and need no waking
	return held
}

// pinHome is RMA.pinMapped for the locks among the words.
func (l *Locks) pinHome(words *memref.Ref) (*ipc.Peer, *mappedCounts) {
	if words.OnDevice() {
		return nil, nil
	}
	return l.pe.rma.pinMapped(lockHome, true)
}

// holderBits is what this PE flips in a lock's word to say that it holds the lock.
func (l *Locks) holderBits() uint64 { return uint64(l.pe.Rank()) << holderShift }

var errLockTimeout = errors.New("the lock's queue has not moved within the timeout")

// await is a caller's wait for a lock among the words, or for the outcome of one try.
func (l *Locks) await(ctx context.Context, words *memref.Ref, t *ticket) (held bool, err error) {
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	if !t.waits {
		t.free, err = l.apply(ctx, &t.word, 0, amo.Op{Kind: amo.Fetch})
		if err != nil || t.free.queued() != 0 {
			return false, err
		}
	}
	result := make(chan lockResult, 1)
	t.caller = result
	t = l.enqueue(words, t)
	if t == nil {
		return false, errs.ErrClosed
	}
	var timer *time.Timer
	var deadline <-chan time.Time
	if l.timeout != 0 {
		timer = time.NewTimer(l.timeout)
		defer timer.Stop()
		deadline = timer.C
	}
	for err == nil {
		select {
		case r := <-result:
			return r.held, r.err
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-deadline:
			if left := time.Duration(t.moved.Load()) + l.timeout - idle.Now(); t.moved.Load() != 0 && left > 0 {
				timer.Reset(left)
			} else {
				err = errLockTimeout
			}
		}
	}
	l.mu.Lock()
	if t.caller == result {
		t.reply(lockResult{err: err})
	}
	l.mu.Unlock()
	r := <-result
	return r.held, r.err
}

// Unlock completes this PE's operations, and releases the lock. After an error the lock is still held.
func (l *Locks) Unlock(ctx context.Context, words *memref.Ref, index int) error {
	err := l.pe.heaps.CheckRange(words, index, 1)
	if err == nil {
		err = l.pe.Quiet(ctx)
	}
	if err == nil && !l.releaseIfHeld(words, index) {
		err = l.serveNext(ctx, words, index)
	}
	if err != nil {
		return fmt.Errorf("unlock element %d: %w", index, err)
	}
	return nil
}

// serveNext passes a lock that this PE holds to the next ticket.
func (l *Locks) serveNext(ctx context.Context, words *memref.Ref, index int) error {
	seen, err := l.apply(ctx, words, index, amo.Op{Kind: amo.Fetch})
	if err != nil {
		return err
	}
	if seen.queued() == 0 {
		return fmt.Errorf("%w: the lock is not held", errs.ErrOutOfRange)
	}
	return l.flip(words, index, seen.release())
}

// apply does an atomic on a lock, and returns the lock's old word.
func (l *Locks) apply(ctx context.Context, words *memref.Ref, index int, op amo.Op) (lockWord, error) {
	old, err := l.pe.rma.Atomic(ctx, lockHome, words, index, op, true)
	return lockWord(old), err
}

// flip flips bits of a lock, and does not wait.
func (l *Locks) flip(words *memref.Ref, index int, bits uint64) error {
	_, err := l.pe.rma.Atomic(context.Background(), lockHome, words, index, amo.Op{Kind: amo.Xor, Operand: bits}, false)
	return err
}
