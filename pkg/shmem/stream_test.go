package shmem

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/gpu"
)

func TestStreamOperationsRunInOrderWithKernels(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			const n, rounds = 3000, 4
			ctx, other, s := t.Context(), 1-pe.Rank(), newTestStream(pe)
			defer s.close()
			for _, memory := range []Memory{Host, Device} {
				words := func(n int) *Array[uint64] { return must(Alloc[uint64](ctx, pe, n, memory)) }
				mine, inbox, flags, narrow := words(n), words(n), words(2), must(Alloc[int32](ctx, pe, 3, memory))
				want := [2][]uint64{ramp(1, n), ramp(1<<40, n)}
				check(mine.CopyIn(0, want[pe.Rank()]))
				check(pe.Barrier(ctx))
				out, in, barrier := mine.Span(0, n), inbox.Span(0, n), OnTeam(pe.World(), Barrier())
				for round := uint64(1); round <= rounds; round++ {
					// Each of these brings the other PE's array to the inbox.
					for _, exchange := range [][]Descriptor{
						{PutSignal(inbox, other, 0, out, Signal{Word: flags, Value: round}), Complete(), WaitValue(flags, 0, Equal, round)},
						{PutSignal(inbox, other, 0, out, Signal{Word: flags, Index: 1, Value: 1, Add: true}), WaitValue(flags, 1, GreaterEqual, round), Quiet()},
						{Put(inbox, other, 0, out), WriteValue(narrow, other, 1, -int32(round)), WaitValue(narrow, 1, Less, 1-int32(round)), Complete()},
						{Put(inbox, other, 0, out), barrier},
						{Get(in, mine, other, 0), Complete(), barrier},
						{Send(other, out), Receive(other, in), Complete()},
						{OnTeam(pe.World(), Broadcast([]Span[uint64]{out, in}[pe.Rank()], 0)), OnTeam(pe.World(), Broadcast([]Span[uint64]{in, out}[pe.Rank()], 1))},
					} {
						s.post(exchange...)
						s.accumulate(mine, inbox, 3)
						s.post(barrier)
						for i := range n {
							want[0][i], want[1][i] = 3*want[0][i]+want[1][i], 3*want[1][i]+want[0][i]
						}
					}
				}
				s.finish(ctx)
				expectEqual("the array", contents(mine), want[pe.Rank()])
				expectEqual("the 32-bit words", contents(narrow), []int32{0, -rounds, 0})
			}
		})
	})
}

func TestStreamGraphReplaysSeeTheirOwnData(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			const n = 16
			replays := uint64(scaled(1000))
			if _, fake := pe.memory.GPU().(*standin.GPU); fake {
				replays = 120
			}
			ctx, other, s := t.Context(), 1-pe.Rank(), newTestStream(pe)
			defer s.close()
			words := func(n int) *Array[uint64] { return must(Alloc[uint64](ctx, pe, n, Device)) }
			inbox, digest, flag := words(n), words(n), words(1)
			if pe.Rank() == 1 { // the slow sender, which checks each answer
				want := make([]uint64, n)
				for i := uint64(1); i <= replays; i++ {
					if i%100 == 0 {
						time.Sleep(8 * time.Millisecond)
					}
					data := ramp(i<<20, n)
					check(inbox.PutSignal(other, 0, data, Signal{Word: flag, Value: i}))
					for j := range want {
						want[j] = 31*want[j] + data[j]
					}
					must(pe.SignalWait(ctx, flag, 0, Equal, i))
					expectEqual("a replay's answer", contents(inbox), want)
				}
				check(pe.Barrier(ctx))
				return
			}
			graph := s.capture(func() {
				s.post(WaitValue(flag, 0, Equal, 1).Advancing(1))
				s.accumulate(digest, inbox, 31)
				s.post(PutSignal(inbox, other, 0, digest.Span(0, n), Signal{Word: flag, Value: 1}).Advancing(1), Complete())
			})
			defer graph.close()
			for range replays {
				graph.launch(s)
			}
			s.finish(ctx)
			check(pe.Barrier(ctx))
		})
	})
}

func TestStreamsOfOnePEWaitForEachOther(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		run(t, 1, cfg, func(pe *PE) {
			const n = 6
			ctx, flags := t.Context(), must(Alloc[uint32](t.Context(), pe, n+1, Device))
			var streams []*testStream
			for range n {
				streams = append(streams, newTestStream(pe))
				defer streams[len(streams)-1].close()
			}
			for i, s := range streams {
				s.post(WaitValue(flags, i+1, Equal, 7), WriteValue(flags, 0, i, 7))
			}
			time.Sleep(20 * time.Millisecond)
			expect(!streams[n-1].done(), "a stream has passed its wait")
			check(flags.CopyIn(n, []uint32{7})) // as a kernel's store, this passes no proxy
			streams[0].finish(ctx)
			expectEqual("the flags", contents(flags), slices.Repeat([]uint32{7}, n+1))
		})
	})
}

func TestStreamWaitsCompareAsTheirType(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		run(t, 1, cfg, func(pe *PE) {
			s := newTestStream(pe)
			defer s.close()
			testStreamWaits[int32](t, s, -5, 3)
			testStreamWaits[uint32](t, s, 3, 1<<31)
			testStreamWaits[int64](t, s, -1<<40, 3)
			testStreamWaits[uint64](t, s, 3, 1<<63)
		})
	})
}

// testStreamWaits has each comparison hold a stream at one value, and let it go at another.
func testStreamWaits[T Integer](t *testing.T, s *testStream, low, high T) {
	a := must(Alloc[T](t.Context(), s.pe, 3, Device))
	for cmp, c := range map[Cmp][3]T{ // the value, a word that holds, and one that does not
		Equal: {low, high, low}, NotEqual: {low, low, high}, Greater: {low, low, high},
		GreaterEqual: {high, low, high}, Less: {high, high, low}, LessEqual: {low, high, low},
	} {
		check(a.CopyIn(0, []T{^T(0), c[1], ^T(0)}))
		s.post(WaitValue(a, 1, cmp, c[0]))
		time.Sleep(2 * time.Millisecond)
		expect(!s.done(), "a stream has passed its wait for %T %d %v %d", low, c[1], cmp, c[0])
		check(a.CopyIn(1, c[2:]))
		s.post(WaitValue(a, 1, cmp, c[0]))
		s.finish(t.Context())
	}
}

func TestStreamInvalidEntryPostsNothing(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		run(t, 1, cfg, func(pe *PE) {
			ctx, s := t.Context(), newTestStream(pe)
			defer s.close()
			a, gone := must(Alloc[uint64](ctx, pe, 4, Device)), must(Alloc[uint64](ctx, pe, 4, Host))
			first := WriteValue(a, 0, 0, 9)
			for _, bad := range []Descriptor{
				{}, Put(a, 1, 0, a.Span(0, 1)), Put(a, 0, 3, gone.Span(0, 2)), Get(a.Span(3, 2), gone, 0, 0), Put(nil, 0, 0, a.Span(0, 1)),
				PutSignal(a, 0, 0, gone.Span(0, 1), Signal{}), Send(-1, a.Span(0, 1)), Receive(0, OnGPU[uint64](nil, 0, 1)),
				WriteValue(a, 0, 4, 1), WaitValue(a, 0, Cmp(9), 1), Quiet().Advancing(1), OnTeam(nil, Barrier()),
				OnTeam(pe.World(), Broadcast(a.Span(0, 5), 0)), OnTeam(pe.World(), Broadcast(a.Span(0, 1), 1)),
			} {
				_, err := pe.Prepare(first, bad)
				expectError(err, ErrOutOfRange, -1)
				expect(strings.Contains(err.Error(), "descriptor 2 of 2"), "error %v", err)
				expectError(s.postList(pe.listOf([]Descriptor{first, bad})), ErrOutOfRange, -1)
			}
			stale := must(pe.Prepare(first, Send(0, gone.Span(0, 1))))
			check(gone.Free(ctx))
			expectError(s.postList(stale), ErrClosed, -1)
			expectError(stale.Run(ctx), ErrClosed, -1)
			expect(stale.Post(nil) != nil, "a nil stream was accepted")
			s.finish(ctx)
			expectEqual("the array", contents(a), make([]uint64, 4))
		})
	})
}

// stuckGraph captures a wait that nobody ends, and a store that must then not be made.
func stuckGraph(ctx context.Context, s *testStream) (testGraph, *Array[uint64], *Array[uint64]) {
	flag, after := must(Alloc[uint64](ctx, s.pe, 1, Device)), must(Alloc[uint64](ctx, s.pe, 1, Host))
	return s.capture(func() { s.post(WaitValue(flag, 0, Equal, 77), WriteValue(after, s.pe.rank, 0, 1)) }), flag, after
}

func TestStreamTimeoutReleasesEveryReplay(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		cfg.Timeout = time.Second
		run(t, 1, cfg, func(pe *PE) {
			ctx, s := t.Context(), newTestStream(pe)
			defer s.close()
			graph, flag, after := stuckGraph(ctx, s)
			defer graph.close()
			for range 100 {
				graph.launch(s)
			}
			for !strings.Contains(pe.StallReport(ctx), ": wait for element 0 == 77, last seen as 0") {
				expect(!s.done(), "the wait was in no stall report")
			}
			s.synchronize()
			expectError(pe.Quiet(ctx), ErrTimeout, -1)
			expectError(s.postList(must(pe.Prepare(Quiet()))), ErrTimeout, -1)
			expect(contents(flag)[0] == 0 && contents(after)[0] == 0, "a word was changed")

			expectError(pe.Acknowledge(), ErrTimeout, -1)
			check(flag.CopyIn(0, []uint64{77}))
			graph.launch(s)
			s.finish(ctx)
			expect(contents(after)[0] == 1, "the graph did not run after Acknowledge")
		})
	})
}

func TestStreamTimesOutBesideABlockedDriver(t *testing.T) {
	cfg, gpu := withStandIn(t, small())
	cfg.Timeout, cfg.Transport = 300*time.Millisecond, "ipc"
	run(t, 1, cfg, func(pe *PE) {
		s, flag, blocked := newTestStream(pe), must(Alloc[uint64](t.Context(), pe, 1, Device)), make(chan struct{})
		defer s.close()
		s.fake.Launch(func() { <-blocked })
		s.post(WaitValue(flag, 0, Equal, 1))
		gpu.Driver.Lock() // as a free does, which waits for this very stream
		close(blocked)
		s.synchronize()
		gpu.Driver.Unlock()
		expectError(pe.Acknowledge(), ErrTimeout, -1)
	})
}

func TestStreamIsReleasedByPeerLoss(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	cfg.PeerTimeout = brief
	cfg, network := overReorder(cfg, reorder.Options{})
	met, done := kernelMeeting(2), kernelMeeting(2)
	run(t, 2, cfg, func(pe *PE) {
		defer func() { done(); _ = pe.Close() }() // the two cannot take their leave
		ctx, s := t.Context(), newTestStream(pe)
		defer s.close()
		graph, flag, after := stuckGraph(ctx, s)
		defer graph.close()
		if met(); pe.Rank() == 1 {
			return
		}
		network.Hold(1)
		s.post(WriteValue(flag, 1, 0, 5), Receive(1, after.Span(0, 1)))
		graph.launch(s)
		graph.launch(s)
		s.synchronize()
		expectError(pe.Quiet(ctx), ErrPeerLost, 1)
		expect(contents(flag)[0] == 0 && contents(after)[0] == 0, "a word was changed")
		expectError(pe.Acknowledge(), ErrPeerLost, 1)
		check(pe.Quiet(ctx))
	})
}

func TestStreamGraphOutlivesItsPE(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		for _, closes := range []bool{true, false} {
			if cfg.rig.endpoint != nil {
				cfg, _ = overReorder(cfg, reorder.Options{})
			}
			var s *testStream
			var graph testGraph
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err := Run(ctx, 1, cfg, guarded(func(pe *PE) {
				s = newTestStream(pe)
				defer s.close()
				var flag *Array[uint64]
				graph, flag, _ = stuckGraph(ctx, s)
				graph.launch(s)
				s.post(WaitValue(flag, 0, Equal, 1))
				s.post(Receive(0, flag.Span(0, 1)), Complete())
				time.Sleep(10 * time.Millisecond)
				expect(!s.done(), "the stream has passed its wait")
				if closes {
					check(pe.Close())
				} else {
					cancel()
				}
				s.synchronize()
			}))
			if err != nil {
				t.Fatal(err)
			}
			if err := guarded(func(pe *PE) {
				s := newTestStream(pe)
				graph.launch(s)
				graph.launch(s)
				s.synchronize()
				s.close()
				graph.close()
			})(s.pe); err != nil {
				t.Fatal(err)
			}
			if fake, ok := cfg.rig.gpu.(*standin.GPU); ok {
				for start := time.Now(); fake.Live() != 0 && time.Since(start) < 10*time.Second; {
					time.Sleep(time.Millisecond)
				}
			}
		}
	})
}

func TestStreamCellsOfClosedGraphsAreReused(t *testing.T) {
	test := func(t *testing.T, cfg Config) {
		cfg.Transport = "ipc"
		run(t, 1, cfg, func(pe *PE) {
			ctx, s := t.Context(), newTestStream(pe)
			defer s.close()
			flag := must(Alloc[uint64](ctx, pe, 1, Device))
			// The stream makes each store itself, so every wait is a post of its own.
			pairs := func(n int) *List {
				return must(pe.Prepare(slices.Repeat([]Descriptor{WriteValue(flag, 0, 0, 1), WaitValue(flag, 0, Equal, 1)}, n)...))
			}
			full := s.capture(func() {
				expectError(s.postList(pairs(trigger.MaxCaptured+1)), ErrOutOfRange, -1)
				check(s.postList(pairs(trigger.MaxCaptured)))
				expectError(s.postList(pairs(1)), ErrOutOfRange, -1)
			})
			full.close()
			time.Sleep(20 * time.Millisecond)
			graph := s.capture(func() { check(s.postList(pairs(2))) })
			defer graph.close()
			graph.launch(s)
			s.finish(ctx)
			expect(contents(flag)[0] == 1, "the graph did not run")
		})
	}
	t.Run("standin", func(t *testing.T) {
		cfg, _ := withStandIn(t, small())
		test(t, cfg)
	})
	t.Run("gpu", func(t *testing.T) { test(t, withGPU(t, small())) })
}

func TestGPUStreamNeedsNoSMOverTheNetwork(t *testing.T) {
	cfg := overFabric(t, withOpenGPU(t, small()), "fabric:tcp")
	cfg.Timeout = 5 * time.Second
	run(t, 2, cfg, func(pe *PE) {
		const n = 1 << 17
		ctx, other, s, hog := t.Context(), 1-pe.Rank(), newTestStream(pe), newTestStream(pe)
		defer s.close()
		defer hog.close()
		mine, got, flag := must(Alloc[uint64](ctx, pe, n, Device)), must(Alloc[uint64](ctx, pe, 2*n, Device)), must(Alloc[uint64](ctx, pe, 1, Device))
		blocks := 2 * pe.device.Info().SMs
		buffer, state := must(gpu.Alloc[uint64](pe.device, 2*n)), must(gpu.AllocHost[uint64](pe.device, 2+blocks))
		defer func() { check(errors.Join(buffer.Free(), state.Free())) }()
		want := ramp(uint64(other)<<32, n)
		check(errors.Join(mine.CopyIn(0, ramp(uint64(pe.Rank())<<32, n)), buffer.CopyIn(0, ramp(uint64(pe.Rank())<<32, n))))
		adopted := must(pe.device.AdoptStream(s.real.Handle())) // which is not told of the capture
		graph := s.capture(func() {
			check(pe.Post(adopted, Get(got.Span(n, n), mine, other, 0), Send(other, OnGPU(buffer, 0, n)), Receive(other, OnGPU(buffer, n, n)), Quiet()))
		})
		defer graph.close()
		check(pe.Barrier(ctx))
		words := state.Slice()
		if pe.Rank() == 0 {
			check(must(hog.module.Kernel("hog")).Launch(hog.real, gpu.Shape{Grid: blocks, Block: 1024}, state))
			for b := 0; b < blocks && !hog.done(); b += int(atomic.LoadUint64(&words[2+b])) {
			}
		}
		check(pe.Barrier(ctx))
		s.post(PutSignal(got, other, 0, mine.Span(0, n), Signal{Word: flag, Value: 1, Add: true}), WaitValue(flag, 0, Equal, 1))
		graph.launch(s)
		s.finish(ctx)
		check(pe.Barrier(ctx))
		atomic.StoreUint64(&words[0], 1)
		hog.synchronize()
		expect(atomic.LoadUint64(&words[1]) == 0, "the streams waited for an SM")
		received := make([]uint64, n)
		check(buffer.CopyOut(received, n))
		expectEqual("the put and the get", contents(got), slices.Concat(want, want))
		expectEqual("the message", received, want)
	})
}

// The driver blocks a caller whose stream has too much queued, and must still take the proxy's copies.
func TestGPUStreamQueuedFarAhead(t *testing.T) {
	cfg := overFabric(t, withOpenGPU(t, small()), "fabric:tcp")
	cfg.Timeout = 2 * time.Second
	run(t, 2, cfg, func(pe *PE) {
		const posts = 5000
		ctx, s := t.Context(), newTestStream(pe)
		defer s.close()
		flag, sum := must(Alloc[uint64](ctx, pe, 1, Device)), must(Alloc[uint64](ctx, pe, 1, Device))
		if pe.Rank() == 1 {
			time.Sleep(200 * time.Millisecond)
			s.post(WriteValue(flag, 0, 0, 1))
		}
		for i := 0; pe.Rank() == 0 && i < posts; i++ {
			s.post(WaitValue(flag, 0, Equal, 1))
			s.accumulate(sum, flag, 1)
		}
		s.finish(ctx)
		check(pe.Barrier(ctx))
		expect(pe.Rank() == 1 || contents(sum)[0] == posts, "the sum is %v", contents(sum))
	})
}

// A waiting stream takes up one of the GPU's 32 hardware queues, and the proxy's copies need some too.
func TestGPUStreamsOutnumberTheHardwareQueues(t *testing.T) {
	cfg := overFabric(t, withOpenGPU(t, small()), "fabric:tcp")
	cfg.Timeout, cfg.Logger = time.Second, slog.New(slog.DiscardHandler)
	run(t, 1, cfg, func(pe *PE) {
		flag, round := must(Alloc[uint64](t.Context(), pe, 1, Device)), uint64(0)
		var streams []*testStream
		for range 80 {
			streams = append(streams, newTestStream(pe))
			defer streams[len(streams)-1].close()
		}
		together := func(streams []*testStream) error {
			round++
			for _, s := range streams {
				s.post(WaitValue(flag, 0, Equal, round))
			}
			time.Sleep(2 * time.Millisecond)
			check(flag.P(0, 0, round))
			for _, s := range streams {
				s.synchronize()
			}
			return pe.Acknowledge()
		}
		for _, n := range []int{1, 16} {
			for first := 0; first < len(streams); first += n {
				err := together(streams[first:][:n])
				expect(err == nil, "%d streams from number %d on: %v", n, first, err)
			}
		}
		err := together(streams)
		expect(err == nil || errors.Is(err, ErrTimeout) && strings.Contains(err.Error(), "hardware queues"), "error %v", err)
	})
}

func TestGPUStreamIdleGraphUsesAlmostNoCPU(t *testing.T) {
	cfg := withOpenGPU(t, small())
	cfg.Transport = "ipc"
	run(t, 1, cfg, func(pe *PE) {
		s := newTestStream(pe)
		defer s.close()
		graph := s.capture(func() { s.post(Quiet()) })
		defer graph.close()
		graph.launch(s)
		s.finish(t.Context())
		time.Sleep(200 * time.Millisecond)
		used := func() time.Duration {
			var usage unix.Rusage
			check(unix.Getrusage(unix.RUSAGE_SELF, &usage))
			return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		}
		before := used()
		time.Sleep(time.Second)
		spent := used() - before
		t.Logf("%v of CPU in a second", spent)
		expect(spent < 150*time.Millisecond, "an idle PE used %v of CPU in a second", spent)
		graph.launch(s)
		s.finish(t.Context())
	})
}
