package shmem_test

// This file checks that a team's calls have one order, whether the host, a stream or a kernel makes them.

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/testkit/builtin"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// Lengths of a sum of uint64s: one that is eager, and one that takes several stripes.
const eagerSum, stripedSum = 100, 12_000

// summand is an array whose elements are 1 more than the PE's rank.
type summand struct{ *shmem.Array[uint64] }

func newSummand(t *testing.T, pe *shmem.PE, memory shmem.Memory) summand {
	a := summand{Must(shmem.Alloc[uint64](t.Context(), pe, stripedSum, memory))}
	a.reset()
	return a
}

func (a summand) own() uint64 { return uint64(Owner(a.Array).Rank() + 1) }
func (a summand) reset()      { Check(a.CopyIn(0, slices.Repeat([]uint64{a.own()}, a.Len()))) }

// sum is the call that adds up the first n elements in place.
func (a summand) sum(n int) shmem.Collective {
	return shmem.AllReduce(a.Span(0, n), a.Span(0, n), shmem.Sum)
}

// expectSum checks that the first n elements have been summed over all PEs, and that the rest are unchanged.
func (a summand) expectSum(n int) {
	pes, want := uint64(Owner(a.Array).Size()), slices.Repeat([]uint64{a.own()}, a.Len())
	for i := range n {
		want[i] = pes * (pes + 1) / 2
	}
	ExpectEqual("the summed array", Contents(a.Array), want)
}

func TestHostStreamAndKernelMeetInABarrier(t *testing.T) {
	module, err := hostkernel.Compile(`#include <warprail/collectives.cuh>
extern "C" __global__ void meet(warprail::Context ctx, warprail::Team team) { shmem_barrier(ctx, team); }`)
	testenv.Need(t, "g++", err)
	for _, hosts := range []string{"aaa", "aab", "abc"} {
		t.Run(hosts, func(t *testing.T) {
			var arrived atomic.Int64
			RunJob(t, 3, placed(t, WithStandIns(t, Small(), standin.Several(3)), hosts), func(pe *shmem.PE) {
				ctx, world, s := t.Context(), pe.World(), NewStream(pe)
				defer s.Close()
				context, team := Must(pe.Context().KernelArg(nil)), Must(world.KernelArg(nil))
				for round := range 27 { // every choice of an interface for each PE
					arrived.Add(1)
					switch round / []int{1, 3, 9}[pe.Rank()] % 3 {
					case 0:
						Check(world.Barrier(ctx))
					case 1:
						s.Post(shmem.OnTeam(world, shmem.Barrier()))
					case 2:
						s.Fake.Launch(func() { Check(module.Run("meet", 1, context, team)) })
					}
					s.Finish(ctx)
					Expect(arrived.Load() >= int64(3*(round+1)), "barrier %d has ended before all had come", round)
				}
			})
		})
	}
}

// The host makes a stream's call that has an operand in host memory, while kernels are queued behind it.
func TestStreamMixesTheHostsCallsWithKernels(t *testing.T) {
	onEachGPU(t, []string{"aa", "ab"}, func(t *testing.T, cfg Config, pes int) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx, world, s := t.Context(), pe.World(), NewStream(pe)
			defer s.Close()
			host, device, last := newSummand(t, pe, shmem.Host), newSummand(t, pe, shmem.Device), newSummand(t, pe, shmem.Device)
			first := []summand{host, device}[pe.Rank()] // so PE 0 is summoned
			s.Post(shmem.OnTeam(world, first.sum(eagerSum)), shmem.OnTeam(world, last.sum(eagerSum)))
			s.Finish(ctx)
			first.expectSum(eagerSum)
			last.expectSum(eagerSum)

			host.reset()
			device.reset()
			s.Post(shmem.OnTeam(world, shmem.AllReduce(device.Span(0, stripedSum), host.Span(0, stripedSum), shmem.Sum)), shmem.OnTeam(world, shmem.Barrier()))
			s.Finish(ctx)
			device.expectSum(stripedSum)
		})
	})
}

func TestTeamClosesAfterItsQueuedCalls(t *testing.T) {
	onEachGPU(t, []string{"aa", "ab"}, func(t *testing.T, cfg Config, pes int) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			a := newSummand(t, pe, shmem.Device)
			for range 3 { // each team has the slot of the last
				team := Must(pe.World().SplitStrided(ctx, 0, 1, pes))
				a.reset()
				s.Post(append(slices.Repeat([]shmem.Descriptor{shmem.OnTeam(team, shmem.Sync())}, 20), shmem.OnTeam(team, a.sum(stripedSum)))...)
				Check(team.Close(ctx))
				a.expectSum(stripedSum)
			}
			s.Finish(ctx)
		})
	})
}

func TestPacketsAreSweptBeforeTheirFlagsRepeat(t *testing.T) {
	onEachGPU(t, []string{"aaa"}, func(t *testing.T, cfg Config, pes int) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			ctx, world, heaps, s := t.Context(), pe.World(), Core(pe).Heaps(), NewStream(pe)
			defer s.Close()
			a := newSummand(t, pe, shmem.Device)
			sum := func() {
				a.reset()
				Check(world.Do(ctx, a.sum(eagerSum)))
				a.expectSum(eagerSum)
			}
			var state builtin.TeamState
			device, _ := pe.GPU() // nil on the stand-in
			area := heaps.Device.Base + binary.NativeEndian.Uint64(Must(world.KernelArg(device)))
			skipTo := func(round uint64) {
				Check(world.Sync(ctx))
				Check(heaps.Memory.CopyOut(ctx, state.Bytes(), area))
				state.SetRound(round)
				Check(heaps.Memory.CopyIn(ctx, area, state.Bytes()))
				Check(world.Sync(ctx))
			}
			hasPackets := func() bool {
				offset, n := state.Packets(pes)
				packets := make([]byte, n)
				Check(heaps.Memory.CopyOut(ctx, packets, area+offset))
				return slices.Max(packets) != 0
			}
			sum()
			sum()
			skipTo(1<<30 - 4)
			Expect(hasPackets(), "two sums have left no packets")
			s.Post(slices.Repeat([]shmem.Descriptor{shmem.OnTeam(world, shmem.Sync())}, 4)...)
			s.Finish(ctx)
			Expect(!hasPackets(), "packets have outlasted round 2^30")

			skipTo(1<<31 - 8) // a sweep spares the packets of the calls around it
			for range 12 {
				sum()
			}
		})
	})
}
