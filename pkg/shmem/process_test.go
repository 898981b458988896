package shmem

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const scenarioEnv = "SHMEM_TEST_SCENARIO"

// scenarios are what the PEs of a job of processes do. None closes its PE unless it says so.
var scenarios = map[string]func(ctx context.Context, pe *PE){
	"exit without closing": shift,
	"reopen with fewer": func(ctx context.Context, pe *PE) {
		shift(ctx, pe)
		check(pe.Close())
		if pe.Rank() < 2 {
			check(os.Setenv("WARPRAIL_SIZE", "2"))
			pe = must(Open(ctx, Config{}))
			expect(pe.Size() == 2, "the second job has %d PEs", pe.Size())
			shift(ctx, pe)
			check(pe.Close())
		}
	},
	"close after a peer exited": func(ctx context.Context, pe *PE) {
		shift(ctx, pe)
		if pe.Rank() != 1 {
			time.Sleep(time.Duration(pe.Rank()) * 200 * time.Millisecond)
			check(pe.Close())
		}
	},
	"a peer dies": func(ctx context.Context, pe *PE) {
		flag := must(Alloc[uint64](ctx, pe, 1, Host))
		if pe.Rank() == 1 {
			return
		}
		_, err := pe.SignalWait(ctx, flag, 0, Equal, 99)
		expectError(err, ErrPeerLost, 1)
		expectError(pe.Acknowledge(), ErrPeerLost, 1)
		expectError(pe.Barrier(ctx), ErrPeerLost, 1)
		check(flag.PutSignal(2-pe.Rank(), 0, nil, Signal{Word: flag, Value: 1}))
		must(pe.SignalWait(ctx, flag, 0, Equal, 1))
		check(pe.Close())
	},
	"both heaps": func(ctx context.Context, pe *PE) {
		next, previous := (pe.Rank()+1)%pe.Size(), (pe.Rank()+pe.Size()-1)%pe.Size()
		for _, memory := range memories {
			src, dst := must(Alloc[byte](ctx, pe, 3<<20, Device)), must(Alloc[byte](ctx, pe, 3<<20, memory))
			check(src.CopyIn(0, noise(uint64(pe.Rank()), src.Len())))
			check(dst.PutFromNBI(next, 0, src, 0, src.Len()))
			check(pe.Barrier(ctx))
			expectEqual("from another process", contents(dst), noise(uint64(previous), dst.Len()))
			check(dst.GetInto(ctx, src, 0, pe.Rank(), 0, dst.Len()))
			back := make([]byte, dst.Len())
			check(dst.Get(ctx, back, next, 0))
			expectEqual("back from another process", back, noise(uint64(pe.Rank()), dst.Len()))
			count := must(Alloc[int32](ctx, pe, 1, memory))
			must(AtomicFetchInc(ctx, count, 0, 0))
			check(pe.Barrier(ctx))
			expect(int(must(count.G(ctx, 0, 0))) == pe.Size(), "the count is wrong")
			check(pe.Barrier(ctx))
		}
		check(pe.Close())
	},
	"report routes": func(ctx context.Context, pe *PE) {
		shift(ctx, pe)
		for rank := range pe.Size() {
			fmt.Printf("%d to %d: %v\n", pe.Rank(), rank, must(pe.Route(rank, Host)))
		}
		check(pe.Barrier(ctx))
		check(pe.Close())
	},
	"all are killed": func(ctx context.Context, pe *PE) {
		shift(ctx, pe)
		for line := range strings.Lines(string(must(os.ReadFile("/proc/self/maps")))) {
			if fields := strings.Fields(line); strings.HasSuffix(fields[1], "s") {
				fmt.Println("shares", strings.Join(fields[5:], " "))
			}
		}
		check(unix.Kill(os.Getpid(), unix.SIGKILL))
	},
	"idle": func(ctx context.Context, pe *PE) {
		shift(ctx, pe)
		time.Sleep(100 * time.Millisecond)
		cpu := func() time.Duration {
			var now unix.Timespec
			check(unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
			return time.Duration(now.Nano())
		}
		const span = 2 * time.Second
		before := cpu()
		time.Sleep(span)
		share := 100 * float64(cpu()-before) / float64(span)
		fmt.Printf("PE %d used %.2f%% of a core\n", pe.Rank(), share)
		// With a GPU the cost is a timer's, which depends on the machine. Spinning would be 100%.
		_, noGPU := pe.GPU()
		expect(share < 2 || noGPU == nil && share < 10, "the idle PE is busy")
		shift(ctx, pe)
		check(pe.Close())
	},
}

// TestAsProcess is one PE of a scenario, when another test has started it as that.
func TestAsProcess(t *testing.T) {
	name := os.Getenv(scenarioEnv)
	if name == "" {
		name = "exit without closing"
		overFabric(t, Config{}, "fabric:tcp")
	}
	pe, err := Open(t.Context(), Config{})
	if err == nil {
		err = guarded(func(pe *PE) { scenarios[name](t.Context(), pe) })(pe)
	}
	if os.Getenv(scenarioEnv) == "" && err == nil {
		err = pe.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
}

// spawn runs a scenario on n processes, and returns their output and how many failed.
func spawn(t *testing.T, n int, scenario string, env func(rank int) []string) (output string, failed int) {
	overFabric(t, Config{}, "fabric:tcp")
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	rendezvous := listener.Addr().String()
	check(listener.Close())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	outputs, commands := make([]strings.Builder, n), make([]*exec.Cmd, n)
	for rank := range commands {
		cmd := exec.CommandContext(ctx, must(os.Executable()), "-test.run=^TestAsProcess$")
		cmd.Env = append(os.Environ(), scenarioEnv+"="+scenario, "WARPRAIL_TRANSPORT=fabric:tcp", "WARPRAIL_GPU=none",
			"WARPRAIL_HEAP_SIZE=16M", "WARPRAIL_HOST_HEAP_SIZE=16M", "WARPRAIL_TIMEOUT=30s", "WARPRAIL_TOKEN=test",
			"WARPRAIL_RANK="+strconv.Itoa(rank), "WARPRAIL_SIZE="+strconv.Itoa(n), "WARPRAIL_RENDEZVOUS="+rendezvous)
		if env != nil {
			cmd.Env = append(cmd.Env, env(rank)...)
		}
		if slices.Contains(cmd.Env, containedEnv) {
			cmd.SysProcAttr = contained()
		}
		cmd.Stdout, cmd.Stderr, commands[rank] = &outputs[rank], &outputs[rank], cmd
		check(cmd.Start())
	}
	for rank, cmd := range commands {
		if cmd.Wait() != nil {
			failed++
		}
		output += outputs[rank].String()
	}
	return output, failed
}

func mustSpawn(t *testing.T, n int, scenario string, env ...string) {
	output, failed := spawn(t, n, scenario, func(int) []string { return env })
	if t.Log(output); failed != 0 {
		t.Fatalf("%d of %d processes failed", failed, n)
	}
}

func TestJobsOfProcesses(t *testing.T) {
	for _, name := range []string{"exit without closing", "reopen with fewer", "close after a peer exited", "a peer dies"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mustSpawn(t, 3, name)
			mustSpawn(t, 3, name, "WARPRAIL_TRANSPORT=ipc")
		})
	}
	t.Run("gpu", func(t *testing.T) {
		withGPU(t, Config{})
		mustSpawn(t, 2, "both heaps", "WARPRAIL_GPU=auto")
		mustSpawn(t, 3, "both heaps", "WARPRAIL_GPU=auto", "WARPRAIL_TRANSPORT=ipc")
	})
}

func TestProcessesWithUnlikeHeapsAreRefused(t *testing.T) {
	output, failed := spawn(t, 2, "exit without closing", func(rank int) []string {
		return []string{fmt.Sprintf("WARPRAIL_HOST_HEAP_SIZE=%dM", rank+1)}
	})
	if failed != 2 || strings.Count(output, "PEs disagree") != 2 || !strings.Contains(output, "host heap of 2M") {
		t.Fatalf("%d processes failed:\n%s", failed, output)
	}
}

func TestIdlePEsUseAlmostNoCPU(t *testing.T) {
	t.Run("host", func(t *testing.T) { mustSpawn(t, 2, "idle") })
	t.Run("gpu, mapped", func(t *testing.T) {
		withGPU(t, Config{})
		mustSpawn(t, 2, "idle", "WARPRAIL_GPU=auto", "WARPRAIL_TRANSPORT=ipc")
	})
	t.Run("gpu", func(t *testing.T) {
		withGPU(t, Config{})
		mustSpawn(t, 2, "idle", "WARPRAIL_GPU=auto")
	})
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector allocates")
	}
	cfg, _ := withStandIn(t, overFabric(t, small(), "fabric:tcp"))
	t.Run("network", func(t *testing.T) { testSteadyState(t, cfg) })
	cfg.Transport = "ipc"
	t.Run("mapped", func(t *testing.T) { testSteadyState(t, cfg) })
}

func testSteadyState(t *testing.T, cfg Config) {
	run(t, 2, cfg, func(pe *PE) {
		const rounds = 300
		ctx, other, data := t.Context(), 1-pe.Rank(), make([]uint64, 8<<10)
		arrays := []*Array[uint64]{must(Alloc[uint64](ctx, pe, 2*len(data), Host)), must(Alloc[uint64](ctx, pe, 2*len(data), Device))}
		flags := []*Array[uint64]{must(Alloc[uint64](ctx, pe, 1, Host)), must(Alloc[uint64](ctx, pe, 1, Device))}
		var stats [2]runtime.MemStats
		for round := range uint64(2 * rounds) {
			if round == rounds {
				runtime.ReadMemStats(&stats[0])
			}
			for i, a := range arrays {
				check(a.Put(other, 0, []uint64{round}))
				check(pe.Fence())
				check(a.PutNBI(other, 0, data))
				check(a.PutSignalFrom(other, 0, arrays[round%2], len(data), len(data), Signal{Word: flags[i], Value: 1, Add: true}))
				must(pe.SignalWait(ctx, flags[i], 0, Greater, round))
				check(a.P(other, 0, must(a.G(ctx, other, 1))+must(AtomicFetchInc(ctx, a, other, 2))))
				check(a.Get(ctx, data[:100], other, 0))
				check(a.Get(ctx, data, other, 0))
			}
			check(pe.Barrier(ctx))
		}
		runtime.ReadMemStats(&stats[1])
		// A pool may still grow once, or the runtime start a thread.
		made := stats[1].Mallocs - stats[0].Mallocs
		expect(made < rounds/2, "%d allocations in %d rounds", made, rounds)
	})
}

func TestQueuedPutsAllocateBoundedMemory(t *testing.T) {
	resident := func() int {
		fields := strings.Fields(string(must(os.ReadFile("/proc/self/statm"))))
		return must(strconv.Atoi(fields[1])) * os.Getpagesize()
	}
	if raceEnabled {
		t.Skip("the race detector has memory of its own")
	}
	cfg, _ := withStandIn(t, overFabric(t, small(), "fabric:tcp"))
	cfg.HeapSize, cfg.HostHeapSize = 2<<20, 2<<20
	data := noise(1, 1<<20)
	before := resident()
	run(t, 2, cfg, func(pe *PE) {
		for _, memory := range memories {
			a := must(Alloc[byte](t.Context(), pe, 2*len(data), memory))
			for range 200 {
				check(a.PutNBI(1-pe.Rank(), 0, data))
				check(a.PutFromNBI(1-pe.Rank(), 0, a, len(data), len(data)))
				for i := range 100 {
					check(a.PutNBI(1-pe.Rank(), i*10000, data[:9000]))
				}
			}
		}
		check(pe.Barrier(t.Context()))
		each := (resident() - before) / 2
		t.Logf("%d MiB for each PE", each>>20)
		expect(each < 128<<20, "each PE took %d MiB", each>>20)
	})
}

func TestProcessesShareTheRailsThatBothHave(t *testing.T) {
	output, failed := spawn(t, 3, "exit without closing", func(rank int) []string {
		return []string{fmt.Sprintf("WARPRAIL_RAILS=%d", rank+1)}
	})
	if failed != 0 {
		t.Fatalf("%d processes failed:\n%s", failed, output)
	}
}
