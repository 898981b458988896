package shmem

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/transport"
)

// shift is the ring shift, with the job's size in the value.
func shift(ctx context.Context, pe *PE) {
	box := must(Alloc[int](ctx, pe, 1, Host))
	check(box.Put((pe.Rank()+1)%pe.Size(), 0, []int{100*pe.Size() + pe.Rank()}))
	check(pe.Barrier(ctx))
	expectEqual("box", box.Local(), []int{100*pe.Size() + (pe.Rank()+pe.Size()-1)%pe.Size()})
}

func TestJobsFollowAndOverlapEachOther(t *testing.T) {
	cfg := overFabric(t, small(), "fabric:tcp")
	body := func(pe *PE) { shift(t.Context(), pe) }
	run(t, 2, cfg, body)
	run(t, 3, cfg, body)
	var jobs errgroup.Group
	for _, n := range []int{1, 8} {
		cfg.HostHeapSize = uint64(n) << 20
		cfg := cfg
		jobs.Go(func() error {
			return Run(t.Context(), n, cfg, guarded(func(pe *PE) {
				must(Alloc[byte](t.Context(), pe, n<<20-256, Host))
				shift(t.Context(), pe)
				_, err := Alloc[byte](t.Context(), pe, 1, Host)
				expectError(err, ErrOutOfRange, -1)
			}))
		})
	}
	if err := jobs.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestBarriersOrderPlainGoMemory(t *testing.T) {
	const pes = 5
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		var rounds [pes]int
		run(t, pes, cfg, func(pe *PE) {
			for round := 1; round <= scaled(40); round++ {
				rounds[pe.Rank()] = round
				check(pe.Barrier(t.Context()))
				expectEqual("rounds", rounds[:], slices.Repeat([]int{round}, pes))
				check(pe.Barrier(t.Context()))
			}
		})
	})
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	count := func(dir string) int { return len(must(os.ReadDir(dir))) }
	for _, name := range []string{"fabric:tcp", "fabric:shm"} {
		cfg, _ := withStandIn(t, overFabric(t, small(), name))
		job := func() { run(t, 3, cfg, func(pe *PE) { shift(t.Context(), pe) }) }
		job()
		files, goroutines := count("/proc/self/fd"), runtime.NumGoroutine()
		for range 3 {
			job()
		}
		for end := time.Now().Add(5 * time.Second); runtime.NumGoroutine() > goroutines && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
		if f, g := count("/proc/self/fd"), runtime.NumGoroutine(); f > files || g > goroutines {
			t.Errorf("%s: descriptors went from %d to %d, and goroutines from %d to %d", name, files, f, goroutines, g)
		}
		if maps := string(must(os.ReadFile("/proc/self/maps"))); strings.Contains(maps, "/dev/shm/") {
			t.Errorf("%s: a shared-memory file is still mapped", name)
		}
	}
}

// watchedPosts reports the peer of every operation that needs a connection.
type watchedPosts struct {
	transport.Endpoint
	to func(peer int)
}

func (w watchedPosts) Post(ops []transport.Op) (int, error) {
	for _, op := range ops {
		if op.Kind != transport.Recv {
			w.to(int(op.Peer))
		}
	}
	return w.Endpoint.Post(ops)
}

func TestCloseMakesNoConnection(t *testing.T) {
	const pes = 5
	cfg, _ := overReorder(small(), reorder.Options{})
	var mu sync.Mutex
	links, open := map[[2]int]bool{}, cfg.rig.endpoint
	cfg.rig.endpoint = func(rank int) transport.Endpoint {
		return watchedPosts{open(rank), func(peer int) {
			mu.Lock()
			defer mu.Unlock()
			if peer != rank {
				links[[2]int{min(rank, peer), max(rank, peer)}] = true
			}
		}}
	}
	count := sync.OnceValue(func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(links)
	})
	met := kernelMeeting(pes)
	run(t, pes, cfg, func(pe *PE) {
		check(pe.Barrier(t.Context()))
		met()
		count()
	})
	if before := count(); before == pes*(pes-1)/2 || len(links) != before {
		t.Errorf("closing took the connections from %d to %d; want no more, and some pair unconnected", before, len(links))
	}
}

func TestCloseDeliversPendingPuts(t *testing.T) {
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			data := noise(5, scaled(3<<20))
			arrays := []*Array[byte]{must(Alloc[byte](t.Context(), pe, len(data), Host)), must(Alloc[byte](t.Context(), pe, len(data), Device))}
			flag := must(Alloc[uint64](t.Context(), pe, 1, Host))
			if pe.Rank() == 0 {
				for _, a := range arrays {
					check(a.PutSignalNBI(1, 0, data, Signal{Word: flag, Value: 1, Add: true}))
				}
				check(pe.Close())
				check(pe.Close())
				expectError(flag.Put(1, 0, []uint64{1}), ErrClosed, -1)
				expectError(pe.Barrier(t.Context()), ErrClosed, -1)
				for _, a := range arrays {
					expectError(a.CopyIn(0, data), ErrClosed, -1)
				}
				return
			}
			must(pe.SignalWait(t.Context(), flag, 0, Equal, 2))
			expectError(pe.Barrier(t.Context()), ErrPeerLost, 0)
			for _, a := range arrays {
				expectEqual("after the sender closed", contents(a), data)
			}
		})
	})
}

func TestPeerThatClosesHasConfirmedWhatItSaw(t *testing.T) {
	everywhere(t, func(t *testing.T, cfg Config) {
		closed := make(chan struct{})
		run(t, 3, cfg, func(pe *PE) {
			flag := must(Alloc[uint64](t.Context(), pe, 1, Device))
			switch pe.Rank() {
			case 0:
				check(flag.PutSignal(1, 0, nil, Signal{Word: flag, Value: 1}))
				<-closed
				check(pe.Quiet(t.Context()))
				expectError(flag.Put(1, 0, []uint64{2}), ErrPeerLost, 1)
				check(flag.Put(2, 0, []uint64{3}))
			case 1:
				defer close(closed)
				must(pe.SignalWait(t.Context(), flag, 0, Equal, 1))
				check(pe.Close())
			case 2:
				must(pe.SignalWait(t.Context(), flag, 0, Equal, 3))
			}
		})
	})
}

func TestCloseWakesWaiters(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	cfg, _ = overReorder(cfg, hostile)
	run(t, 1, cfg, func(pe *PE) {
		var results [2]error
		var waiters sync.WaitGroup
		for _, memory := range memories {
			flag := must(Alloc[uint64](t.Context(), pe, 1, memory))
			waiters.Go(func() { _, results[memory] = pe.SignalWait(t.Context(), flag, 0, Equal, 1) })
		}
		time.Sleep(20 * time.Millisecond)
		check(pe.Close())
		waiters.Wait()
		for _, err := range results {
			expectError(err, ErrClosed, -1)
		}
	})
}

func TestRunEndsTheOthersAtTheFirstError(t *testing.T) {
	boom := errors.New("boom")
	cfg, _ := overReorder(small(), hostile)
	err := Run(t.Context(), 3, cfg, guarded(func(pe *PE) {
		flag := must(Alloc[uint64](t.Context(), pe, 1, Host))
		if pe.Rank() == 1 {
			check(boom)
		}
		must(pe.SignalWait(context.Background(), flag, 0, Equal, 1))
	}))
	if !errors.Is(err, boom) || !strings.HasPrefix(err.Error(), "PE 1: ") {
		t.Fatalf("got %v", err)
	}
}

func TestBarrierFailsWhenAPEHasReturned(t *testing.T) {
	cfg, _ := overReorder(small(), hostile)
	run(t, 4, cfg, func(pe *PE) {
		check(pe.Barrier(t.Context()))
		if pe.Rank() != 2 {
			expectError(pe.Barrier(t.Context()), ErrPeerLost, 2)
		}
	})
}

// A copy that is done at once may succeed however late it is, so each call is tried until it fails.
func TestALateGPUCopyTimesOut(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	hurried := cfg
	hurried.Timeout = time.Nanosecond
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	onPE := func(call func(pe *PE, word *Array[uint64]) error) func() error {
		return func() error {
			return Run(t.Context(), 1, cfg, func(pe *PE) error { return call(pe, must(Alloc[uint64](t.Context(), pe, 1, Device))) })
		}
	}
	for name, call := range map[string]func() error{
		"open": func() error { return Run(t.Context(), 1, hurried, func(*PE) error { return nil }) },
		"alloc": onPE(func(pe *PE, _ *Array[uint64]) error {
			_, err := Alloc[uint64](late, pe, 1, Device)
			return err
		}),
		"signal fetch": onPE(func(pe *PE, word *Array[uint64]) error {
			_, err := pe.SignalFetch(late, word, 0)
			return err
		}),
	} {
		var err error
		for tries := 0; err == nil && tries < 100; tries++ {
			err = call()
		}
		if !errors.Is(err, ErrTimeout) {
			t.Errorf("%s: got %v, want a timeout", name, err)
		}
	}
}

func TestWaitsTimeOutAndNameThePeer(t *testing.T) {
	cfg := small()
	cfg.Timeout = time.Second
	cfg, network := overReorder(cfg, reorder.Options{})
	met, over := make(chan struct{}), make(chan struct{})
	run(t, 2, cfg, func(pe *PE) {
		flag := must(Alloc[uint64](t.Context(), pe, 1, Host))
		if pe.Rank() == 1 {
			close(met)
			<-over
			return
		}
		defer close(over)
		<-met
		short := func() context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			t.Cleanup(cancel)
			return ctx
		}
		_, err := pe.SignalWait(short(), flag, 0, Equal, 9)
		expectError(err, ErrTimeout, -1)
		expectError(err, context.DeadlineExceeded, -1)
		expect(strings.Contains(err.Error(), "== 9, last seen as 0"), "%q does not show the word", err)

		network.Hold(1)
		check(flag.Put(1, 0, []uint64{1}))
		expectError(pe.Quiet(t.Context()), ErrTimeout, 1)
		network.Resume(1)
		check(pe.Quiet(t.Context()))

		expectError(pe.Barrier(short()), ErrTimeout, 1)
		expect(strings.Contains(pe.Barrier(t.Context()).Error(), "interrupted"), "an interrupted barrier was resumed")
	})
}

func TestFailedCompletionEndsWaitsAndSparesTheRest(t *testing.T) {
	cfg, network := overReorder(small(), hostile)
	var met sync.WaitGroup
	met.Add(3)
	run(t, 3, cfg, func(pe *PE) {
		a := must(Alloc[uint64](t.Context(), pe, 1<<16, Host))
		met.Done()
		met.Wait()
		switch pe.Rank() {
		case 0:
			network.Fail(2)
			if err := a.PutNBI(2, 0, a.Local()); err != nil {
				expectError(err, ErrPeerLost, 2)
			}
			_, err := pe.SignalWait(t.Context(), a, 0, Equal, 1)
			expectError(err, ErrPeerLost, 2)
			expectError(pe.Quiet(t.Context()), ErrPeerLost, 2)
			expectError(pe.Acknowledge(), ErrPeerLost, 2)
			check(pe.Acknowledge())
			expectError(a.Put(2, 0, []uint64{1}), ErrPeerLost, 2)
			check(a.Put(1, 0, []uint64{5}))
			check(pe.Quiet(t.Context()))
		case 1:
			for _, err := pe.SignalWait(t.Context(), a, 0, Equal, 5); err != nil; _, err = pe.SignalWait(t.Context(), a, 0, Equal, 5) {
				expectError(pe.Acknowledge(), ErrPeerLost, 2)
			}
		}
	})
}

func TestHostTrafficPassesABlockedDriver(t *testing.T) {
	cfg, gpu := withStandIn(t, small())
	cfg.GPUDirect = "off" // Soft-RoCE can reach the stand-in's memory, and then no copy waits
	eachTransport(t, cfg, func(t *testing.T, cfg Config) {
		ready, passed := make(chan struct{}), make(chan struct{})
		run(t, 2, cfg, func(pe *PE) {
			const n = 256 << 10
			data := noise(9, n)
			host, device := must(Alloc[byte](t.Context(), pe, 2*n, Host)), must(Alloc[byte](t.Context(), pe, n, Device))
			flags := must(Alloc[uint64](t.Context(), pe, 2, Host))
			if pe.Rank() == 1 {
				close(ready)
				must(pe.SignalWait(t.Context(), flags, 1, Equal, 1))
				expectEqual("beside the blocked copies", host.Local()[:n], data)
				expect(flags.Local()[0] == 0, "a signal passed its data")
				close(passed)
				must(pe.SignalWait(t.Context(), flags, 0, Equal, 2))
				expectEqual("once the driver is free", contents(device), data)
				return
			}
			<-ready
			func() {
				gpu.Driver.Lock()
				defer gpu.Driver.Unlock()
				late := Signal{Word: flags, Value: 1, Add: true}
				check(device.PutSignalNBI(1, 0, data, late))
				check(host.PutSignalFromNBI(1, n, device, 0, n, late))
				check(host.PutSignal(1, 0, data, Signal{Word: flags, Index: 1, Value: 1}))
				select {
				case <-passed:
				case <-time.After(cfg.Timeout):
					expect(false, "host traffic waited for the driver")
				}
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				err := pe.Quiet(ctx)
				expectError(err, ErrTimeout, 1)
				expect(strings.Contains(err.Error(), "frees memory"), "%q does not name the cause", err)
			}()
			check(pe.Quiet(t.Context()))
		})
	})
}

func TestBadConfigsNameTheCause(t *testing.T) {
	for want, cfg := range map[string]Config{
		"pigeon":        {Transport: "pigeon"},
		"limit is 512G": {HeapSize: 1 << 40},
		"seven":         {GPU: "seven"},
		"verbs":         {Transport: "verbs:nothing", GPU: "none"},
	} {
		err := Run(t.Context(), 2, cfg, func(*PE) error { return errors.New("a PE ran") })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
	for _, n := range []int{0, 4097} {
		if err := Run(t.Context(), n, Config{}, nil); !errors.Is(err, ErrOutOfRange) {
			t.Errorf("%d PEs: got %v", n, err)
		}
	}
}

func TestZeroFieldsTakeTheEnvironment(t *testing.T) {
	overFabric(t, Config{}, "fabric:shm")
	t.Setenv("WARPRAIL_TRANSPORT", " Fabric:SHM\r\n")
	t.Setenv("WARPRAIL_HEAP_SIZE", "1.5 MiB")
	t.Setenv("WARPRAIL_TIMEOUT", "nonsense")
	if _, err := Open(t.Context(), Config{}); err == nil || !strings.Contains(err.Error(), "WARPRAIL_TIMEOUT") {
		t.Fatalf("got %v", err)
	}
	pe, err := Open(t.Context(), Config{Timeout: time.Minute, GPU: "none"})
	if err == nil {
		err = errors.Join(guarded(func(pe *PE) {
			expect(pe.Size() == 1 && must(pe.Route(0, Host)) == Route{Transport: "fabric:shm", Path: "network"}, "not a job of one on shm")
			must(Alloc[byte](t.Context(), pe, 3<<19, Host))
			_, err := Alloc[byte](t.Context(), pe, 1, Host)
			expect(err != nil && strings.Contains(err.Error(), "raise WARPRAIL_HEAP_SIZE"), "got %v", err)
		})(pe), pe.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}
