package shmem

import (
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/proxy"
)

// call identifies a collective call: its kind and memory, two numbers, and a place that may differ.
type call [4]uint64

const (
	callBarrier = iota << 1
	callAlloc
	callFailedAlloc
	callFree
)

func (c call) String() string {
	memory := Memory(c[0] & 1)
	switch c[0] &^ 1 {
	case callBarrier:
		return "called Barrier"
	case callAlloc:
		return fmt.Sprintf("allocates %d elements of %d bytes in the %v heap", int64(c[1]), c[2], memory)
	case callFailedAlloc:
		return fmt.Sprintf("failed to allocate %d elements of %d bytes in the %v heap", int64(c[1]), c[2], memory)
	}
	return fmt.Sprintf("frees %d bytes at offset %d of the %v heap", c[2], c[1], memory)
}

// Barrier returns once every PE has called it. It includes a Quiet, so everything that any PE
// issued before it is then visible.
func (pe *PE) Barrier(ctx context.Context) error {
	if err := pe.takeTurn(ctx); err != nil {
		return err
	}
	defer pe.endTurn()
	_, err := pe.agree(ctx, "barrier", call{callBarrier})
	return err
}

func (pe *PE) takeTurn(ctx context.Context) error {
	select {
	case pe.turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case pe.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("wait for another collective call of this PE: %w: %w", ErrTimeout, context.Cause(ctx))
		}
		return context.Cause(ctx)
	}
}

func (pe *PE) endTurn() { <-pe.turn }

// agree is a barrier that fails on every PE unless all made the same call.
func (pe *PE) agree(ctx context.Context, name string, mine call) (proxy.Outcome, error) {
	raceRelease()
	o, err := pe.engine.Agree(ctx, name, mine, mine[0] != callBarrier)
	if err != nil && mine[0] != callBarrier {
		o, err = pe.settle(ctx, o, err)
	}
	raceAcquire()
	if err != nil || mine.is(o.Low) && mine.is(o.High) {
		return o, err
	}
	other := o.Low
	if mine.is(other) {
		other = o.High
	}
	return o, mismatch(name, pe.rank, mine, other)
}

func (c call) is(claim proxy.Claim) bool { return [3]uint64(c[:]) == [3]uint64(claim.What[:]) }

func mismatch(name string, rank int, mine call, other proxy.Claim) error {
	return fmt.Errorf("%s: %w", name, &PeerError{
		Rank: int(other.Rank),
		Err:  fmt.Errorf("%w: it %v, while PE %d %v", ErrMismatch, call(other.What), rank, mine),
	})
}
