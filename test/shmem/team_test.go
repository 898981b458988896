package shmem_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// eachLayout runs a job without GPUs on mapped PEs, over a hostile fabric, and on a mix of the two.
func eachLayout(t *testing.T, pes int, body func(ctx context.Context, pe *shmem.PE)) {
	network := func() Config {
		cfg, _ := OverReorder(Small(), brisk(t))
		return cfg
	}
	for name, cfg := range map[string]Config{"ipc": Small(), "reorder": network(), "pairs": Mixed(network())} {
		t.Run(name, func(t *testing.T) { RunJob(t, pes, cfg, func(pe *shmem.PE) { body(t.Context(), pe) }) })
	}
}

// maxTeams is the documented limit of teams for one PE.
const maxTeams = 256

// expectMembers checks a team's ranks by translation, and by a collective.
func expectMembers(ctx context.Context, team *shmem.Team, want ...int) {
	got, world := make([]int, team.Size()), (*shmem.Team)(coreTeam(team).Set().World())
	Check(team.Do(ctx, shmem.AllGather(shmem.Slice(got), shmem.Slice([]int{world.Rank()}))))
	ExpectEqual("the members", got, want)
	Expect(want[team.Rank()] == world.Rank(), "PE %d has the rank %d", world.Rank(), team.Rank())
	for rank := -1; rank <= world.Size(); rank++ {
		there := world.Translate(rank, team)
		Expect(there == slices.Index(want, rank), "PE %d translates to %d", rank, there)
		Expect(there < 0 || team.Translate(there, world) == rank, "member %d translates wrongly", there)
	}
}

func expectSaid(err, sentinel error, words ...string) {
	ExpectError(err, sentinel, -1)
	for _, word := range words {
		Expect(strings.Contains(err.Error(), word), "%q does not say %q", err, word)
	}
}

func TestSplitsAndTranslation(t *testing.T) {
	eachLayout(t, 7, func(ctx context.Context, pe *shmem.PE) {
		me, world := pe.Rank(), pe.World()
		row, column, err := world.Split2D(ctx, 3)
		Check(err)
		expectMembers(ctx, row, [][]int{{0, 1, 2}, {3, 4, 5}, {6}}[me/3]...)
		expectMembers(ctx, column, [][]int{{0, 3, 6}, {1, 4}, {2, 5}}[me%3]...)
		Expect(row.Translate(row.Rank(), column) == column.Rank(), "the row and the column do not cross here")
		even := Must(world.SplitStrided(ctx, 6, -2, 4))
		Expect((even == nil) == (me%2 == 1), "PE %d has the team %v", me, even)
		if even == nil {
			ExpectError(even.Sync(ctx), shmem.ErrOutOfRange, -1)
		} else {
			expectMembers(ctx, even, 6, 4, 2, 0)
			if ends := Must(even.SplitStrided(ctx, 0, 3, 2)); ends != nil {
				expectMembers(ctx, ends, 6, 0)
			}
		}
		Check(even.Close(ctx))
		Check(row.Close(ctx))
		Check(row.Close(ctx))
		ExpectError(row.Barrier(ctx), shmem.ErrClosed, -1)
		ExpectError(world.Close(ctx), shmem.ErrNotSupported, -1)
		for _, bad := range [][3]int{{0, 1, 8}, {0, 0, 2}, {-1, 1, 1}, {1, 3, 3}, {1, -1, 3}, {0, 1, 0}, {0, 1 << 62, 5}} {
			_, err := world.SplitStrided(ctx, bad[0], bad[1], bad[2])
			ExpectError(err, shmem.ErrOutOfRange, -1)
		}
		_, _, err = world.Split2D(ctx, 1+me/6)
		expectSaid(err, shmem.ErrMismatch, "rows of 1", "rows of 2")
		if pe.Node().Size() == pe.Size() {
			expectMembers(ctx, pe.Node(), 0, 1, 2, 3, 4, 5, 6)
		} else {
			expectMembers(ctx, pe.Node(), [][]int{{0, 1}, {2, 3}, {4, 5}, {6}}[me/2]...)
		}
	})
}

func TestTeamsRunOutAndComeBack(t *testing.T) {
	eachLayout(t, 3, func(ctx context.Context, pe *shmem.PE) {
		for range 2 {
			var teams []*shmem.Team
			for slot := 2; slot < maxTeams; slot++ {
				team := Must(pe.World().SplitStrided(ctx, 0, 1, 2))
				Expect(team == nil || coreTeam(team).Slot() == slot, "a split did not take slot %d, the lowest that is free", slot)
				teams = append(teams, team)
			}
			_, err := pe.World().SplitStrided(ctx, 1, 1, 2)
			expectSaid(err, shmem.ErrOutOfRange, "close some teams")
			for _, team := range teams {
				Check(team.Close(ctx))
			}
		}
	})
}

func TestMembersThatDisagreeAllHearOfIt(t *testing.T) {
	const pes = 5
	eachLayout(t, pes, func(ctx context.Context, pe *shmem.PE) {
		world := pe.World()
		for _, n := range []int{pes, 20_000} {
			want := slices.Repeat([]int32{int32(pe.Rank())}, n)
			out, in := slices.Clone(want), make([]int32, n)
			dst, src, even := shmem.Slice(out), shmem.Slice(in), slices.Repeat([]int{n / pes}, pes)
			skewed := slices.Concat([]int{n/pes - 1, n/pes + 1}, even[2:])
			sum, reals, part := shmem.AllReduce(dst, src, shmem.Sum), shmem.Slice(make([]float32, n)), shmem.Slice(out[:n/pes])
			for _, c := range []struct {
				most, odd shmem.Collective
				words     []string
			}{
				{sum, shmem.AllReduce(dst, src, shmem.Max), []string{"with sum", "with max"}},
				{sum, shmem.AllReduce(reals, reals, shmem.Sum), []string{"of int32", "of float32"}},
				{sum, shmem.AllReduce(shmem.Slice(out[:1]), shmem.Slice(in[:1]), shmem.Sum), []string{"on 1 elements"}},
				{sum, shmem.Sync(), []string{"called Sync", "called all-reduce"}},
				{shmem.Sync(), shmem.Barrier(), []string{"called Sync", "called Barrier"}},
				{shmem.Broadcast(dst, 0), shmem.Broadcast(dst, 1), []string{"root 0", "root 1"}},
				{sum, shmem.AllReduce(shmem.Slice(out[1:]), src, shmem.Sum), []string{"with bad arguments"}},
				{sum, shmem.Collective{}, []string{"zero Collective"}},
				{shmem.AllToAllV(dst, src, even, even), shmem.AllToAllV(dst, src, even, skewed), []string{"counts"}},
				{shmem.AllGatherV(dst, shmem.Slice(in[:n/pes]), even), shmem.AllGatherV(dst, shmem.Slice(in[:n/pes]), skewed), []string{"counts"}},
				{shmem.ReduceScatterV(part, src, shmem.Sum, even), shmem.ReduceScatterV(part, src, shmem.Sum, skewed), []string{"counts with hash"}},
				{shmem.Gather(dst, shmem.Slice(in[:n/pes]), 0), shmem.Gather(dst, shmem.Slice(in[:n/pes]), 1), []string{"gather", "root 0", "root 1"}},
				{shmem.Scatter(part, src, 0), shmem.Scatter(shmem.Slice(out[:0]), src, 0), []string{"scatter on 0 elements"}},
				{sum, shmem.AllReduce(dst, src, shmem.Average), []string{"with sum", "with average"}},
			} {
				if pe.Rank() == pes-1 {
					c.most = c.odd
				}
				expectSaid(world.Start(ctx, c.most).Wait(ctx), shmem.ErrMismatch, c.words...)
			}
			var err error
			if pe.Rank() == 1 {
				_, err = shmem.Alloc[int](ctx, pe, 1, shmem.Host)
			} else {
				err = world.Do(ctx, sum)
			}
			expectSaid(err, shmem.ErrMismatch, "allocates", "all-reduce")
			ExpectEqual("the destination", out, want)
		}
		expectMembers(ctx, world, 0, 1, 2, 3, 4)
	})
}

func TestBadCollectivesAreRefused(t *testing.T) {
	RunJob(t, 2, Small(), func(pe *shmem.PE) {
		ctx, s := t.Context(), make([]float32, 8)
		a, freed := Must(shmem.Alloc[float32](ctx, pe, 8, shmem.Host)), Must(shmem.Alloc[float32](ctx, pe, 8, shmem.Host))
		Check(freed.Free(ctx))
		all, flags := a.Span(0, 8), shmem.Slice([]bool{true})
		refused := func(c shmem.Collective, sentinel error, words string) {
			expectSaid(pe.World().Do(ctx, c), sentinel, words)
		}
		refused(shmem.Broadcast(all, 2), shmem.ErrOutOfRange, "the root is 2")
		refused(shmem.Broadcast(a.Span(1, 8), 0), shmem.ErrOutOfRange, "offset 1, length 8")
		refused(shmem.Broadcast(a.Span(0, -1), 0), shmem.ErrOutOfRange, "length -1")
		refused(shmem.Broadcast(freed.Span(0, 1), 0), shmem.ErrClosed, "freed")
		refused(shmem.Broadcast(shmem.OnGPU[int](nil, 0, 1), 0), shmem.ErrOutOfRange, "nil")
		refused(shmem.Broadcast(shmem.Slice([]string{""}), 0), shmem.ErrNotSupported, "string")
		refused(shmem.AllReduce(all, all, shmem.Xor), shmem.ErrNotSupported, "xor needs integers")
		refused(shmem.AllReduce(all, all, shmem.Op(9)), shmem.ErrOutOfRange, "Op(9)")
		refused(shmem.AllReduce(flags, flags, shmem.Or), shmem.ErrNotSupported, "not bool")
		refused(shmem.AllReduce(shmem.Slice(s[1:]), shmem.Slice(s[:7]), shmem.Sum), shmem.ErrOutOfRange, "overlap")
		refused(shmem.AllGather(all, shmem.Slice(s)), shmem.ErrOutOfRange, "2 times as long")
		refused(shmem.ReduceScatter(all, shmem.Slice(s), shmem.Sum), shmem.ErrOutOfRange, "2 times as long")
		refused(shmem.AllToAll(a.Span(0, 7), shmem.Slice(s[:7])), shmem.ErrOutOfRange, "2 blocks")
		refused(shmem.AllGatherV(all, shmem.Slice(s), []int{8}), shmem.ErrOutOfRange, "1 counts")
		refused(shmem.AllToAllV(all, shmem.Slice(s), []int{-1, 9}, []int{4, 4}), shmem.ErrOutOfRange, "-1 for member 0")
		refused(shmem.AllToAllV(all, shmem.Slice(s), []int{4, 4}, []int{4, 5}), shmem.ErrOutOfRange, "do not add up")
		refused(shmem.AllToAllV(all, all, []int{4, 4}, []int{3, 5}), shmem.ErrOutOfRange, "overlap")
		refused(shmem.ReduceScatterV(all, shmem.Slice(s), shmem.Sum, []int{4, 5}), shmem.ErrOutOfRange, "do not add up")
		refused(shmem.ReduceScatterV(all, shmem.Slice(s), shmem.Sum, []int{4, 4}), shmem.ErrOutOfRange, "this member's count is 4")
		refused(shmem.ReduceScatterV(a.Span(1, 4), all, shmem.Sum, []int{4, 4}), shmem.ErrOutOfRange, "overlap")
		refused(shmem.Gather(all, shmem.Slice(s), pe.Rank()), shmem.ErrOutOfRange, "2 times as long")
		refused(shmem.Gather(all, a.Span(1, 4), pe.Rank()), shmem.ErrOutOfRange, "overlap")
		refused(shmem.Scatter(all, shmem.Slice(s), pe.Rank()), shmem.ErrOutOfRange, "2 times as long")
		refused(shmem.Scatter(a.Span(1, 4), all, pe.Rank()), shmem.ErrOutOfRange, "overlap")
		refused(shmem.Scatter(all, all, -1), shmem.ErrOutOfRange, "the root is -1")
		waves := shmem.Slice([]complex64{1i})
		refused(shmem.AllReduce(waves, waves, shmem.Product), shmem.ErrNotSupported, "complex64 has a sum and an average, but no product")
		expectMembers(ctx, pe.World(), 0, 1)
	})
}

func TestOnlyTheRootNeedsTheWholeOperand(t *testing.T) {
	RunJob(t, 3, Small(), func(pe *shmem.PE) {
		const root = 1
		for _, n := range []int{2, 5000} {
			mine, back, whole := Noise(uint64(pe.Rank()), n), make([]byte, n), make([]byte, 3*n)
			all := shmem.OnGPU[byte](nil, 0, 1) // not a valid span
			if pe.Rank() == root {
				all = shmem.Slice(whole)
			}
			Check(pe.World().Do(t.Context(), shmem.Gather(all, shmem.Slice(mine), root)))
			Check(pe.World().Do(t.Context(), shmem.Scatter(shmem.Slice(back), all, root)))
			ExpectEqual("the block that came back", back, mine)
		}
	})
}

// Each sum is longer than the least scratch memory, so teams that shared any would mix their sums up.
func TestEveryTeamOfAPEWorksAtOnce(t *testing.T) {
	cfg, _ := OverReorder(Small(), reorder.Options{})
	RunJob(t, 3, onHosts(cfg, "aab"), func(pe *shmem.PE) {
		const n = 5000
		ctx, teams := t.Context(), []*shmem.Team{pe.World()}
		for len(teams) < maxTeams-1 { // the node is the other
			teams = append(teams, Must(pe.World().SplitStrided(ctx, 0, 1, 3)))
		}
		var sums [][]int
		var requests []*shmem.Request
		for i, team := range teams {
			sums = append(sums, slices.Repeat([]int{i + pe.Rank()}, n))
			requests = append(requests, team.Start(ctx, shmem.AllReduce(shmem.Slice(sums[i]), shmem.Slice(sums[i]), shmem.Sum)))
		}
		for i, request := range requests {
			Check(request.Wait(ctx))
			ExpectEqual("the sums", sums[i], slices.Repeat([]int{3*i + 3}, n))
		}
	})
}

func TestConcurrentSplitsGetDistinctLowSlots(t *testing.T) {
	const parents, rounds = 6, 5
	eachLayout(t, 3, func(ctx context.Context, pe *shmem.PE) {
		var teams [parents][rounds + 1]*shmem.Team
		for i := range teams {
			teams[i][0] = Must(pe.World().SplitStrided(ctx, 0, 1, 3))
		}
		var group errgroup.Group
		for i := range teams {
			group.Go(func() (err error) {
				for k := 1; k <= rounds && err == nil; k++ {
					teams[i][k], err = teams[i][0].SplitStrided(ctx, 0, 1, 3)
				}
				return err
			})
		}
		Check(group.Wait())
		taken := map[int]bool{0: true, 1: true}
		for i := range teams {
			for _, team := range teams[i] {
				expectMembers(ctx, team, 0, 1, 2)
				Expect(!taken[coreTeam(team).Slot()], "two teams have slot %d", coreTeam(team).Slot())
				taken[coreTeam(team).Slot()] = true
			}
		}
		lowest := 0
		for taken[lowest] {
			lowest++
		}
		next := coreTeam(Must(pe.World().SplitStrided(ctx, 0, 1, 3))).Slot()
		Expect(next == lowest, "a split took slot %d while %d was free", next, lowest)
	})
}

func TestTeamsWorkSideBySideAndInOrder(t *testing.T) {
	eachLayout(t, 4, func(ctx context.Context, pe *shmem.PE) {
		row, column, err := pe.World().Split2D(ctx, 2)
		Check(err)
		var group errgroup.Group
		for _, parent := range []*shmem.Team{pe.World(), row, column} {
			group.Go(func() error {
				return Guarded(func(*shmem.PE) {
					team := Must(parent.SplitStrided(ctx, 0, 1, parent.Size()))
					data, want := slices.Repeat([]int{1}, 5000), 1
					var last *shmem.Request
					for range 5 { // each reads what the one before has written
						last, want = team.Start(ctx, shmem.AllReduce(shmem.Slice(data), shmem.Slice(data), shmem.Sum)), want*team.Size()
					}
					Check(team.Close(ctx))
					<-last.Done()
					Check(last.Wait(ctx))
					ExpectEqual("the sums", data, slices.Repeat([]int{want}, 5000))
				})(pe)
			})
		}
		Check(group.Wait())
	})
}

func TestTeamBarrierCompletesPuts(t *testing.T) {
	cfg, _ := OverReorder(Small(), Hostile(t))
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		const n = 100_000
		a := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Host))
		if team := Must(pe.World().SplitStrided(t.Context(), 1, 1, 2)); team != nil {
			Check(a.PutNBI(3-pe.Rank(), 0, Noise(1, n)))
			Check(team.Barrier(t.Context()))
			ExpectEqual("the array", a.Local(), Noise(1, n))
		}
	})
}

func TestInterruptedCollectiveBreaksOnlyItsTeam(t *testing.T) {
	eachLayout(t, 2, func(ctx context.Context, pe *shmem.PE) {
		team := Must(pe.World().SplitStrided(ctx, 0, 1, 2))
		if pe.Rank() == 0 {
			doomed, cancel := context.WithCancel(ctx)
			request := team.Start(doomed, shmem.Sync())
			brief, stop := context.WithTimeout(ctx, time.Millisecond)
			defer stop()
			ExpectError(request.Wait(brief), shmem.ErrTimeout, -1)
			for !strings.Contains(pe.StallReport(ctx), "sync, waiting for PE 1") {
				time.Sleep(time.Millisecond)
			}
			cancel()
			ExpectError(request.Wait(ctx), context.Canceled, -1)
			expectSaid(team.Sync(ctx), context.Canceled, "an earlier collective call was interrupted")
			Expect(team.Close(ctx) != nil, "a broken team closed without an error")
			Check(team.Close(ctx))
		}
		expectMembers(ctx, pe.World(), 0, 1)
		for range 3 {
			fresh := Must(pe.World().SplitStrided(ctx, 0, 1, 2))
			Expect(coreTeam(fresh).Slot() != coreTeam(team).Slot(), "the broken team's slot is in use again")
			Check(fresh.Close(ctx))
		}
	})
}

func TestInterruptedCollectiveLeavesASliceAlone(t *testing.T) {
	t.Run("gets", func(t *testing.T) { interruptAnAllGather(t, 200_000) })
	t.Run("messages", func(t *testing.T) { interruptAnAllGather(t, 100_000) })
}

func interruptAnAllGather(t *testing.T, n int) {
	cfg, _ := OverReorder(Small(), reorder.Options{MaxDelay: 5 * time.Millisecond})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		src, dst := Must(shmem.Alloc[byte](ctx, pe, n, shmem.Host)), make([]byte, 2*n)
		Check(src.CopyIn(0, Noise(1, n)))
		team := Must(pe.World().SplitStrided(ctx, 0, 1, 2))
		doomed, cancel := context.WithCancel(ctx)
		defer cancel()
		before := pe.Stats().Peers[1].MessagesSent
		request := team.Start(doomed, shmem.AllGather(shmem.Slice(dst), src.Span(0, n)))
		for pe.Rank() == 0 && pe.Stats().Peers[1].Gets == 0 && pe.Stats().Peers[1].MessagesSent < before+2 {
			time.Sleep(50 * time.Microsecond)
		}
		if pe.Rank() == 1 {
			Check(pe.Barrier(ctx))
		}
		cancel()
		err := request.Wait(ctx)
		Expect(err == nil || errors.Is(err, context.Canceled), "error %v", err)
		clear(dst)
		if pe.Rank() == 0 {
			Check(pe.Barrier(ctx))
		}
		Check(pe.Barrier(ctx))
		ExpectEqual("the slice", dst, make([]byte, 2*n))
	})
}

func TestSurvivorsFormATeam(t *testing.T) {
	eachLayout(t, 5, func(ctx context.Context, pe *shmem.PE) {
		all, rest := Must(pe.World().SplitStrided(ctx, 0, 1, 5)), Must(pe.World().SplitStrided(ctx, 1, 1, 4))
		data := slices.Repeat([]int{1}, 20_000)
		sum := shmem.AllReduce(shmem.Slice(data), shmem.Slice(data), shmem.Sum)
		Check(all.Do(ctx, sum))
		if pe.Rank() == 0 {
			Check(pe.Close())
			return
		}
		ExpectError(all.Do(ctx, sum), shmem.ErrPeerLost, 0)
		ExpectError(all.Close(ctx), shmem.ErrPeerLost, 0)
		expectMembers(ctx, rest, 1, 2, 3, 4)
		team := Survive(pe, func() (*shmem.Team, error) { return pe.Survivors(ctx) })
		expectMembers(ctx, team, 1, 2, 3, 4)
		ExpectError(pe.World().Sync(ctx), shmem.ErrPeerLost, 0)
		Check(team.Do(ctx, sum))
		if pe.Rank() != 2 { // which returns from its body
			ExpectError(team.Barrier(ctx), shmem.ErrPeerLost, -1)
		}
		ExpectEqual("the sums", data, slices.Repeat([]int{20}, len(data)))
	})
}
