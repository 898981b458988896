package faults

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

const lateWords = 64 << 10

// TestLateTransfersMissNewMemory pauses a PE in the middle of its puts, and with gets to answer. The
// others take it for lost, free that memory and allocate again. Then it resumes.
func TestLateTransfersMissNewMemory(t *testing.T) {
	overlapping(t)
	for _, n := range networks(ipc, tcp) {
		together(t, n.String(), func(t *testing.T) {
			j := start(t, plan{Script: "late", Transport: n.transport, Size: 3, Victims: []int{2}, Fault: pause})
			j.await("putting", j.all()...)
			j.inject(2)
			j.command("injected", 0, 1)
			j.await("allocated", 0, 1)
			j.resume(2)
			j.await("noticed", 2)
			j.close(2)
			j.command("check", 0, 1)
			j.await("intact", 0, 1)
			j.close(0, 1)
		})
	}
}

func late(a *pe) {
	old := a.words(2 * lateWords)
	if a.isVictim() {
		stale, pointers := pattern(lateWords), [][]uint64{old.Ptr(0), old.Ptr(1)}
		copy(old.Local(), stale)
		var err error
		for round := 0; err == nil; round++ {
			if round == 4 {
				a.report("putting")
			}
			err = errors.Join(old.PutNBI(round%2, 0, stale), old.PutNBI(round%2, 0, stale[:8]))
			if err == nil && round%8 == 7 {
				err = a.Quiet(a.ctx)
			}
		}
		expectLost("the victim's puts", err, 0, 1)
		for rank := range 2 { // a store needs no call at all
			copy(pointers[rank], stale)
		}
		a.report("noticed")
		return
	}
	must(old.G(a.ctx, 2, 0))
	a.report("putting")
	a.awaitCommand("injected")
	check(old.GetIntoNBI(old, lateWords, 2, 0, lateWords))
	expectLost("a barrier", a.Barrier(a.ctx), 2)
	a.retryAfterLoss(a.plan.Victims, func() error { return old.Free(a.ctx) })
	fresh, want := a.words(2*lateWords), pattern(2*lateWords, 1)
	expectSame("new memory", fresh.Local(), make([]uint64, fresh.Len()))
	copy(fresh.Local(), want)
	a.report("allocated")
	a.awaitCommand("check")
	a.words(1) // by now both have polled what the victim sent
	expectSame("the new owner's memory", fresh.Local(), want)
	a.report("intact")
}

// TestTimedOutTransfersMissNewMemory pauses a PE that is never taken for lost, until transfers have timed out.
func TestTimedOutTransfersMissNewMemory(t *testing.T) {
	overlapping(t)
	for _, n := range networks(tcp) {
		together(t, n.String(), func(t *testing.T) {
			j := start(t, plan{Script: "timed out", Transport: n.transport, Size: 2, Victims: []int{1}, Fault: pause, PeerTimeout: -1})
			j.await("ready", 0, 1)
			j.inject(1)
			j.command("injected", 0, 1)
			j.await("timed out", 0)
			j.resume(1)
			j.await("intact", 0, 1)
			j.close(0, 1)
		})
	}
}

func timedOut(a *pe) {
	old, slice := a.words(2*lateWords), make([]uint64, 8)
	copy(old.Local(), pattern(old.Len()))
	check(a.Barrier(a.ctx))
	a.report("ready")
	a.awaitCommand("injected")
	if a.me == 0 {
		check(old.PutNBI(1, 0, pattern(8)))
		check(old.PutFromNBI(1, 0, old, 0, lateWords))
		check(old.GetIntoNBI(old, lateWords, 1, lateWords, lateWords))
		ctx, cancel := context.WithTimeout(a.ctx, 100*time.Millisecond)
		defer cancel()
		for _, err := range []error{old.Get(ctx, slice, 1, 0), a.Quiet(ctx), old.Free(ctx)} {
			expect(errors.Is(err, shmem.ErrTimeout), "want a timeout, got: %v", err)
		}
		a.report("timed out")
	}
	check(old.Free(a.ctx))
	fresh := a.words(2 * lateWords)
	check(a.Barrier(a.ctx))
	expectSame("new memory", fresh.Local(), make([]uint64, fresh.Len()))
	expectSame("the slice of a get that timed out", slice, make([]uint64, len(slice)))
	a.report("intact")
}
