package shmem

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/reorder"
)

// eachLayout runs a job without GPUs on mapped PEs, over a hostile fabric, and on a mix of the two.
func eachLayout(t *testing.T, pes int, body func(ctx context.Context, pe *PE)) {
	network := func() Config {
		cfg, _ := overReorder(small(), brisk)
		return cfg
	}
	for name, cfg := range map[string]Config{"ipc": small(), "reorder": network(), "pairs": mixed(network())} {
		t.Run(name, func(t *testing.T) { run(t, pes, cfg, func(pe *PE) { body(t.Context(), pe) }) })
	}
}

// expectMembers checks a team's ranks by translation, and by a collective.
func expectMembers(ctx context.Context, team *Team, want ...int) {
	got, world := make([]int, team.Size()), team.pe.World()
	check(team.Do(ctx, AllGather(Slice(got), Slice([]int{world.Rank()}))))
	expectEqual("the members", got, want)
	expect(want[team.Rank()] == world.Rank(), "PE %d has the rank %d", world.Rank(), team.Rank())
	for rank := -1; rank <= world.Size(); rank++ {
		there := world.Translate(rank, team)
		expect(there == slices.Index(want, rank), "PE %d translates to %d", rank, there)
		expect(there < 0 || team.Translate(there, world) == rank, "member %d translates wrongly", there)
	}
}

func expectSaid(err, sentinel error, words ...string) {
	expectError(err, sentinel, -1)
	for _, word := range words {
		expect(strings.Contains(err.Error(), word), "%q does not say %q", err, word)
	}
}

func TestSplitsAndTranslation(t *testing.T) {
	eachLayout(t, 7, func(ctx context.Context, pe *PE) {
		me, world := pe.Rank(), pe.World()
		row, column, err := world.Split2D(ctx, 3)
		check(err)
		expectMembers(ctx, row, [][]int{{0, 1, 2}, {3, 4, 5}, {6}}[me/3]...)
		expectMembers(ctx, column, [][]int{{0, 3, 6}, {1, 4}, {2, 5}}[me%3]...)
		expect(row.Translate(row.Rank(), column) == column.Rank(), "the row and the column do not cross here")
		even := must(world.SplitStrided(ctx, 6, -2, 4))
		if expect((even == nil) == (me%2 == 1), "PE %d has the team %v", me, even); even == nil {
			expectError(even.Sync(ctx), ErrOutOfRange, -1)
		} else {
			expectMembers(ctx, even, 6, 4, 2, 0)
			if ends := must(even.SplitStrided(ctx, 0, 3, 2)); ends != nil {
				expectMembers(ctx, ends, 6, 0)
			}
		}
		check(even.Close(ctx))
		check(row.Close(ctx))
		check(row.Close(ctx))
		expectError(row.Barrier(ctx), ErrClosed, -1)
		expectError(world.Close(ctx), ErrNotSupported, -1)
		for _, bad := range [][3]int{{0, 1, 8}, {0, 0, 2}, {-1, 1, 1}, {1, 3, 3}, {1, -1, 3}, {0, 1, 0}, {0, 1 << 62, 5}} {
			_, err := world.SplitStrided(ctx, bad[0], bad[1], bad[2])
			expectError(err, ErrOutOfRange, -1)
		}
		_, _, err = world.Split2D(ctx, 1+me/6)
		expectSaid(err, ErrMismatch, "rows of 1", "rows of 2")
		if pe.Node().Size() == pe.Size() {
			expectMembers(ctx, pe.Node(), 0, 1, 2, 3, 4, 5, 6)
		} else {
			expectMembers(ctx, pe.Node(), [][]int{{0, 1}, {2, 3}, {4, 5}, {6}}[me/2]...)
		}
	})
}

func TestTeamsRunOutAndComeBack(t *testing.T) {
	eachLayout(t, 3, func(ctx context.Context, pe *PE) {
		for range 2 {
			var teams []*Team
			for range maxTeams - 2 {
				teams = append(teams, must(pe.World().SplitStrided(ctx, 0, 1, 2)))
			}
			_, err := pe.World().SplitStrided(ctx, 1, 1, 2)
			expectSaid(err, ErrOutOfRange, "close some teams")
			for _, team := range teams {
				check(team.Close(ctx))
			}
		}
	})
}

func TestMembersThatDisagreeAllHearOfIt(t *testing.T) {
	const pes = 5
	eachLayout(t, pes, func(ctx context.Context, pe *PE) {
		world := pe.World()
		for _, n := range []int{pes, 20_000} {
			want := slices.Repeat([]int32{int32(pe.Rank())}, n)
			out, in := slices.Clone(want), make([]int32, n)
			dst, src, even := Slice(out), Slice(in), slices.Repeat([]int{n / pes}, pes)
			skewed := slices.Concat([]int{n/pes - 1, n/pes + 1}, even[2:])
			sum, reals := AllReduce(dst, src, Sum), Slice(make([]float32, n))
			for _, c := range []struct {
				most, odd Collective
				words     []string
			}{
				{sum, AllReduce(dst, src, Max), []string{"with sum", "with max"}},
				{sum, AllReduce(reals, reals, Sum), []string{"of int32", "of float32"}},
				{sum, AllReduce(Slice(out[:1]), Slice(in[:1]), Sum), []string{"on 1 elements"}},
				{sum, Sync(), []string{"called Sync", "called all-reduce"}},
				{Sync(), Barrier(), []string{"called Sync", "called Barrier"}},
				{Broadcast(dst, 0), Broadcast(dst, 1), []string{"root 0", "root 1"}},
				{sum, AllReduce(Slice(out[1:]), src, Sum), []string{"with bad arguments"}},
				{sum, Collective{}, []string{"zero Collective"}},
				{AllToAllV(dst, src, even, even), AllToAllV(dst, src, even, skewed), []string{"counts"}},
				{AllGatherV(dst, Slice(in[:n/pes]), even), AllGatherV(dst, Slice(in[:n/pes]), skewed), []string{"counts"}},
			} {
				if pe.Rank() == pes-1 {
					c.most = c.odd
				}
				expectSaid(world.Start(ctx, c.most).Wait(ctx), ErrMismatch, c.words...)
			}
			var err error
			if pe.Rank() == 1 {
				_, err = Alloc[int](ctx, pe, 1, Host)
			} else {
				err = world.Do(ctx, sum)
			}
			expectSaid(err, ErrMismatch, "allocates", "all-reduce")
			expectEqual("the destination", out, want)
		}
		expectMembers(ctx, world, 0, 1, 2, 3, 4)
	})
}

func TestBadCollectivesAreRefused(t *testing.T) {
	run(t, 2, small(), func(pe *PE) {
		ctx, s := t.Context(), make([]float32, 8)
		a, freed := must(Alloc[float32](ctx, pe, 8, Host)), must(Alloc[float32](ctx, pe, 8, Host))
		check(freed.Free(ctx))
		all, flags := a.Span(0, 8), Slice([]bool{true})
		refused := func(c Collective, sentinel error, words string) { expectSaid(pe.World().Do(ctx, c), sentinel, words) }
		refused(Broadcast(all, 2), ErrOutOfRange, "the root is 2")
		refused(Broadcast(a.Span(1, 8), 0), ErrOutOfRange, "offset 1, length 8")
		refused(Broadcast(a.Span(0, -1), 0), ErrOutOfRange, "length -1")
		refused(Broadcast(freed.Span(0, 1), 0), ErrClosed, "freed")
		refused(Broadcast(OnGPU[int](nil, 0, 1), 0), ErrOutOfRange, "nil")
		refused(Broadcast(Slice([]string{""}), 0), ErrNotSupported, "string")
		refused(AllReduce(all, all, Xor), ErrNotSupported, "xor needs integers")
		refused(AllReduce(all, all, Op(9)), ErrOutOfRange, "Op(9)")
		refused(AllReduce(flags, flags, Or), ErrNotSupported, "not bool")
		refused(AllReduce(Slice(s[1:]), Slice(s[:7]), Sum), ErrOutOfRange, "overlap")
		refused(AllGather(all, Slice(s)), ErrOutOfRange, "2 times as long")
		refused(ReduceScatter(all, Slice(s), Sum), ErrOutOfRange, "2 times as long")
		refused(AllToAll(a.Span(0, 7), Slice(s[:7])), ErrOutOfRange, "2 blocks")
		refused(AllGatherV(all, Slice(s), []int{8}), ErrOutOfRange, "1 counts")
		refused(AllToAllV(all, Slice(s), []int{-1, 9}, []int{4, 4}), ErrOutOfRange, "-1 for member 0")
		refused(AllToAllV(all, Slice(s), []int{4, 4}, []int{4, 5}), ErrOutOfRange, "do not add up")
		refused(AllToAllV(all, all, []int{4, 4}, []int{3, 5}), ErrOutOfRange, "overlap")
		expectMembers(ctx, pe.World(), 0, 1)
	})
}

func TestTeamsWorkSideBySideAndInOrder(t *testing.T) {
	eachLayout(t, 4, func(ctx context.Context, pe *PE) {
		row, column, err := pe.World().Split2D(ctx, 2)
		check(err)
		var group errgroup.Group
		for _, parent := range []*Team{pe.World(), row, column} {
			group.Go(func() error {
				return guarded(func(*PE) {
					team := must(parent.SplitStrided(ctx, 0, 1, parent.Size()))
					data, want := slices.Repeat([]int{1}, 5000), 1
					var last *Request
					for range 5 { // each reads what the one before has written
						last, want = team.Start(ctx, AllReduce(Slice(data), Slice(data), Sum)), want*team.Size()
					}
					check(team.Close(ctx))
					<-last.Done()
					check(last.Wait(ctx))
					expectEqual("the sums", data, slices.Repeat([]int{want}, 5000))
				})(pe)
			})
		}
		check(group.Wait())
	})
}

func TestTeamBarrierCompletesPuts(t *testing.T) {
	cfg, _ := overReorder(small(), hostile)
	run(t, 3, cfg, func(pe *PE) {
		const n = 100_000
		a := must(Alloc[byte](t.Context(), pe, n, Host))
		if team := must(pe.World().SplitStrided(t.Context(), 1, 1, 2)); team != nil {
			check(a.PutNBI(3-pe.Rank(), 0, noise(1, n)))
			check(team.Barrier(t.Context()))
			expectEqual("the array", a.Local(), noise(1, n))
		}
	})
}

func TestInterruptedCollectiveBreaksOnlyItsTeam(t *testing.T) {
	eachLayout(t, 2, func(ctx context.Context, pe *PE) {
		team := must(pe.World().SplitStrided(ctx, 0, 1, 2))
		if pe.Rank() == 0 {
			doomed, cancel := context.WithCancel(ctx)
			request := team.Start(doomed, Sync())
			brief, stop := context.WithTimeout(ctx, time.Millisecond)
			defer stop()
			expectError(request.Wait(brief), ErrTimeout, -1)
			for !strings.Contains(pe.StallReport(ctx), "sync, waiting for PE 1") {
				time.Sleep(time.Millisecond)
			}
			cancel()
			expectError(request.Wait(ctx), context.Canceled, -1)
			expectSaid(team.Sync(ctx), context.Canceled, "an earlier collective call was interrupted")
			expect(team.Close(ctx) != nil, "a broken team closed without an error")
			check(team.Close(ctx))
		}
		expectMembers(ctx, pe.World(), 0, 1)
		for range maxTeams {
			fresh := must(pe.World().SplitStrided(ctx, 0, 1, 2))
			expect(fresh.slot != team.slot, "the broken team's slot is in use again")
			check(fresh.Close(ctx))
		}
	})
}

func TestInterruptedCollectiveLeavesASliceAlone(t *testing.T) {
	const n = 100_000
	cfg, _ := overReorder(small(), reorder.Options{MaxDelay: 5 * time.Millisecond})
	run(t, 2, cfg, func(pe *PE) {
		ctx := t.Context()
		src, dst := must(Alloc[byte](ctx, pe, n, Host)), make([]byte, 2*n)
		check(src.CopyIn(0, noise(1, n)))
		team := must(pe.World().SplitStrided(ctx, 0, 1, 2))
		doomed, cancel := context.WithCancel(ctx)
		defer cancel()
		request := team.Start(doomed, AllGather(Slice(dst), src.Span(0, n)))
		for pe.Stats().Peers[1-pe.Rank()].Gets == 0 && pe.Rank() == 0 {
			time.Sleep(50 * time.Microsecond)
		}
		if pe.Rank() == 1 {
			check(pe.Barrier(ctx))
		}
		cancel()
		err := request.Wait(ctx)
		expect(err == nil || errors.Is(err, context.Canceled), "error %v", err)
		if clear(dst); pe.Rank() == 0 {
			check(pe.Barrier(ctx))
		}
		check(pe.Barrier(ctx))
		expectEqual("the slice", dst, make([]byte, 2*n))
	})
}

func TestSurvivorsFormATeam(t *testing.T) {
	eachLayout(t, 5, func(ctx context.Context, pe *PE) {
		all, rest := must(pe.World().SplitStrided(ctx, 0, 1, 5)), must(pe.World().SplitStrided(ctx, 1, 1, 4))
		data := slices.Repeat([]int{1}, 20_000)
		sum := AllReduce(Slice(data), Slice(data), Sum)
		if check(all.Do(ctx, sum)); pe.Rank() == 0 {
			check(pe.Close())
			return
		}
		expectError(all.Do(ctx, sum), ErrPeerLost, 0)
		expectError(all.Close(ctx), ErrPeerLost, 0)
		expectMembers(ctx, rest, 1, 2, 3, 4)
		team := survive(pe, func() (*Team, error) { return pe.Survivors(ctx) })
		expectMembers(ctx, team, 1, 2, 3, 4)
		expectError(pe.World().Sync(ctx), ErrPeerLost, 0)
		if check(team.Do(ctx, sum)); pe.Rank() != 2 { // which returns from its body
			expectError(team.Barrier(ctx), ErrPeerLost, -1)
		}
		expectEqual("the sums", data, slices.Repeat([]int{20}, len(data)))
	})
}
