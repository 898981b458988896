package shmem_test

// This file checks how the collectives that kernels make fail.

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestMismatchWithAKernelLeavesTheTeamUsable(t *testing.T) {
	onEachGPU(t, []string{"aaa", "aab"}, func(t *testing.T, cfg Config, pes int) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx, world, s := t.Context(), pe.World(), NewStream(pe)
			defer s.Close()
			host, a := newSummand(t, pe, shmem.Host), newSummand(t, pe, shmem.Device)
			whole, signed := a.Span(0, stripedSum), Must(shmem.Alloc[int64](ctx, pe, stripedSum, shmem.Device)).Span(0, stripedSum)
			do := func(c shmem.Collective) func() error { return func() error { return world.Do(ctx, c) } }
			for _, odd := range []func() error{
				do(a.sum(eagerSum)), do(a.sum(stripedSum - 1)), do(host.sum(eagerSum)), do(shmem.Barrier()),
				do(shmem.AllReduce(whole, whole, shmem.Max)), do(shmem.AllReduce(signed, signed, shmem.Sum)), do(shmem.Broadcast(whole, 0)),
				do(shmem.Broadcast(whole, pes)),
				func() error { _, err := shmem.Alloc[int](ctx, pe, 1, shmem.Host); return err },
				func() error {
					s.Post(shmem.OnTeam(world, a.sum(stripedSum/2)))
					s.Synchronize()
					defer func() { _ = pe.Acknowledge() }()
					return pe.Quiet(ctx)
				},
			} {
				if pe.Rank() != pes-1 {
					odd = do(a.sum(stripedSum))
				}
				ExpectError(odd(), shmem.ErrMismatch, -1)
				a.expectSum(0)
				host.expectSum(0)
				Check(world.Do(ctx, a.sum(stripedSum)))
				a.expectSum(stripedSum)
				a.reset()
			}
			sent, expected := []int{1, 1, 1}, []int{1, 1, 1 + pe.Rank()/2}
			ExpectError(world.Do(ctx, shmem.AllToAllV(a.Span(10, total(expected)), a.Span(0, 3), expected, sent)), shmem.ErrMismatch, -1)
			Check(world.Do(ctx, a.sum(eagerSum)))
			a.expectSum(eagerSum)
		})
	})
}

// cancelMidway makes a call that no other member joins, and cancels it once its kernel waits.
func cancelMidway(ctx context.Context, pe *shmem.PE, team *shmem.Team, c shmem.Collective) {
	doomed, cancel := context.WithCancel(ctx)
	defer cancel()
	request := team.Start(doomed, c)
	awaitWaitingKernel(ctx, pe)
	cancel()
	ExpectError(request.Wait(ctx), context.Canceled, -1)
}

func awaitWaitingKernel(ctx context.Context, pe *shmem.PE) {
	Eventually(func() string { return pe.StallReport(ctx) }, "waiting to hear from PE")
}

// PE 1 finds the sync message of a call that PE 0 has cancelled, and must not write PE 0's destination.
func TestCancelledCollectiveWritesNothingAfterwards(t *testing.T) {
	onEachGPU(t, []string{"aa"}, func(t *testing.T, cfg Config, pes int) {
		cancelled, done := NewBarrier(pes), NewBarrier(pes)
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx, a := t.Context(), newSummand(t, pe, shmem.Device)
			team := Must(pe.World().SplitStrided(ctx, 0, 1, pes))
			if pe.Rank() == 0 {
				cancelMidway(ctx, pe, team, a.sum(stripedSum))
			}
			cancelled()
			if pe.Rank() == 1 {
				cancelMidway(ctx, pe, team, a.sum(stripedSum))
			}
			done()
			a.expectSum(0)
			ExpectText(team.Do(ctx, a.sum(eagerSum)), "interrupted")
			Check(pe.World().Do(ctx, a.sum(stripedSum)))
			a.expectSum(stripedSum)
		})
	})
}

func TestKernelOfACancelledCollectiveDoesNothingLate(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	gpu.UnderMPS = true // so that full SMs hold up both contexts
	RunJob(t, 1, placed(t, cfg, "a"), func(pe *shmem.PE) {
		dst, src := Must(shmem.Alloc[uint64](t.Context(), pe, stripedSum, shmem.Device)), newSummand(t, pe, shmem.Device)
		ctx, cancel := context.WithCancel(t.Context())
		gpu.SMs.Lock()
		request := pe.Node().Start(ctx, shmem.AllGather(dst.Span(0, stripedSum), src.Span(0, stripedSum)))
		for start := time.Now(); gpu.Collectives.Load() == 0 && time.Since(start) < WaitLimit; {
			time.Sleep(time.Millisecond)
		}
		cancel()
		err := request.Wait(t.Context())
		gpu.SMs.Unlock()
		ExpectError(err, context.Canceled, -1)
		Check(gpu.Synchronize())
		ExpectEqual("the destination", Contents(dst), make([]uint64, stripedSum))
	})
}

// PE 0 skips a call. Its next, on a stream or in a graph, must not pass for that one.
func TestTeamThatTheHostHasBrokenIsBrokenForStreams(t *testing.T) {
	onEachGPU(t, []string{"aa"}, func(t *testing.T, cfg Config, pes int) {
		for _, by := range []caller{byStream, byGraph} {
			checked, done := NewBarrier(pes), NewBarrier(pes)
			RunJob(t, pes, cfg, func(pe *shmem.PE) {
				ctx, s := t.Context(), NewStream(pe)
				defer s.Close()
				a, team := newSummand(t, pe, shmem.Device), Must(pe.World().SplitStrided(ctx, 0, 1, pes))
				post := func() { s.Post(shmem.OnTeam(team, a.sum(eagerSum))) }
				graph := s.Capture(post)
				defer graph.Close()
				Check(pe.Barrier(ctx))
				doomed, cancel := context.WithCancel(ctx)
				defer cancel()
				defer done()
				if pe.Rank() == 1 {
					request := team.Start(doomed, a.sum(eagerSum))
					checked()
					cancel()
					ExpectError(request.Wait(ctx), context.Canceled, -1)
					return
				}
				defer checked()
				cancel()
				ExpectError(team.Start(doomed, a.sum(eagerSum)).Wait(ctx), context.Canceled, -1)
				if by == byGraph {
					graph.Launch(s)
				} else {
					post()
				}
				s.Synchronize()
				ExpectText(pe.Quiet(ctx), "an earlier collective")
				_ = pe.Acknowledge()
				a.expectSum(0)
			})
		}
	})
}

// withoutLastPE has all PEs but the last wait in a sum, which must fail once that PE has called leave and returned.
func withoutLastPE(t *testing.T, cfg Config, pes int, leave func(pe *shmem.PE)) {
	waiting, failed := NewBarrier(pes), NewBarrier(pes-1)
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		ctx, a := t.Context(), newSummand(t, pe, shmem.Device)
		if pe.Rank() == pes-1 {
			waiting()
			leave(pe)
			return
		}
		defer failed()
		request := pe.World().Start(ctx, a.sum(stripedSum))
		awaitWaitingKernel(ctx, pe)
		waiting()
		ExpectError(request.Wait(ctx), shmem.ErrPeerLost, pes-1)
		ExpectError(pe.World().Do(ctx, a.sum(eagerSum)), shmem.ErrPeerLost, pes-1)
		_ = pe.Acknowledge()
		a.expectSum(0)
	})
}

func TestKernelsStopWaitingForAMemberThatHasLeft(t *testing.T) {
	for name, leave := range map[string]func(*shmem.PE){"finished": func(*shmem.PE) {}, "closed": func(pe *shmem.PE) { Check(pe.Close()) }} {
		t.Run(name, func(t *testing.T) {
			onEachGPU(t, []string{"aaa", "aab"}, func(t *testing.T, cfg Config, pes int) { withoutLastPE(t, cfg, pes, leave) })
			t.Run("two steps", func(t *testing.T) { // in which some members wait for the last only through others
				cfg, _ := WithStandIn(t, Small())
				withoutLastPE(t, placed(t, cfg, strings.Repeat("a", 18)), 18, leave)
			})
		})
	}
}

func TestKernelsStopWaitingForALostMember(t *testing.T) {
	onEachGPU(t, []string{"aab"}, func(t *testing.T, cfg Config, pes int) {
		done := NewBarrier(pes)
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx, a := t.Context(), newSummand(t, pe, shmem.Device)
			pair := Must(pe.World().SplitStrided(ctx, 0, 1, 2))
			defer func() { done(); _ = pe.Close() }() // the lost PE cannot take its leave
			if pair == nil {
				return
			}
			request := pe.World().Start(ctx, a.sum(stripedSum))
			awaitWaitingKernel(ctx, pe)
			Core(pe).Engine().Peers.Lose(2, &shmem.PeerError{Rank: 2, Err: shmem.ErrPeerLost}, true)
			ExpectError(request.Wait(ctx), shmem.ErrPeerLost, 2)
			a.expectSum(0)
			err := pe.Acknowledge()
			Expect(err == nil || errors.Is(err, shmem.ErrPeerLost), "the sticky error is %v", err)
			Check(pair.Do(ctx, a.sum(stripedSum)))
			Expect(Contents(a.Array)[stripedSum-1] == 3, "the survivors' sum is wrong")
		})
	})
}
