package shmem_test

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// These tests have the CPU's collectives take each of their ways, which the team and the length choose.

// overNetwork has no PE map another, on a fabric that reorders.
func overNetwork(t *testing.T, cfg Config) Config {
	cfg, _ = OverReorder(cfg, reorder.Options{Seed: testenv.Seed(t), MaxDelay: 20_000, RefuseRate: 0.1})
	return cfg
}

// inHostMemory keeps a trial on the CPU. Odd rounds use slices, which peers cannot read in place.
var inHostMemory = variation{change: func(c *trial, _ *rand.Rand, round int) {
	c.dst = slices.Repeat([]where{[]where{inHostHeap, inSlice}[round%2]}, len(c.dst))
	c.src = c.dst
}}

func TestCollectivesInMessagesMatchASerialReference(t *testing.T) {
	for name, c := range map[string]struct{ pes, rounds, most int }{
		"hypercube": {8, 3, 6_000}, "halving": {4, 4, 60_000}, "straight": {3, 4, 60_000},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, _ := WithStandIn(t, Small())
			runVariedTrials(t, overNetwork(t, cfg), c.pes, c.rounds, c.most, (*shmem.PE).World, inHostMemory)
		})
	}
}

func TestMappedMembersReadEachOthersSlices(t *testing.T) {
	for _, pes := range []int{2, 3} {
		RunJob(t, pes, Small(), func(pe *shmem.PE) {
			const block = 100_001
			ctx, me := t.Context(), pe.Rank()
			for round := range 3 { // the first finds the permission
				sourceOf := func(member int) []byte { return Noise(uint64(round*pes+member), pes*block) }
				var exchanged, gathered []byte
				for member := range pes {
					exchanged = append(exchanged, sourceOf(member)[me*block:][:block]...)
					gathered = append(gathered, sourceOf(member)[:block]...)
				}
				dst, src := make([]byte, pes*block), sourceOf(me)
				Check(pe.World().Do(ctx, shmem.AllGather(shmem.Slice(dst), shmem.Slice(src[:block]))))
				ExpectEqual("the all-gather", dst, gathered)
				if round == 2 && me == 0 { // then nobody can read its source, and all turn to the windows
					dst = src
				}
				Check(pe.World().Do(ctx, shmem.AllToAll(shmem.Slice(dst), shmem.Slice(src))))
				ExpectEqual("the all-to-all", dst, exchanged)
			}
		})
	}
}

// eachWayOfReaching runs body in jobs that are mapped, that form a hypercube, and that do neither.
func eachWayOfReaching(t *testing.T, body func(pe *shmem.PE)) {
	RunJob(t, 4, Small(), body)
	RunJob(t, 4, overNetwork(t, Small()), body)
	RunJob(t, 3, overNetwork(t, Small()), body)
}

// 2048 plus 1 is 2048 in a Float16, so a partial result that was rounded would show.
func TestHalvesAreRoundedOnceAtEveryLength(t *testing.T) {
	eachWayOfReaching(t, func(pe *shmem.PE) {
		n, term := pe.Size(), shmem.NewFloat16([]float32{2048, 1, 1, 2}[pe.Rank()])
		sum := shmem.NewFloat16(float32(2050 + 2*(n-3)))
		for _, block := range []int{1, 400, 1500, 20_000} {
			src, dst := slices.Repeat([]shmem.Float16{term}, n*block), make([]shmem.Float16, block)
			Check(pe.World().Do(t.Context(), shmem.ReduceScatter(shmem.Slice(dst), shmem.Slice(src), shmem.Sum)))
			ExpectEqual("the member's sums", dst, slices.Repeat([]shmem.Float16{sum}, block))
			Check(pe.World().Do(t.Context(), shmem.AllReduce(shmem.Slice(src), shmem.Slice(src), shmem.Sum)))
			ExpectEqual("all sums", src, slices.Repeat([]shmem.Float16{sum}, n*block))
		}
	})
}

func TestMembersThatTakeDifferentWaysFindTheMismatch(t *testing.T) {
	eachWayOfReaching(t, func(pe *shmem.PE) {
		ctx, world, n := t.Context(), pe.World(), pe.Size()
		blocks := []int{1, 300, 3_000, 40_000, 200_000}
		dst, src := make([]int32, n*slices.Max(blocks)), slices.Repeat([]int32{1}, n*slices.Max(blocks))
		calls := []shmem.Collective{shmem.Sync()}
		for _, block := range blocks {
			to, from := shmem.Slice(dst[:n*block]), shmem.Slice(src[:n*block])
			calls = append(calls, shmem.AllReduce(to, from, shmem.Sum), shmem.AllToAll(to, from))
		}
		r := rand.New(rand.NewPCG(testenv.Seed(t), 0))
		for usual := range calls {
			call, odd := calls[usual], calls[(usual+1+r.IntN(len(calls)-1))%len(calls)]
			if r.IntN(n) == pe.Rank() {
				call = odd
			}
			ExpectError(world.Do(ctx, call), shmem.ErrMismatch, -1)
			Expect(slices.Max(dst) == 0, "call %d has changed its destination", usual)

			// Nothing that the refused call has sent or staged may show in the next.
			got, want := make([]int32, n*500), make([]int32, n*500)
			for i := range want {
				want[i] = int32(usual + i/500)
			}
			Check(world.Do(ctx, shmem.AllGather(shmem.Slice(got), shmem.Slice(want[500*pe.Rank():][:500]))))
			ExpectEqual("the next all-gather", got, want)
		}
	})
}

func TestBroadcastLeavesTheRootsSourceForAnotherDestination(t *testing.T) {
	eachWayOfReaching(t, func(pe *shmem.PE) {
		const most, root = 300_000, 1
		ctx := t.Context()
		dst, src := Must(shmem.Alloc[byte](ctx, pe, most, shmem.Host)), Must(shmem.Alloc[byte](ctx, pe, most, shmem.Host))
		for _, n := range []int{8, 5_000, most} {
			Check(src.CopyIn(0, Noise(uint64(n+pe.Rank()), n)))
			Check(coreTeam(pe.World()).Do(ctx, broadcastInto(dst.Span(0, n), src.Span(0, n), root)))
			ExpectEqual("the destination", dst.Local()[:n], Noise(uint64(n+root), n))
		}
	})
}

// broadcastInto is the broadcast of C, in which the root has a source and a destination.
func broadcastInto(dst, src shmem.Span[byte], root int) *team.Collective {
	return &team.Collective{
		Form: team.Data, Kind: collective.Broadcast, Element: team.ElementFor[byte](), Dst: memref.Ref(dst), Src: memref.Ref(src), Root: root,
	}
}

func messagesSent(pe *shmem.PE) (messages int) {
	for _, peer := range pe.Stats().Peers {
		messages += int(peer.MessagesSent)
	}
	return messages
}

func TestMediumCollectivesTakeOneMessageForEachStep(t *testing.T) {
	const pes, block, repeats = 8, 256, 8
	cfg, _ := OverReorder(Small(), reorder.Options{})
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		dst, src := make([]float32, pes*block), make([]float32, pes*block)
		to, from := shmem.Slice(dst), shmem.Slice(src)
		for i, call := range []shmem.Collective{
			shmem.AllReduce(to, from, shmem.Sum), shmem.AllGather(to, shmem.Slice(src[:block])), shmem.AllToAll(to, from),
			shmem.ReduceScatter(shmem.Slice(dst[:block]), from, shmem.Sum), shmem.Broadcast(to, 3),
		} {
			before := messagesSent(pe)
			for range repeats {
				Check(pe.World().Do(t.Context(), call))
			}
			each := (messagesSent(pe) - before) / repeats // which drops the odd acknowledgement
			Expect(each == bits.Len(pes-1), "call %d has taken %d messages", i, each)
		}
	})
}
