package shmem_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// Over TCP, long collectives go in messages too, a chunk of each block at a time.

func TestCollectivesOverTCPMatchASerialReference(t *testing.T) {
	for _, pes := range []int{2, 3, 4} {
		t.Run(strconv.Itoa(pes), func(t *testing.T) {
			cfg, _ := WithStandIn(t, Small())
			runVariedTrials(t, OverFabric(t, cfg, "fabric:tcp"), pes, 4, 600_000, (*shmem.PE).World, inHostMemory)
		})
	}
}

func TestCollectivesOverTCPWorkInPlaceOnManyChunks(t *testing.T) {
	const pes, block = 3, 150_001 // two whole chunks and a part
	var given [pes][]int32
	sum, r := make([]int32, pes*block), rand.New(rand.NewPCG(1, 2))
	for rank := range given {
		for i := range sum {
			given[rank] = append(given[rank], r.Int32())
			sum[i] += given[rank][i]
		}
	}
	RunJob(t, pes, OverFabric(t, Small(), "fabric:tcp"), func(pe *shmem.PE) {
		data, at := make([]int32, len(sum)), pe.Rank()*block
		all, own := shmem.Slice(data), shmem.Slice(data[at:][:block])
		do := func(call shmem.Collective) []int32 {
			copy(data, given[pe.Rank()])
			Check(pe.World().Do(t.Context(), call))
			return data
		}
		var gathered, swapped []int32
		for rank := range given {
			gathered, swapped = append(gathered, given[rank][rank*block:][:block]...), append(swapped, given[rank][at:][:block]...)
		}
		Expect(slices.Equal(do(shmem.AllReduce(all, all, shmem.Sum)), sum), "the all-reduce is wrong")
		Expect(slices.Equal(do(shmem.ReduceScatter(own, all, shmem.Sum))[at:][:block], sum[at:][:block]), "the reduce-scatter is wrong")
		Expect(slices.Equal(do(shmem.AllGather(all, own)), gathered), "the all-gather is wrong")
		Expect(slices.Equal(do(shmem.AllToAll(all, all)), swapped), "the all-to-all is wrong")
	})
}

func TestCollectivesOverTCPSendEachBlockWithItsSyncMessage(t *testing.T) {
	const pes, block, repeats = 4, 16 << 10, 8
	RunJob(t, pes, OverFabric(t, Small(), "fabric:tcp"), func(pe *shmem.PE) {
		call := shmem.AllToAll(shmem.Slice(make([]byte, pes*block)), shmem.Slice(make([]byte, pes*block)))
		Check(pe.World().Do(t.Context(), call)) // the first connects the members
		before := messagesSent(pe)
		for range repeats {
			Check(pe.World().Do(t.Context(), call))
		}
		each := (messagesSent(pe) - before) / repeats // which drops the odd acknowledgement
		Expect(each == pes-1, "an all-to-all has taken %d messages", each)
	})
}

// A member that finishes a long call first sends the data of its next to mailboxes whose buffers are then given back.
func TestCollectivesOverTCPKeepTheDataOfAMemberThatIsOneCallAhead(t *testing.T) {
	const pes, block, short = 3, 150_001, 10_000
	RunJob(t, pes, OverFabric(t, Small(), "fabric:tcp"), func(pe *shmem.PE) {
		src, dst := make([]int32, pes*block), make([]int32, block)
		for round := range int32(20) {
			for _, n := range []int{block, short} {
				term := round + int32(n)
				for i := range src[:pes*n] {
					src[i] = term
				}
				Check(pe.World().Do(t.Context(), shmem.ReduceScatter(shmem.Slice(dst[:n]), shmem.Slice(src[:pes*n]), shmem.Sum)))
				Expect(slices.Min(dst[:n]) == pes*term && slices.Max(dst[:n]) == pes*term, "round %d of %d elements is wrong", round, n)
			}
		}
	})
}

func TestTeamsShareTheBuffersOfLongCollectivesOverTCP(t *testing.T) {
	const pes, teams, block = 3, 16, 512 << 10
	RunJob(t, pes, OverFabric(t, Small(), "fabric:tcp"), func(pe *shmem.PE) {
		ctx, world := t.Context(), pe.World()
		call := shmem.ReduceScatter(shmem.Slice(make([]byte, block)), shmem.Slice(make([]byte, pes*block)), shmem.Sum)
		liveBytes := func() int { // of all the PEs
			Check(world.Sync(ctx))
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			Check(world.Sync(ctx))
			return int(stats.HeapAlloc)
		}
		Check(world.Do(ctx, call))
		before := liveBytes()
		for range teams {
			Check(Must(world.SplitStrided(ctx, 0, 1, pes)).Do(ctx, call))
		}
		each := (liveBytes() - before) / teams / pes
		Expect(each < block/2, "each team keeps %d bytes after its call", each)
		runtime.KeepAlive(call)
	})
}
