package shmem_test

import (
	"context"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core/team"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestFailedStartLeavesTheSurvivorsAlone(t *testing.T) {
	RunJob(t, 3, Small(), func(pe *shmem.PE) {
		ctx := t.Context()
		Check(pe.Barrier(ctx))
		if pe.Rank() == 2 {
			Check(pe.Close())
			return
		}
		Must(shmem.Alloc[int](AwaitLosses(ctx, pe, 1), pe, 1, shmem.Host))
		ExpectError(pe.World().Start(ctx, shmem.Barrier()).Wait(ctx), shmem.ErrPeerLost, 2)
		Must(shmem.Alloc[int](ctx, pe, 1, shmem.Host))
	})
}

func TestCancelledStartSparesTheCallBeforeIt(t *testing.T) {
	cancelled := NewBarrier(2)
	RunJob(t, 2, Small(), func(pe *shmem.PE) {
		ctx, data := t.Context(), make([]int64, 1<<14)
		data[0] = 1
		sum := shmem.AllReduce(shmem.Slice(data), shmem.Slice(data), shmem.Sum)
		if pe.Rank() == 1 {
			cancelled()
			Check(pe.World().Do(ctx, sum))
			return
		}
		first := pe.World().Start(ctx, sum)
		ended, cancel := context.WithCancel(ctx)
		cancel()
		ExpectError(pe.World().Start(ended, shmem.Sync()).Wait(ctx), context.Canceled, -1)
		cancelled()
		Check(first.Wait(ctx))
		Expect(data[0] == 2, "the sum is %d", data[0])
		ExpectText(pe.World().Sync(ctx), "interrupted")
	})
}

func awaitDoom(team *shmem.Team) {
	for start := time.Now(); !coreTeam(team).SyncState().Doomed(); time.Sleep(time.Millisecond) {
		Expect(time.Since(start) < WaitLimit, "the revocation has not come")
	}
}

// PE 1 finds that PE 0 has closed, and PE 2 hears of it from PE 1 alone.
func TestTheFirstToFindAMemberGoneIsNotBlamed(t *testing.T) {
	cfg, _ := OverReorder(Small(), brisk(t))
	split, done := NewBarrier(3), NewBarrier(3)
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		team := Must(pe.World().SplitStrided(ctx, 0, 1, 3))
		defer done()
		split()
		switch pe.Rank() {
		case 1:
			Core(pe).Engine().Peers.Left(0)
			Eventually(func() string { return pe.StallReport(ctx) }, "PE 0: peer lost")
			ExpectError(team.Sync(ctx), shmem.ErrPeerLost, 0)
		case 2:
			awaitDoom(team)
			ExpectError(team.Sync(ctx), shmem.ErrPeerLost, 0)
		}
	})
}

func TestTeamThatAnOutsidersLossBreaksIsBrokenForAll(t *testing.T) {
	failed, done := NewBarrier(2), NewBarrier(3)
	RunJob(t, 3, Small(), func(pe *shmem.PE) {
		ctx := t.Context()
		team := Must(pe.World().SplitStrided(ctx, 0, 1, 2))
		defer done()
		switch pe.Rank() {
		case 0:
			request := team.Start(ctx, shmem.Barrier())
			Eventually(func() string { return pe.StallReport(ctx) }, "barrier, waiting for PE 1")
			Core(pe).Engine().Peers.Lose(2, &shmem.PeerError{Rank: 2, Err: shmem.ErrPeerLost}, true)
			ExpectError(request.Wait(ctx), shmem.ErrPeerLost, 2)
			failed()
		case 1:
			failed()
			awaitDoom(team)
			ExpectError(team.Barrier(ctx), shmem.ErrPeerLost, 0)
		}
	})
}

func coreTeam(t *shmem.Team) *team.Team { return (*team.Team)(t) }
