package shmem

import (
	"context"
	"testing"
	"time"
)

func TestFailedStartLeavesTheSurvivorsAlone(t *testing.T) {
	run(t, 3, small(), func(pe *PE) {
		ctx := t.Context()
		if check(pe.Barrier(ctx)); pe.Rank() == 2 {
			check(pe.Close())
			return
		}
		must(Alloc[int](survivors(ctx, pe, 1), pe, 1, Host))
		expectError(pe.World().Start(ctx, Barrier()).Wait(ctx), ErrPeerLost, 2)
		must(Alloc[int](ctx, pe, 1, Host))
	})
}

func TestCancelledStartSparesTheCallBeforeIt(t *testing.T) {
	cancelled := kernelMeeting(2)
	run(t, 2, small(), func(pe *PE) {
		ctx, data := t.Context(), make([]int64, 1<<14)
		data[0] = 1
		sum := AllReduce(Slice(data), Slice(data), Sum)
		if pe.Rank() == 1 {
			cancelled()
			check(pe.World().Do(ctx, sum))
			return
		}
		first := pe.World().Start(ctx, sum)
		ended, cancel := context.WithCancel(ctx)
		cancel()
		expectError(pe.World().Start(ended, Sync()).Wait(ctx), context.Canceled, -1)
		cancelled()
		check(first.Wait(ctx))
		expect(data[0] == 2, "the sum is %d", data[0])
		kernelExpectText(pe.World().Sync(ctx), "interrupted")
	})
}

func TestTeamThatAnOutsidersLossBreaksIsBrokenForAll(t *testing.T) {
	failed, done := kernelMeeting(2), kernelMeeting(3)
	run(t, 3, small(), func(pe *PE) {
		ctx := t.Context()
		team := must(pe.World().SplitStrided(ctx, 0, 1, 2))
		defer done()
		switch pe.Rank() {
		case 0:
			request := team.Start(ctx, Barrier())
			eventually(func() string { return pe.StallReport(ctx) }, "barrier, waiting for PE 1")
			pe.engine.Lose(2, &PeerError{Rank: 2, Err: ErrPeerLost}, true)
			expectError(request.Wait(ctx), ErrPeerLost, 2)
			failed()
		case 1:
			failed()
			for start := time.Now(); !team.circle.Doomed(); time.Sleep(time.Millisecond) {
				expect(time.Since(start) < kernelPatience, "the news has not come")
			}
			expectError(team.Barrier(ctx), ErrPeerLost, 0)
		}
	})
}
