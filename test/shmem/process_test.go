package shmem_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/core/race"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// scenarios are what the PEs of a job of processes do. None closes its PE unless it says so.
var scenarios = Scenarios{
	"exit without closing":   shift,
	"grow and leave nothing": growAndLeaveNothing,
	"grow among survivors":   growAmongSurvivors,
	"fail an import":         failAnImport,
	"outlive a peer":         outliveAPeer,
	"reopen with fewer": func(ctx context.Context, pe *shmem.PE) {
		shift(ctx, pe)
		Check(pe.Close())
		if pe.Rank() < 2 {
			Check(os.Setenv("WARPRAIL_SIZE", "2"))
			pe = Must(shmem.Open(ctx, shmem.Config{}))
			Expect(pe.Size() == 2, "the second job has %d PEs", pe.Size())
			shift(ctx, pe)
			Check(pe.Close())
		}
	},
	"close after a peer exited": func(ctx context.Context, pe *shmem.PE) {
		shift(ctx, pe)
		if pe.Rank() != 1 {
			time.Sleep(time.Duration(pe.Rank()) * 200 * time.Millisecond)
			Check(pe.Close())
		}
	},
	"a peer dies": func(ctx context.Context, pe *shmem.PE) {
		flag := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
		if pe.Rank() == 1 {
			return
		}
		_, err := pe.SignalWait(ctx, flag, 0, shmem.Equal, 99)
		ExpectError(err, shmem.ErrPeerLost, 1)
		ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
		ExpectError(pe.Barrier(ctx), shmem.ErrPeerLost, 1)
		Check(flag.PutSignal(2-pe.Rank(), 0, nil, shmem.Signal{Word: flag, Value: 1}))
		Must(pe.SignalWait(ctx, flag, 0, shmem.Equal, 1))
		Check(pe.Close())
	},
	"both heaps": func(ctx context.Context, pe *shmem.PE) {
		next, previous := (pe.Rank()+1)%pe.Size(), (pe.Rank()+pe.Size()-1)%pe.Size()
		for _, memory := range memories {
			src, dst := Must(shmem.Alloc[byte](ctx, pe, 3<<20, shmem.Device)), Must(shmem.Alloc[byte](ctx, pe, 3<<20, memory))
			Check(src.CopyIn(0, Noise(uint64(pe.Rank()), src.Len())))
			Check(dst.PutFromNBI(next, 0, src, 0, src.Len()))
			Check(pe.Barrier(ctx))
			ExpectEqual("from another process", Contents(dst), Noise(uint64(previous), dst.Len()))
			Check(dst.GetInto(ctx, src, 0, pe.Rank(), 0, dst.Len()))
			back := make([]byte, dst.Len())
			Check(dst.Get(ctx, back, next, 0))
			ExpectEqual("back from another process", back, Noise(uint64(pe.Rank()), dst.Len()))
			count := Must(shmem.Alloc[int32](ctx, pe, 1, memory))
			Must(shmem.AtomicFetchInc(ctx, count, 0, 0))
			Check(pe.Barrier(ctx))
			Expect(int(Must(count.G(ctx, 0, 0))) == pe.Size(), "the count is wrong")
			Check(pe.Barrier(ctx))
		}
		Check(pe.Close())
	},
	"report routes": func(ctx context.Context, pe *shmem.PE) {
		shift(ctx, pe)
		for rank := range pe.Size() {
			fmt.Printf("%d to %d: %v\n", pe.Rank(), rank, Must(pe.Route(rank, shmem.Host)))
		}
		Check(pe.Barrier(ctx))
		Check(pe.Close())
	},
	"all are killed": func(ctx context.Context, pe *shmem.PE) {
		shift(ctx, pe)
		for line := range strings.Lines(string(Must(os.ReadFile("/proc/self/maps")))) {
			if fields := strings.Fields(line); strings.HasSuffix(fields[1], "s") {
				fmt.Println("shares", strings.Join(fields[5:], " "))
			}
		}
		Check(unix.Kill(os.Getpid(), unix.SIGKILL))
	},
	"idle": func(ctx context.Context, pe *shmem.PE) {
		shift(ctx, pe)
		time.Sleep(100 * time.Millisecond)
		cpu := func() time.Duration {
			var now unix.Timespec
			Check(unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
			return time.Duration(now.Nano())
		}
		const span = 2 * time.Second
		before := cpu()
		time.Sleep(span)
		share := 100 * float64(cpu()-before) / float64(span)
		fmt.Printf("PE %d used %.2f%% of a core\n", pe.Rank(), share)
		// With a GPU the cost is a timer's, which depends on the machine. Spinning would be 100%.
		_, noGPU := pe.GPU()
		Expect(share < 2 || noGPU == nil && share < 10, "the idle PE is busy")
		shift(ctx, pe)
		Check(pe.Close())
	},
}

func mustSpawn(t *testing.T, n int, scenario string, env ...string) {
	output, failed := Spawn(t, n, scenario, func(int) []string { return env })
	t.Log(output)
	if failed != 0 {
		t.Fatalf("%d of %d processes failed", failed, n)
	}
}

// TestAsProcess is one PE of a scenario, when another test has started it as that.
func TestAsProcess(t *testing.T) { RunScenario(t, scenarios, "exit without closing") }

func TestJobsOfProcesses(t *testing.T) {
	for _, name := range []string{"exit without closing", "reopen with fewer", "close after a peer exited", "a peer dies"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mustSpawn(t, 3, name)
			mustSpawn(t, 3, name, "WARPRAIL_TRANSPORT=ipc")
		})
	}
	t.Run("gpu", func(t *testing.T) {
		WithGPU(t, Config{})
		mustSpawn(t, 2, "both heaps", "WARPRAIL_GPU=auto")
		mustSpawn(t, 3, "both heaps", "WARPRAIL_GPU=auto", "WARPRAIL_TRANSPORT=ipc")
	})
}

func TestProcessesWithUnlikeHeapsAreRefused(t *testing.T) {
	output, failed := Spawn(t, 2, "exit without closing", func(rank int) []string {
		return []string{fmt.Sprintf("WARPRAIL_HOST_HEAP_SIZE=%dM", rank+1)}
	})
	if failed != 2 || strings.Count(output, "PEs disagree") != 2 || !strings.Contains(output, "host heap of 2M") {
		t.Fatalf("%d processes failed:\n%s", failed, output)
	}
}

func TestIdlePEsUseAlmostNoCPU(t *testing.T) {
	t.Run("host", func(t *testing.T) { mustSpawn(t, 2, "idle") })
	t.Run("gpu, mapped", func(t *testing.T) {
		WithGPU(t, Config{})
		mustSpawn(t, 2, "idle", "WARPRAIL_GPU=auto", "WARPRAIL_TRANSPORT=ipc")
	})
	t.Run("gpu", func(t *testing.T) {
		WithGPU(t, Config{})
		mustSpawn(t, 2, "idle", "WARPRAIL_GPU=auto")
	})
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector allocates")
	}
	cfg, _ := WithStandIn(t, OverFabric(t, Small(), "fabric:tcp"))
	t.Run("network", func(t *testing.T) { testSteadyState(t, cfg) })
	cfg.Transport = "ipc"
	t.Run("mapped", func(t *testing.T) { testSteadyState(t, cfg) })
}

func testSteadyState(t *testing.T, cfg Config) {
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		const rounds = 300
		ctx, other, data := t.Context(), 1-pe.Rank(), make([]uint64, 8<<10)
		arrays := []*shmem.Array[uint64]{Must(shmem.Alloc[uint64](ctx, pe, 2*len(data), shmem.Host)), Must(shmem.Alloc[uint64](ctx, pe, 2*len(data), shmem.Device))}
		flags := []*shmem.Array[uint64]{Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host)), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))}
		var stats [2]runtime.MemStats
		for round := range uint64(2 * rounds) {
			if round == rounds {
				runtime.ReadMemStats(&stats[0])
			}
			for i, a := range arrays {
				Check(a.Put(other, 0, []uint64{round}))
				Check(pe.Fence())
				Check(a.PutNBI(other, 0, data))
				Check(a.PutSignalFrom(other, 0, arrays[round%2], len(data), len(data), shmem.Signal{Word: flags[i], Value: 1, Add: true}))
				Must(pe.SignalWait(ctx, flags[i], 0, shmem.Greater, round))
				Check(a.P(other, 0, Must(a.G(ctx, other, 1))+Must(shmem.AtomicFetchInc(ctx, a, other, 2))))
				Check(a.Get(ctx, data[:100], other, 0))
				Check(a.Get(ctx, data, other, 0))
			}
			Check(pe.Barrier(ctx))
		}
		runtime.ReadMemStats(&stats[1])
		// A pool may still grow once, or the runtime start a thread.
		made := stats[1].Mallocs - stats[0].Mallocs
		Expect(made < rounds/2, "%d allocations in %d rounds", made, rounds)
	})
}

func TestQueuedPutsAllocateBoundedMemory(t *testing.T) {
	resident := func() int {
		fields := strings.Fields(string(Must(os.ReadFile("/proc/self/statm"))))
		return Must(strconv.Atoi(fields[1])) * os.Getpagesize()
	}
	if race.Enabled {
		t.Skip("the race detector has memory of its own")
	}
	cfg, _ := WithStandIn(t, OverFabric(t, Small(), "fabric:tcp"))
	cfg.HeapSize, cfg.HostHeapSize = 2<<20, 2<<20
	data := Noise(1, 1<<20)
	before := resident()
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		for _, memory := range memories {
			a := Must(shmem.Alloc[byte](t.Context(), pe, 2*len(data), memory))
			for range 200 {
				Check(a.PutNBI(1-pe.Rank(), 0, data))
				Check(a.PutFromNBI(1-pe.Rank(), 0, a, len(data), len(data)))
				for i := range 100 {
					Check(a.PutNBI(1-pe.Rank(), i*10000, data[:9000]))
				}
			}
		}
		Check(pe.Barrier(t.Context()))
		each := (resident() - before) / 2
		t.Logf("%d MiB for each PE", each>>20)
		Expect(each < 128<<20, "each PE took %d MiB", each>>20)
	})
}

func TestProcessesShareTheRailsThatBothHave(t *testing.T) {
	output, failed := Spawn(t, 3, "exit without closing", func(rank int) []string {
		return []string{fmt.Sprintf("WARPRAIL_RAILS=%d", rank+1)}
	})
	if failed != 0 {
		t.Fatalf("%d processes failed:\n%s", failed, output)
	}
}
