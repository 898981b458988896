package shmem

import (
	"context"
)

// Lock takes the lock that is this element of word, which starts at zero and has no other use.
// Goroutines and kernel threads of all PEs get it in the order in which they ask. A caller that gives
// up leaves its place in the queue to the PE's next Lock. If none comes, the lock is passed on from that
// place; so do not zero the element after that. Lock fails with ErrPeerLost if the holder's PE has closed.
func (pe *PE) Lock(ctx context.Context, word *Array[uint64], index int) error {
	return pe.core().Locks().Lock(ctx, word.elements(), index)
}

// TryLock takes the lock if nobody holds it or waits for it, and reports whether it did.
func (pe *PE) TryLock(ctx context.Context, word *Array[uint64], index int) (bool, error) {
	return pe.core().Locks().TryLock(ctx, word.elements(), index)
}

// Unlock completes this PE's operations, as Quiet does, and releases the lock. After an error the
// lock is still held.
func (pe *PE) Unlock(ctx context.Context, word *Array[uint64], index int) error {
	return pe.core().Locks().Unlock(ctx, word.elements(), index)
}
