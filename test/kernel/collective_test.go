package kernel_test

import (
	_ "embed"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

var (
	//go:embed testdata/collectives.cu
	kernelCollectivesSource string

	// The suffix of the calls, and the threads that make them, for each scope.
	kernelSuffixes = [3]string{"", "_warp", "_block"}
	kernelThreads  = [3]int{1, 32, 200}

	kernelCollectivesOnHost = sync.OnceValues(func() (*hostkernel.Module, error) { return hostkernel.Compile(kernelCollectivesSource) })
	kernelCollectivesOnGPU  = sync.OnceValues(func() (modules [3]*gpu.Module, err error) {
		d, err := gpu.Open(0)
		if err != nil {
			return modules, err
		}
		var compiling errgroup.Group
		for scope, start := range [3]string{"", "#define SCOPE(NAME) NAME##_warp", "#define SCOPE(NAME) NAME##_block"} {
			compiling.Go(func() (err error) {
				modules[scope], err = d.Compile(start + "\n#line 1\n" + kernelCollectivesSource)
				return err
			})
		}
		err = compiling.Wait()
		return modules, err
	})
)

// kernelTeamEach runs a test of collectives.cu on the stand-in and on the GPU: over the hostile network,
// with every PE mapped, and with pairs mapped.
func kernelTeamEach(t *testing.T, test func(t *testing.T, m *kernelMachine, cfg func() Config)) {
	all := func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { test(t, m, m.Hostile) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.Mapped) })
		t.Run("pairs", func(t *testing.T) { test(t, m, func() Config { return Mixed(m.Hostile()) }) })
	}
	t.Run("standin", func(t *testing.T) { all(t, kernelOnStandInWith(t, kernelCollectivesOnHost)) })
	t.Run("gpu", func(t *testing.T) { all(t, kernelTeamGPU(t)) })
}

// kernelTeamGPU finds a kernel by its name, a space and the suffix of a scope.
func kernelTeamGPU(t *testing.T) *kernelMachine {
	m := kernelOnBareGPU(t)
	modules, err := kernelCollectivesOnGPU()
	testenv.Need(t, "nvrtc", err)
	m.Find = func(name string, _ any) (*gpu.Kernel, error) {
		name, suffix, _ := strings.Cut(name, " ")
		return modules[slices.Index(kernelSuffixes[:], suffix)].Kernel(name)
	}
	return m
}

// inScope runs a kernel of collectives.cu. The stand-in has only thread scope.
func (m *kernelMachine) inScope(scope int, name string, args ...any) {
	scope %= 3
	if m.Device != nil {
		name += " " + kernelSuffixes[scope]
	}
	m.Start(name, gpu.Shape{Grid: 1, Block: kernelThreads[scope]}, args...)()
}

// place copies steps to pinned memory, with their offsets made pointers into an array.
func (m *kernelMachine) place(planned []kernelCollective, a *shmem.Array[byte]) (steps []kernelCollective, at uint64) {
	base := kerneltest.Address(a, 0)
	steps, at = kerneltest.Pinned[kernelCollective](m.Machine, len(planned))
	for i, s := range planned {
		s.dest, s.source, s.destCounts, s.sourceCounts = base+s.dest, base+s.source, base+s.destCounts, base+s.sourceCounts
		steps[i] = s
	}
	return steps, at
}

// perform runs one member's part of a plan in an array, and returns the steps' statuses. Above each is
// what shmem_status gave afterwards.
func (m *kernelMachine) perform(scope int, team gpu.Arg, rank int, p *kernelPlan, a *shmem.Array[byte]) (statuses []uint64) {
	Check(a.CopyIn(0, p.before[rank]))
	steps, at := m.place(p.steps[rank], a)
	m.inScope(scope, "play", Owner(a).Context(), team, at, int32(len(steps)))
	for _, step := range steps {
		statuses = append(statuses, step.status)
	}
	return statuses
}

// follow performs a plan, and checks every byte of the array.
func (m *kernelMachine) follow(scope int, team *shmem.Team, p *kernelPlan, a *shmem.Array[byte]) {
	rank := team.Rank()
	ExpectEqual("the statuses", m.perform(scope, team, rank, p, a), make([]uint64, len(p.steps[rank])))
	p.verify(rank, Contents(a))
}

func TestConcurrentKernelCollectivesMatchASerialReference(t *testing.T) {
	plans := []*kernelPlan{newKernelPlan(1).all(61, 513), newKernelPlan(2).all(1, 2500), newKernelPlan(3).all(0, 512), newKernelPlan(5).all(61, 513)}
	kernelTeamEach(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		for _, plan := range plans {
			n := len(plan.steps)
			m.Run(t, n, cfg(), func(pe *shmem.PE) {
				arrays := AllocPair[byte](t, pe, len(plan.before[0]))
				// Members may differ in scope, and a team's state passes from launch to launch.
				for launch := range m.Pick(1, 3) {
					m.follow(launch+pe.Rank(), pe.World(), plan, arrays[(launch+n)%2])
				}
				Check(pe.Barrier(t.Context()))
			})
		}
	})
}

func TestConcurrentKernelCollectivesOnTeamsSideBySide(t *testing.T) {
	// The long ones take two passes through a team's scratch buffers.
	plans := map[int]*kernelPlan{
		2: newKernelPlan(2).all(24).add(kernelAllToAll, 0, 132_000, true).add(kernelReduceRoot, 0, 132_000, false),
		3: newKernelPlan(3).all(24).add(kernelReduce, 5, 132_000, true).add(kernelReduceScatter, 0, 44_000, true),
	}
	kernelTeamEach(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		m.Run(t, 5, cfg(), func(pe *shmem.PE) {
			ctx := t.Context()
			array := Must(shmem.Alloc[byte](ctx, pe, max(len(plans[2].before[0]), len(plans[3].before[0])), shmem.Device))
			for round := range 2 { // the second teams take the slots of the first
				evens, odds := Must(pe.World().SplitStrided(ctx, 0, 2, 3)), Must(pe.World().SplitStrided(ctx, 1, 2, 2))
				team := [2]*shmem.Team{evens, odds}[pe.Rank()%2]
				m.follow(2-round, team, plans[team.Size()], array)

				got, at := kerneltest.Pinned[int32](m.Machine, 3+2*(pe.Size()+2))
				m.inScope(0, "describe", pe.Context(), team, at)
				want := []int32{int32(team.Rank()), int32(team.Size()), -1}
				for i := -1; i <= pe.Size(); i++ {
					want = append(want, int32(team.Translate(i, pe.World())), int32(pe.World().Translate(i, team)))
				}
				ExpectEqual("the ranks", got, want)
				Check(team.Close(ctx))
				_, err := team.KernelArg(GPUOf(pe))
				ExpectError(err, shmem.ErrClosed, -1)
			}
			Check(pe.Barrier(ctx))
		})
	})
}

func TestConcurrentKernelBarrierCompletesPuts(t *testing.T) {
	kernelTeamEach(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		m.Run(t, 3, cfg(), func(pe *shmem.PE) {
			words := AllocPair[uint64](t, pe, 2)
			late, at := kerneltest.Pinned[uint64](m.Machine, 1)
			for scope := range 3 {
				m.inScope(scope, "pass_on", pe.Context(), words[scope%2], int32(m.Pick(10, 50)), at)
				Expect(late[0] == 0, "%d puts came after their barrier", late[0])
				Check(pe.Barrier(t.Context()))
			}
		})
	})
}

func TestConcurrentKernelLanesOfOneWarpAreMembers(t *testing.T) {
	kernelTeamEach(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		const n, rounds = 4, 5
		contexts, met, done := make([]ring.Context, n), NewBarrier(n), NewBarrier(n)
		m.Run(t, n, cfg(), func(pe *shmem.PE) {
			defer done()
			Must(shmem.Alloc[float32](t.Context(), pe, 1, shmem.Device)) // the kernel uses the start of the heap
			contexts[pe.Rank()] = Core(pe).Engine().Context()
			met()
			if pe.Rank() == 0 {
				all, at := kerneltest.Pinned[ring.Context](m.Machine, n)
				right, rightAt := kerneltest.Pinned[uint64](m.Machine, n)
				copy(all, contexts)
				m.Start("side_by_side", gpu.Shape{Grid: m.Pick(n, 1), Block: n}, at, int32(rounds), rightAt)()
				ExpectEqual("the rounds that went right", right, slices.Repeat([]uint64{rounds}, n))
			}
		})
	})
}

func TestConcurrentKernelCollectivesReplayInAGraph(t *testing.T) {
	m, plan := kernelTeamGPU(t), newKernelPlan(3).add(kernelReduce, 0, 8, false).add(kernelAllToAll, 0, 5000, true)
	m.Run(t, 3, Mixed(m.Hostile()), func(pe *shmem.PE) {
		ctx, rank, stream := t.Context(), pe.Rank(), <-m.Streams
		array := Must(shmem.Alloc[byte](ctx, pe, len(plan.before[rank]), shmem.Device))
		steps, at := m.place(plan.steps[rank], array)
		graph := Must(stream.Capture(func() error {
			return Must(m.Find("play _block", nil)).Launch(stream, gpu.Shape{Grid: 1, Block: 64}, pe.Context(), pe.World(), at, int32(len(steps)))
		}))
		for range 3 { // three sync rounds each, so the scratch buffers change places
			Check(array.CopyIn(0, plan.before[rank]))
			Check(graph.Launch(stream))
			Check(stream.Synchronize(ctx))
			plan.verify(rank, Contents(array))
		}
		Check(pe.Barrier(ctx))
		Check(graph.Close())
	})
}

func TestConcurrentKernelMembersThatDisagreeAllFail(t *testing.T) {
	cases := []struct {
		call  uint64
		spoil func(s *kernelCollective)
		says  string // on the member that is spoiled
	}{
		{kernelBarrier, func(s *kernelCollective) { s.call = kernelSync }, "sync: "},
		{kernelBroadcast, func(s *kernelCollective) { s.call = kernelFCollect }, "calls broadcast of "},
		{kernelBroadcast, func(s *kernelCollective) { s.root ^= 1 }, "with root "},
		{kernelBroadcast, func(s *kernelCollective) { s.root = 4096 + s.root }, "the root is not a rank"},
		{kernelFCollect, func(s *kernelCollective) { s.count-- }, "calls fcollect of "},
		{kernelFCollect, func(s *kernelCollective) { s.count = 1 << 63 }, "the destination must be"},
		{kernelCollect, func(s *kernelCollective) { s.dest = 8<<20 - 1 }, "the destination must be"},
		{kernelAllToAll, func(s *kernelCollective) { s.source = s.dest + 1 }, "overlap"},
		{kernelAllToAllV, func(s *kernelCollective) { s.sourceCounts, s.source = s.destCounts, s.dest }, "another count"},
		{kernelReduce, func(s *kernelCollective) { s.arithmetic, s.count = 1, 2*s.count }, "of float16: "},
		{kernelReduce, func(s *kernelCollective) { s.count = 0 }, "sum_reduce of 0 bytes"},
		{kernelReduceScatter, func(s *kernelCollective) { s.source++ }, "the source must be"},
	}
	kernelTeamEach(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		const n = 4
		var plans []*kernelPlan
		for i := range 2 * len(cases) {
			plan := newKernelPlan(n).add(cases[i/2].call, 0, []int{40, 800}[i%2], false).add(kernelSync, 0, 0, false)
			cases[i/2].spoil(&plan.steps[i%n][0])
			plans = append(plans, plan)
		}
		sound := newKernelPlan(n).all(16)
		m.Run(t, n, cfg(), func(pe *shmem.PE) {
			rank, array := pe.Rank(), Must(shmem.Alloc[byte](t.Context(), pe, 1<<17, shmem.Device))
			for i, plan := range plans {
				// The sync is refused too, without being begun, since the error sticks.
				const both = uint64(ring.Mismatch) * 0x101
				ExpectEqual("the statuses", m.perform(i, pe.World(), rank, plan, array), []uint64{both, both})
				err := pe.Acknowledge()
				ExpectError(err, shmem.ErrMismatch, -1)
				if rank == i%n {
					ExpectText(err, cases[i/2].says)
				}
				ExpectEqual("the array", Contents(array)[:len(plan.before[rank])], plan.before[rank])
			}
			m.follow(rank, pe.World(), sound, array)
			Check(pe.Barrier(t.Context()))
		})
	})
}

// kernelRaw is an argument that is given as bytes.
type kernelRaw []byte

func (r kernelRaw) KernelArg(*gpu.Device) ([]byte, error) { return r, nil }

func TestConcurrentKernelTimeoutBreaksOnlyItsTeam(t *testing.T) {
	kernelTeamEach(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		plan, met := newKernelPlan(2).add(kernelReduce, 0, 8, false), NewBarrier(2)
		m.Run(t, 2, cfg(), func(pe *shmem.PE) {
			ctx := t.Context()
			array, team := Must(shmem.Alloc[byte](ctx, pe, len(plan.before[0]), shmem.Device)), Must(pe.World().SplitStrided(ctx, 0, 1, 2))
			stale := kernelRaw(Must(team.KernelArg(GPUOf(pe))))
			if pe.Rank() == 0 {
				hasty := Core(pe).Engine().Context()
				hasty.TimeoutNanos = uint64(20 * time.Millisecond)
				for _, says := range []string{"sync, waiting to hear from PE 1", "the team is broken"} {
					steps, at := kerneltest.Pinned[kernelCollective](m.Machine, 1)
					steps[0].call = kernelSync
					m.inScope(2, "play", kernelRaw(hasty.Bytes()), team, at, int32(1))
					err := pe.Acknowledge()
					Expect(steps[0].status == uint64(ring.Timeout)*0x101, "the status is %#x", steps[0].status)
					ExpectError(err, shmem.ErrTimeout, -1)
					ExpectText(err, says)
				}
			}
			met()
			m.follow(1, pe.World(), plan, array)
			Check(team.Close(ctx))
			m.follow(0, Must(pe.World().SplitStrided(ctx, 0, 1, 2)), plan, array)
			for _, gone := range []kernelRaw{stale, make(kernelRaw, len(stale))} {
				ExpectEqual("the status", m.perform(2, gone, pe.Rank(), plan, array), []uint64{uint64(ring.OutOfRange) * 0x101})
				ExpectText(pe.Acknowledge(), "team is empty, closed")
			}
			Check(pe.Barrier(ctx))
		})
	})
}

func TestConcurrentKernelSurvivorsFormATeam(t *testing.T) {
	kernelTeamEach(t, func(t *testing.T, m *kernelMachine, cfg func() Config) {
		const n, lost = 4, 2
		whole, rest := newKernelPlan(n).add(kernelReduce, 0, 4000, false), newKernelPlan(n-1).all(24, 600)
		met, done := NewBarrier(n), NewBarrier(n)
		m.Run(t, n, cfg(), func(pe *shmem.PE) {
			ctx := t.Context()
			array := Must(shmem.Alloc[byte](ctx, pe, len(rest.before[0]), shmem.Device))
			defer done()
			met()
			if pe.Rank() == lost {
				return
			}
			reported := make(chan struct{})
			go func() {
				defer close(reported)
				defer Core(pe).Engine().Peers.Lose(lost, shmem.ErrPeerLost, true)
				for start := time.Now(); time.Since(start) < 10*time.Second && pe.Rank() == lost+1; {
					if strings.Contains(pe.StallReport(ctx), "sum_reduce of 4000 bytes of float32 in a team of 4, waiting to hear from PE 2") {
						return
					}
				}
				if pe.Rank() == lost+1 {
					t.Error("the collective is not in the stall report")
				}
			}()
			statuses := m.perform(pe.Rank(), pe.World(), pe.Rank(), whole, array)
			<-reported
			ExpectEqual("the status", statuses, []uint64{uint64(ring.PeerLost) * 0x101})
			ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, lost)
			team := Survive(pe, func() (*shmem.Team, error) { return pe.Survivors(ctx) })
			m.follow(pe.Rank(), team, rest, array)
			Check(team.Barrier(ctx))
		})
	})
}
