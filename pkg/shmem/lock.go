package shmem

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// lockHome is the PE whose element is the lock.
const lockHome = 0

// lockWord is a ticket lock, which starts at zero. From bit 0 up it holds the ticket that is served
// (26 bits), the holder's rank (12) and the next ticket (26). A PE draws a ticket by an atomic add. The
// holder alone changes the other two fields, by atomic XORs, which never carry. Its rank lets a waiter
// tell that the holder has closed. Kernels and the C library follow the same protocol.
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

// Lock takes the lock that is this element of word, which starts at zero and has no other use.
// Goroutines and kernel threads of all PEs get it in the order in which they ask. A caller that gives
// up leaves its place in the queue to the PE's next Lock. If none comes, the lock is passed on from that
// place; so do not zero the element after that. Lock fails with ErrPeerLost if the holder's PE has closed.
func (pe *PE) Lock(ctx context.Context, word *Array[uint64], index int) error {
	_, err := pe.lock(ctx, word, index, true)
	return err
}

// TryLock takes the lock if nobody holds it or waits for it, and reports whether it did.
func (pe *PE) TryLock(ctx context.Context, word *Array[uint64], index int) (bool, error) {
	return pe.lock(ctx, word, index, false)
}

func (pe *PE) lock(ctx context.Context, word *Array[uint64], index int, waits bool) (bool, error) {
	if err := owned(pe, word, index, 1); err != nil {
		return false, fmt.Errorf("lock: %w", err)
	}
	defer pe.engine.Enrol(func() string { return fmt.Sprintf("wait for the lock in element %d", index) })()
	if pe.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, pe.timeout, ErrTimeout)
		defer cancel()
	}
	held, err := pe.tickets.await(ctx, &word.b, &ticket{word: lockAt(pe, word.b.memory, word.b.at(index)), waits: waits})
	if err == ErrTimeout { //nolint:errorlint // the cause given above
		pe.stalled(pe.engine.Report())
		err = fmt.Errorf("%w after %v", err, pe.timeout)
	}
	if err != nil {
		return false, fmt.Errorf("lock element %d: %w", index, errs.Timeout(err))
	}
	return held, nil
}

// Unlock completes this PE's operations, as Quiet does, and releases the lock. After an error the
// lock is still held.
func (pe *PE) Unlock(ctx context.Context, word *Array[uint64], index int) error {
	if err := pe.unlock(ctx, word, index); err != nil {
		return fmt.Errorf("unlock element %d: %w", index, err)
	}
	return nil
}

func (pe *PE) unlock(ctx context.Context, word *Array[uint64], index int) error {
	if err := owned(pe, word, index, 1); err != nil {
		return err
	}
	if err := pe.Quiet(ctx); err != nil {
		return err
	}
	return passLock(ctx, word, index)
}

// passLock serves the next ticket.
func passLock(ctx context.Context, word *Array[uint64], index int) error {
	seen, err := AtomicFetch(ctx, word, lockHome, index)
	if err != nil {
		return err
	}
	if lockWord(seen).queued() == 0 {
		return fmt.Errorf("%w: the lock is not held", ErrOutOfRange)
	}
	return AtomicXor(word, lockHome, index, lockWord(seen).release())
}
