package shmem_test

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
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/pkg/shmem"
)

// shift is the ring shift, with the job's size in the value.
func shift(ctx context.Context, pe *shmem.PE) {
	box := Must(shmem.Alloc[int](ctx, pe, 1, shmem.Host))
	Check(box.Put((pe.Rank()+1)%pe.Size(), 0, []int{100*pe.Size() + pe.Rank()}))
	Check(pe.Barrier(ctx))
	ExpectEqual("box", box.Local(), []int{100*pe.Size() + (pe.Rank()+pe.Size()-1)%pe.Size()})
}

func TestJobsFollowAndOverlapEachOther(t *testing.T) {
	cfg := OverFabric(t, Small(), "fabric:tcp")
	body := func(pe *shmem.PE) { shift(t.Context(), pe) }
	RunJob(t, 2, cfg, body)
	RunJob(t, 3, cfg, body)
	var jobs errgroup.Group
	for _, n := range []int{1, 8} {
		cfg.HostHeapSize = uint64(n) << 20
		cfg := cfg
		jobs.Go(func() error {
			return TryJob(t.Context(), n, cfg, Guarded(func(pe *shmem.PE) {
				Must(shmem.Alloc[byte](t.Context(), pe, n<<20-256, shmem.Host))
				shift(t.Context(), pe)
				_, err := shmem.Alloc[byte](t.Context(), pe, 1, shmem.Host)
				ExpectError(err, shmem.ErrOutOfRange, -1)
			}))
		})
	}
	if err := jobs.Wait(); err != nil {
		t.Fatal(err)
	}
}

// No PE may leave while another is still delivering to it. The last PE has the most to deliver.
func TestRunDeliversThePutsThatBodiesLeaveQueued(t *testing.T) {
	const pes, longest = 4, 1 << 20
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			box := Must(shmem.Alloc[byte](t.Context(), pe, longest, shmem.Host))
			Check(box.Put((pe.Rank()+1)%pes, 0, make([]byte, longest>>(6*(pes-1-pe.Rank())))))
		})
	})
}

func TestBarriersOrderPlainGoMemory(t *testing.T) {
	const pes = 5
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		var rounds [pes]int
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			for round := 1; round <= Scaled(40); round++ {
				rounds[pe.Rank()] = round
				Check(pe.Barrier(t.Context()))
				ExpectEqual("rounds", rounds[:], slices.Repeat([]int{round}, pes))
				Check(pe.Barrier(t.Context()))
			}
		})
	})
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	count := func(dir string) int { return len(Must(os.ReadDir(dir))) }
	for _, name := range []string{"fabric:tcp", "fabric:shm"} {
		cfg, _ := WithStandIn(t, OverFabric(t, Small(), name))
		job := func() { RunJob(t, 3, cfg, func(pe *shmem.PE) { shift(t.Context(), pe) }) }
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
		if maps := string(Must(os.ReadFile("/proc/self/maps"))); strings.Contains(maps, "/dev/shm/") {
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
	cfg, _ := OverReorder(Small(), reorder.Options{})
	var mu sync.Mutex
	links, open := map[[2]int]bool{}, cfg.Hooks.Endpoint
	cfg.Hooks.Endpoint = func(rank int) transport.Endpoint {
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
	met := NewBarrier(pes)
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		Check(pe.Barrier(t.Context()))
		met()
		count()
	})
	if before := count(); before == pes*(pes-1)/2 || len(links) != before {
		t.Errorf("closing took the connections from %d to %d; want no more, and some pair unconnected", before, len(links))
	}
}

func TestCloseDeliversPendingPuts(t *testing.T) {
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			data := Noise(5, Scaled(3<<20))
			arrays := []*shmem.Array[byte]{Must(shmem.Alloc[byte](t.Context(), pe, len(data), shmem.Host)), Must(shmem.Alloc[byte](t.Context(), pe, len(data), shmem.Device))}
			flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
			if pe.Rank() == 0 {
				for _, a := range arrays {
					Check(a.PutSignalNBI(1, 0, data, shmem.Signal{Word: flag, Value: 1, Add: true}))
				}
				Check(pe.Close())
				Check(pe.Close())
				ExpectError(flag.Put(1, 0, []uint64{1}), shmem.ErrClosed, -1)
				ExpectError(pe.Barrier(t.Context()), shmem.ErrClosed, -1)
				for _, a := range arrays {
					ExpectError(a.CopyIn(0, data), shmem.ErrClosed, -1)
				}
				return
			}
			Must(pe.SignalWait(t.Context(), flag, 0, shmem.Equal, 2))
			ExpectError(pe.Barrier(t.Context()), shmem.ErrPeerLost, 0)
			for _, a := range arrays {
				ExpectEqual("after the sender closed", Contents(a), data)
			}
		})
	})
}

func TestPeerThatClosesHasConfirmedWhatItSaw(t *testing.T) {
	Everywhere(t, func(t *testing.T, cfg Config) {
		closed := make(chan struct{})
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
			switch pe.Rank() {
			case 0:
				Check(flag.PutSignal(1, 0, nil, shmem.Signal{Word: flag, Value: 1}))
				<-closed
				Check(pe.Quiet(t.Context()))
				ExpectError(flag.Put(1, 0, []uint64{2}), shmem.ErrPeerLost, 1)
				Check(flag.Put(2, 0, []uint64{3}))
			case 1:
				defer close(closed)
				Must(pe.SignalWait(t.Context(), flag, 0, shmem.Equal, 1))
				Check(pe.Close())
			case 2:
				Must(pe.SignalWait(t.Context(), flag, 0, shmem.Equal, 3))
			}
		})
	})
}

func TestCloseWakesWaiters(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	cfg, _ = OverReorder(cfg, Hostile(t))
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		var results [2]error
		var waiters sync.WaitGroup
		for _, memory := range memories {
			flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, memory))
			waiters.Go(func() { _, results[memory] = pe.SignalWait(t.Context(), flag, 0, shmem.Equal, 1) })
		}
		time.Sleep(20 * time.Millisecond)
		Check(pe.Close())
		waiters.Wait()
		for _, err := range results {
			ExpectError(err, shmem.ErrClosed, -1)
		}
	})
}

func TestRunEndsTheOthersAtTheFirstError(t *testing.T) {
	boom := errors.New("boom")
	cfg, _ := OverReorder(Small(), Hostile(t))
	err := TryJob(t.Context(), 3, cfg, Guarded(func(pe *shmem.PE) {
		flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		if pe.Rank() == 1 {
			Check(boom)
		}
		Must(pe.SignalWait(context.Background(), flag, 0, shmem.Equal, 1))
	}))
	if !errors.Is(err, boom) || !strings.HasPrefix(err.Error(), "PE 1: ") {
		t.Fatalf("got %v", err)
	}
}

func TestBarrierFailsWhenAPEHasReturned(t *testing.T) {
	cfg, _ := OverReorder(Small(), Hostile(t))
	RunJob(t, 4, cfg, func(pe *shmem.PE) {
		Check(pe.Barrier(t.Context()))
		if pe.Rank() != 2 {
			ExpectError(pe.Barrier(t.Context()), shmem.ErrPeerLost, 2)
		}
	})
}

// A copy that is done at once may succeed however late it is, so each call is tried until it fails.
func TestALateGPUCopyTimesOut(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	hurried := cfg
	hurried.Timeout = time.Nanosecond
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	onPE := func(call func(pe *shmem.PE, word *shmem.Array[uint64]) error) func() error {
		return func() error {
			return TryJob(t.Context(), 1, cfg, func(pe *shmem.PE) error { return call(pe, Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))) })
		}
	}
	for name, call := range map[string]func() error{
		"open": func() error { return TryJob(t.Context(), 1, hurried, func(*shmem.PE) error { return nil }) },
		"alloc": onPE(func(pe *shmem.PE, _ *shmem.Array[uint64]) error {
			_, err := shmem.Alloc[uint64](late, pe, 1, shmem.Device)
			return err
		}),
		"signal fetch": onPE(func(pe *shmem.PE, word *shmem.Array[uint64]) error {
			_, err := pe.SignalFetch(late, word, 0)
			return err
		}),
	} {
		var err error
		for tries := 0; err == nil && tries < 100; tries++ {
			err = call()
		}
		if !errors.Is(err, shmem.ErrTimeout) {
			t.Errorf("%s: got %v, want a timeout", name, err)
		}
	}
}

func TestWaitsTimeOutAndNameThePeer(t *testing.T) {
	cfg := Small()
	cfg.Timeout = time.Second
	cfg, network := OverReorder(cfg, reorder.Options{})
	met, over := make(chan struct{}), make(chan struct{})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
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
		_, err := pe.SignalWait(short(), flag, 0, shmem.Equal, 9)
		ExpectError(err, shmem.ErrTimeout, -1)
		ExpectError(err, context.DeadlineExceeded, -1)
		Expect(strings.Contains(err.Error(), "== 9, last seen as 0"), "%q does not show the word", err)

		network.Hold(1)
		Check(flag.Put(1, 0, []uint64{1}))
		ExpectError(pe.Quiet(t.Context()), shmem.ErrTimeout, 1)
		network.Resume(1)
		Check(pe.Quiet(t.Context()))

		ExpectError(pe.Barrier(short()), shmem.ErrTimeout, 1)
		Expect(strings.Contains(pe.Barrier(t.Context()).Error(), "interrupted"), "an interrupted barrier was resumed")
	})
}

func TestFailedCompletionEndsWaitsAndSparesTheRest(t *testing.T) {
	cfg, network := OverReorder(Small(), Hostile(t))
	var met sync.WaitGroup
	met.Add(3)
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		a := Must(shmem.Alloc[uint64](t.Context(), pe, 1<<16, shmem.Host))
		met.Done()
		met.Wait()
		switch pe.Rank() {
		case 0:
			network.Fail(2)
			if err := a.PutNBI(2, 0, a.Local()); err != nil {
				ExpectError(err, shmem.ErrPeerLost, 2)
			}
			_, err := pe.SignalWait(t.Context(), a, 0, shmem.Equal, 1)
			ExpectError(err, shmem.ErrPeerLost, 2)
			ExpectError(pe.Quiet(t.Context()), shmem.ErrPeerLost, 2)
			ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 2)
			Check(pe.Acknowledge())
			ExpectError(a.Put(2, 0, []uint64{1}), shmem.ErrPeerLost, 2)
			Check(a.Put(1, 0, []uint64{5}))
			Check(pe.Quiet(t.Context()))
		case 1:
			for _, err := pe.SignalWait(t.Context(), a, 0, shmem.Equal, 5); err != nil; _, err = pe.SignalWait(t.Context(), a, 0, shmem.Equal, 5) {
				ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 2)
			}
		}
	})
}

func TestHostTrafficPassesABlockedDriver(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	cfg.GPUDirect = "off" // Soft-RoCE can reach the stand-in's memory, and then no copy waits
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		ready, passed := make(chan struct{}), make(chan struct{})
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const n = 256 << 10
			data := Noise(9, n)
			host, device := Must(shmem.Alloc[byte](t.Context(), pe, 2*n, shmem.Host)), Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Device))
			flags := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Host))
			if pe.Rank() == 1 {
				close(ready)
				Must(pe.SignalWait(t.Context(), flags, 1, shmem.Equal, 1))
				ExpectEqual("beside the blocked copies", host.Local()[:n], data)
				Expect(flags.Local()[0] == 0, "a signal passed its data")
				close(passed)
				Must(pe.SignalWait(t.Context(), flags, 0, shmem.Equal, 2))
				ExpectEqual("once the driver is free", Contents(device), data)
				return
			}
			<-ready
			func() {
				gpu.Driver.Lock()
				defer gpu.Driver.Unlock()
				late := shmem.Signal{Word: flags, Value: 1, Add: true}
				Check(device.PutSignalNBI(1, 0, data, late))
				Check(host.PutSignalFromNBI(1, n, device, 0, n, late))
				Check(host.PutSignal(1, 0, data, shmem.Signal{Word: flags, Index: 1, Value: 1}))
				select {
				case <-passed:
				case <-time.After(cfg.Timeout):
					Expect(false, "host traffic waited for the driver")
				}
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				err := pe.Quiet(ctx)
				ExpectError(err, shmem.ErrTimeout, 1)
				Expect(strings.Contains(err.Error(), "a GPU copy was blocked"), "%q does not name the cause", err)
			}()
			Check(pe.Quiet(t.Context()))
		})
	})
}

func TestBadConfigsNameTheCause(t *testing.T) {
	for want, cfg := range map[string]shmem.Config{
		"pigeon":        {Transport: "pigeon"},
		"limit is 512G": {HeapSize: 1 << 40},
		"seven":         {GPU: "seven"},
		"verbs":         {Transport: "verbs:nothing", GPU: "none"},
	} {
		err := shmem.Run(t.Context(), 2, cfg, func(*shmem.PE) error { return errors.New("a PE ran") })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
	for _, n := range []int{0, 4097} {
		if err := TryJob(t.Context(), n, Config{}, nil); !errors.Is(err, shmem.ErrOutOfRange) {
			t.Errorf("%d PEs: got %v", n, err)
		}
	}
}

func TestZeroFieldsTakeTheEnvironment(t *testing.T) {
	OverFabric(t, Config{}, "fabric:shm")
	t.Setenv("WARPRAIL_TRANSPORT", " Fabric:SHM\r\n")
	t.Setenv("WARPRAIL_HEAP_SIZE", "1.5 MiB")
	t.Setenv("WARPRAIL_TIMEOUT", "nonsense")
	if _, err := shmem.Open(t.Context(), shmem.Config{}); err == nil || !strings.Contains(err.Error(), "WARPRAIL_TIMEOUT") {
		t.Fatalf("got %v", err)
	}
	pe, err := shmem.Open(t.Context(), shmem.Config{Timeout: time.Minute, GPU: "none"})
	if err == nil {
		err = errors.Join(Guarded(func(pe *shmem.PE) {
			Expect(pe.Size() == 1 && Must(pe.Route(0, shmem.Host)) == shmem.Route{Transport: "fabric:shm", Path: "network"}, "not a job of one on shm")
			Must(shmem.Alloc[byte](t.Context(), pe, 3<<19, shmem.Host))
			_, err := shmem.Alloc[byte](t.Context(), pe, 1, shmem.Host)
			Expect(err != nil && strings.Contains(err.Error(), "raise WARPRAIL_HEAP_SIZE"), "got %v", err)
		})(pe), pe.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}
