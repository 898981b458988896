package shmem_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestStreamOperationsRunInOrderWithKernels(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const n, rounds = 3000, 4
			ctx, other, s := t.Context(), 1-pe.Rank(), NewStream(pe)
			defer s.Close()
			for _, memory := range []shmem.Memory{shmem.Host, shmem.Device} {
				words := func(n int) *shmem.Array[uint64] { return Must(shmem.Alloc[uint64](ctx, pe, n, memory)) }
				mine, inbox, flags, narrow := words(n), words(n), words(2), Must(shmem.Alloc[int32](ctx, pe, 3, memory))
				want := [2][]uint64{Ramp(1, n), Ramp(1<<40, n)}
				Check(mine.CopyIn(0, want[pe.Rank()]))
				Check(pe.Barrier(ctx))
				out, in, barrier := mine.Span(0, n), inbox.Span(0, n), shmem.OnTeam(pe.World(), shmem.Barrier())
				for round := uint64(1); round <= rounds; round++ {
					// Each of these brings the other PE's array to the inbox.
					for _, exchange := range [][]shmem.Descriptor{
						{shmem.PutSignal(inbox, other, 0, out, shmem.Signal{Word: flags, Value: round}), shmem.Complete(), shmem.WaitValue(flags, 0, shmem.Equal, round)},
						{shmem.PutSignal(inbox, other, 0, out, shmem.Signal{Word: flags, Index: 1, Value: 1, Add: true}), shmem.WaitValue(flags, 1, shmem.GreaterEqual, round), shmem.Quiet()},
						{shmem.Put(inbox, other, 0, out), shmem.WriteValue(narrow, other, 1, -int32(round)), shmem.WaitValue(narrow, 1, shmem.Less, 1-int32(round)), shmem.Complete()},
						{shmem.Put(inbox, other, 0, out), barrier},
						{shmem.Get(in, mine, other, 0), shmem.Complete(), barrier},
						{shmem.Send(other, out), shmem.Receive(other, in), shmem.Complete()},
						{shmem.OnTeam(pe.World(), shmem.Broadcast([]shmem.Span[uint64]{out, in}[pe.Rank()], 0)), shmem.OnTeam(pe.World(), shmem.Broadcast([]shmem.Span[uint64]{in, out}[pe.Rank()], 1))},
					} {
						s.Post(exchange...)
						s.Accumulate(mine, inbox, 3)
						s.Post(barrier)
						for i := range n {
							want[0][i], want[1][i] = 3*want[0][i]+want[1][i], 3*want[1][i]+want[0][i]
						}
					}
				}
				s.Finish(ctx)
				ExpectEqual("the array", Contents(mine), want[pe.Rank()])
				ExpectEqual("the 32-bit words", Contents(narrow), []int32{0, -rounds, 0})
			}
		})
	})
}

func TestStreamGraphReplaysSeeTheirOwnData(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const n = 16
			replays := uint64(Scaled(1000))
			if _, fake := Core(pe).Heaps().Memory.GPU().(*standin.GPU); fake {
				replays = 120
			}
			ctx, other, s := t.Context(), 1-pe.Rank(), NewStream(pe)
			defer s.Close()
			words := func(n int) *shmem.Array[uint64] { return Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device)) }
			inbox, digest, flag := words(n), words(n), words(1)
			if pe.Rank() == 1 { // the slow sender, which checks each answer
				want := make([]uint64, n)
				for i := uint64(1); i <= replays; i++ {
					if i%100 == 0 {
						time.Sleep(8 * time.Millisecond)
					}
					data := Ramp(i<<20, n)
					Check(inbox.PutSignal(other, 0, data, shmem.Signal{Word: flag, Value: i}))
					for j := range want {
						want[j] = 31*want[j] + data[j]
					}
					Must(pe.SignalWait(ctx, flag, 0, shmem.Equal, i))
					ExpectEqual("a replay's answer", Contents(inbox), want)
				}
				Check(pe.Barrier(ctx))
				return
			}
			graph := s.Capture(func() {
				s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 1).Advancing(1))
				s.Accumulate(digest, inbox, 31)
				s.Post(shmem.PutSignal(inbox, other, 0, digest.Span(0, n), shmem.Signal{Word: flag, Value: 1}).Advancing(1), shmem.Complete())
			})
			defer graph.Close()
			for range replays {
				graph.Launch(s)
			}
			s.Finish(ctx)
			Check(pe.Barrier(ctx))
		})
	})
}

func TestStreamsOfOnePEWaitForEachOther(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 1, cfg, func(pe *shmem.PE) {
			const n = 6
			ctx, flags := t.Context(), Must(shmem.Alloc[uint32](t.Context(), pe, n+1, shmem.Device))
			var streams []*Stream
			for range n {
				streams = append(streams, NewStream(pe))
				defer streams[len(streams)-1].Close()
			}
			for i, s := range streams {
				s.Post(shmem.WaitValue(flags, i+1, shmem.Equal, 7), shmem.WriteValue(flags, 0, i, 7))
			}
			time.Sleep(20 * time.Millisecond)
			Expect(!streams[n-1].Done(), "a stream has passed its wait")
			Check(flags.CopyIn(n, []uint32{7})) // as a kernel's store, this passes no proxy
			streams[0].Finish(ctx)
			ExpectEqual("the flags", Contents(flags), slices.Repeat([]uint32{7}, n+1))
		})
	})
}

// The value with which the network has met one wait must not decide the next.
func TestStreamWaitSeesWhatFollowsANetworkSignal(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	cfg, _ = OverReorder(cfg, reorder.Options{})
	var pes [2]*shmem.PE
	var flags [2]*shmem.Array[uint64]
	opened, done := NewBarrier(2), NewBarrier(2)
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		ctx, s := t.Context(), NewStream(pe)
		defer s.Close()
		flag := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
		pes[pe.Rank()], flags[pe.Rank()] = pe, flag
		opened()
		defer done()
		if pe.Rank() == 1 {
			return
		}
		awaitSignal := func(want, value uint64, add bool) {
			s.Post(shmem.WaitValue(flag, 0, shmem.Equal, want))
			time.Sleep(20 * time.Millisecond)
			Expect(!s.Done(), "the stream has passed its wait for %d", want)
			Check(pes[1].Signal(0, shmem.Signal{Word: flags[1], Value: value, Add: add}))
			s.Finish(ctx)
		}
		awaitSignal(1, 1, false)
		Check(flag.CopyIn(0, []uint64{0})) // as a kernel's store, this passes no proxy
		awaitSignal(1, 1, false)

		Check(flag.CopyIn(0, []uint64{2}))
		s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 2))
		s.Finish(ctx)

		awaitSignal(3, 3, false)
		awaitSignal(4, 4, false)
		awaitSignal(6, 2, true)
	})
}

func TestStreamWaitsCompareAsTheirType(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 1, cfg, func(pe *shmem.PE) {
			s := NewStream(pe)
			defer s.Close()
			testStreamWaits[int32](t, s, -5, 3)
			testStreamWaits[uint32](t, s, 3, 1<<31)
			testStreamWaits[int64](t, s, -1<<40, 3)
			testStreamWaits[uint64](t, s, 3, 1<<63)
		})
	})
}

// testStreamWaits has each comparison hold a stream at one value, and let it go at another.
func testStreamWaits[T shmem.Integer](t *testing.T, s *Stream, low, high T) {
	a := Must(shmem.Alloc[T](t.Context(), s.PE, 3, shmem.Device))
	for cmp, c := range map[shmem.Cmp][3]T{ // the value, a word that holds, and one that does not
		shmem.Equal: {low, high, low}, shmem.NotEqual: {low, low, high}, shmem.Greater: {low, low, high},
		shmem.GreaterEqual: {high, low, high}, shmem.Less: {high, high, low}, shmem.LessEqual: {low, high, low},
	} {
		Check(a.CopyIn(0, []T{^T(0), c[1], ^T(0)}))
		s.Post(shmem.WaitValue(a, 1, cmp, c[0]))
		time.Sleep(2 * time.Millisecond)
		Expect(!s.Done(), "a stream has passed its wait for %T %d %v %d", low, c[1], cmp, c[0])
		Check(a.CopyIn(1, c[2:]))
		s.Post(shmem.WaitValue(a, 1, cmp, c[0]))
		s.Finish(t.Context())
	}
}

func TestStreamInvalidEntryPostsNothing(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 1, cfg, func(pe *shmem.PE) {
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			a, gone := Must(shmem.Alloc[uint64](ctx, pe, 4, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 4, shmem.Host))
			first := shmem.WriteValue(a, 0, 0, 9)
			for _, bad := range []shmem.Descriptor{
				{}, shmem.Put(a, 1, 0, a.Span(0, 1)), shmem.Put(a, 0, 3, gone.Span(0, 2)), shmem.Get(a.Span(3, 2), gone, 0, 0), shmem.Put(nil, 0, 0, a.Span(0, 1)),
				shmem.PutSignal(a, 0, 0, gone.Span(0, 1), shmem.Signal{}), shmem.Send(-1, a.Span(0, 1)), shmem.Receive(0, shmem.OnGPU[uint64](nil, 0, 1)),
				shmem.WriteValue(a, 0, 4, 1), shmem.WaitValue(a, 0, shmem.Cmp(9), 1), shmem.Quiet().Advancing(1), shmem.OnTeam(nil, shmem.Barrier()),
				shmem.OnTeam(pe.World(), shmem.Broadcast(a.Span(0, 5), 0)), shmem.OnTeam(pe.World(), shmem.Broadcast(a.Span(0, 1), 1)),
			} {
				_, err := pe.Prepare(first, bad)
				ExpectError(err, shmem.ErrOutOfRange, -1)
				Expect(strings.Contains(err.Error(), "descriptor 2 of 2"), "error %v", err)
				ExpectError(s.PostList(unchecked(pe, first, bad)), shmem.ErrOutOfRange, -1)
			}
			stale := Must(pe.Prepare(first, shmem.Send(0, gone.Span(0, 1))))
			Check(gone.Free(ctx))
			ExpectError(s.PostList(stale), shmem.ErrClosed, -1)
			ExpectError(stale.Run(ctx), shmem.ErrClosed, -1)
			Expect(stale.Post(nil) != nil, "a nil stream was accepted")
			s.Finish(ctx)
			ExpectEqual("the array", Contents(a), make([]uint64, 4))
		})
	})
}

// stuckGraph captures a wait that nobody ends, and a store that must then not be made.
func stuckGraph(ctx context.Context, s *Stream) (Graph, *shmem.Array[uint64], *shmem.Array[uint64]) {
	flag, after := Must(shmem.Alloc[uint64](ctx, s.PE, 1, shmem.Device)), Must(shmem.Alloc[uint64](ctx, s.PE, 1, shmem.Host))
	return s.Capture(func() { s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 77), shmem.WriteValue(after, s.PE.Rank(), 0, 1)) }), flag, after
}

func TestStreamTimeoutReleasesEveryReplay(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		cfg.Timeout = time.Second
		RunJob(t, 1, cfg, func(pe *shmem.PE) {
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			graph, flag, after := stuckGraph(ctx, s)
			defer graph.Close()
			graph.Launch(s)
			for report := ""; !strings.Contains(report, " == 77, last seen as 0"); report = pe.StallReport(ctx) {
				Expect(!s.Done(), "the wait was in no stall report; the last was %q", report)
			}
			for range 99 { // the driver may hold these calls until the first replay has ended
				graph.Launch(s)
			}
			s.Synchronize()
			ExpectError(pe.Quiet(ctx), shmem.ErrTimeout, -1)
			ExpectError(s.PostList(Must(pe.Prepare(shmem.Quiet()))), shmem.ErrTimeout, -1)
			Expect(Contents(flag)[0] == 0 && Contents(after)[0] == 0, "a word was changed")

			ExpectError(pe.Acknowledge(), shmem.ErrTimeout, -1)
			Check(flag.CopyIn(0, []uint64{77}))
			graph.Launch(s)
			s.Finish(ctx)
			Expect(Contents(after)[0] == 1, "the graph did not run after Acknowledge")
		})
	})
}

func TestStreamTimesOutBesideABlockedDriver(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	cfg.Timeout, cfg.Transport = 300*time.Millisecond, "ipc"
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		s, flag, blocked := NewStream(pe), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device)), make(chan struct{})
		defer s.Close()
		s.Fake.Launch(func() { <-blocked })
		s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 1))
		gpu.Driver.Lock() // as a free does, which waits for this very stream
		close(blocked)
		s.Synchronize()
		gpu.Driver.Unlock()
		ExpectError(pe.Acknowledge(), shmem.ErrTimeout, -1)
	})
}

func TestStreamIsReleasedByPeerLoss(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	cfg.PeerTimeout = brief
	cfg, network := OverReorder(cfg, reorder.Options{})
	met, done := NewBarrier(2), NewBarrier(2)
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		defer func() { done(); _ = pe.Close() }() // the two cannot take their leave
		ctx, s := t.Context(), NewStream(pe)
		defer s.Close()
		graph, flag, after := stuckGraph(ctx, s)
		defer graph.Close()
		met()
		if pe.Rank() == 1 {
			return
		}
		network.Hold(1)
		s.Post(shmem.WriteValue(flag, 1, 0, 5), shmem.Receive(1, after.Span(0, 1)))
		graph.Launch(s)
		graph.Launch(s)
		s.Synchronize()
		ExpectError(pe.Quiet(ctx), shmem.ErrPeerLost, 1)
		Expect(Contents(flag)[0] == 0 && Contents(after)[0] == 0, "a word was changed")
		ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
		Check(pe.Quiet(ctx))
	})
}

func TestStreamGraphOutlivesItsPE(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		for _, closes := range []bool{true, false} {
			if cfg.Hooks.Endpoint != nil {
				cfg, _ = OverReorder(cfg, reorder.Options{})
			}
			var s *Stream
			var graph Graph
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err := TryJob(ctx, 1, cfg, Guarded(func(pe *shmem.PE) {
				s = NewStream(pe)
				defer s.Close()
				var flag *shmem.Array[uint64]
				graph, flag, _ = stuckGraph(ctx, s)
				graph.Launch(s)
				s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 1))
				s.Post(shmem.Receive(0, flag.Span(0, 1)), shmem.Complete())
				time.Sleep(10 * time.Millisecond)
				Expect(!s.Done(), "the stream has passed its wait")
				if closes {
					Check(pe.Close())
				} else {
					cancel()
				}
				s.Synchronize()
			}))
			if err != nil {
				t.Fatal(err)
			}
			if err := Guarded(func(pe *shmem.PE) {
				s := NewStream(pe)
				graph.Launch(s)
				graph.Launch(s)
				s.Synchronize()
				s.Close()
				graph.Close()
			})(s.PE); err != nil {
				t.Fatal(err)
			}
			if fake, ok := Core(s.PE).Heaps().Memory.GPU().(*standin.GPU); ok {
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
		RunJob(t, 1, cfg, func(pe *shmem.PE) {
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			flag := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
			credit := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
			// A kernel makes each store, so every wait in the host heap is a hand-off of its own.
			pairs := func(n int) *shmem.List {
				return Must(pe.Prepare(slices.Repeat([]shmem.Descriptor{shmem.WriteValue(flag, 0, 0, 1), shmem.WaitValue(credit, 0, shmem.Equal, 0)}, n)...))
			}
			full := s.Capture(func() {
				ExpectError(s.PostList(pairs(trigger.MaxCaptured+1)), shmem.ErrOutOfRange, -1)
				Check(s.PostList(pairs(trigger.MaxCaptured)))
				ExpectError(s.PostList(pairs(1)), shmem.ErrOutOfRange, -1)
			})
			full.Close()
			time.Sleep(20 * time.Millisecond)
			graph := s.Capture(func() { Check(s.PostList(pairs(2))) })
			defer graph.Close()
			graph.Launch(s)
			s.Finish(ctx)
			Expect(Contents(flag)[0] == 1, "the graph did not run")
		})
	}
	t.Run("standin", func(t *testing.T) {
		cfg, _ := WithStandIn(t, Small())
		test(t, cfg)
	})
	t.Run("gpu", func(t *testing.T) { test(t, WithGPU(t, Small())) })
}

func TestGPUStreamNeedsNoSMOverTheNetwork(t *testing.T) {
	cfg := OverFabric(t, WithOpenGPU(t, Small()), "fabric:tcp")
	cfg.Timeout = 5 * time.Second
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		const n = 1 << 17
		ctx, other, s, hog := t.Context(), 1-pe.Rank(), NewStream(pe), NewStream(pe)
		defer s.Close()
		defer hog.Close()
		mine, got, flag := Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 2*n, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
		blocks := 2 * GPUOf(pe).Info().SMs
		buffer, state := Must(gpu.Alloc[uint64](GPUOf(pe), 2*n)), Must(gpu.AllocHost[uint64](GPUOf(pe), 2+blocks))
		defer func() { Check(errors.Join(buffer.Free(), state.Free())) }()
		want := Ramp(uint64(other)<<32, n)
		Check(errors.Join(mine.CopyIn(0, Ramp(uint64(pe.Rank())<<32, n)), buffer.CopyIn(0, Ramp(uint64(pe.Rank())<<32, n))))
		adopted := Must(GPUOf(pe).AdoptStream(s.Real.Handle())) // which is not told of the capture
		graph := s.Capture(func() {
			Check(pe.Post(adopted, shmem.Get(got.Span(n, n), mine, other, 0), shmem.Send(other, shmem.OnGPU(buffer, 0, n)), shmem.Receive(other, shmem.OnGPU(buffer, n, n)), shmem.Quiet()))
		})
		defer graph.Close()
		Check(pe.Barrier(ctx))
		words := state.Slice()
		if pe.Rank() == 0 {
			Check(Must(hog.Module.Kernel("hog")).Launch(hog.Real, gpu.Shape{Grid: blocks, Block: 1024}, state))
			for b := 0; b < blocks && !hog.Done(); b += int(atomic.LoadUint64(&words[2+b])) {
			}
		}
		Check(pe.Barrier(ctx))
		s.Post(shmem.PutSignal(got, other, 0, mine.Span(0, n), shmem.Signal{Word: flag, Value: 1, Add: true}), shmem.WaitValue(flag, 0, shmem.Equal, 1))
		graph.Launch(s)
		s.Finish(ctx)
		Check(pe.Barrier(ctx))
		atomic.StoreUint64(&words[0], 1)
		hog.Synchronize()
		Expect(atomic.LoadUint64(&words[1]) == 0, "the streams waited for an SM")
		received := make([]uint64, n)
		Check(buffer.CopyOut(received, n))
		ExpectEqual("the put and the get", Contents(got), slices.Concat(want, want))
		ExpectEqual("the message", received, want)
	})
}

// The driver blocks a caller whose stream has too much queued, and must still take the proxy's copies.
func TestGPUStreamQueuedFarAhead(t *testing.T) {
	cfg := OverFabric(t, WithOpenGPU(t, Small()), "fabric:tcp")
	cfg.Timeout = 2 * time.Second
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		const posts = 5000
		ctx, s := t.Context(), NewStream(pe)
		defer s.Close()
		flag, sum := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
		if pe.Rank() == 1 {
			time.Sleep(200 * time.Millisecond)
			s.Post(shmem.WriteValue(flag, 0, 0, 1))
		}
		for i := 0; pe.Rank() == 0 && i < posts; i++ {
			s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 1))
			s.Accumulate(sum, flag, 1)
		}
		s.Finish(ctx)
		Check(pe.Barrier(ctx))
		Expect(pe.Rank() == 1 || Contents(sum)[0] == posts, "the sum is %v", Contents(sum))
	})
}

// A waiting stream takes up one of the GPU's 32 hardware queues, and the proxy's copies need some too.
func TestGPUStreamsOutnumberTheHardwareQueues(t *testing.T) {
	cfg := OverFabric(t, WithOpenGPU(t, Small()), "fabric:tcp")
	cfg.Timeout, cfg.Logger = time.Second, slog.New(slog.DiscardHandler)
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		flag, round := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device)), uint64(0)
		var streams []*Stream
		for range 80 {
			streams = append(streams, NewStream(pe))
			defer streams[len(streams)-1].Close()
		}
		together := func(streams []*Stream) error {
			round++
			for _, s := range streams {
				s.Post(shmem.WaitValue(flag, 0, shmem.Equal, round))
			}
			time.Sleep(2 * time.Millisecond)
			Check(flag.P(0, 0, round))
			for _, s := range streams {
				s.Synchronize()
			}
			return pe.Acknowledge()
		}
		for _, n := range []int{1, 16, len(streams)} {
			for first := 0; first < len(streams); first += n {
				err := together(streams[first:][:n])
				Expect(err == nil, "%d streams from number %d on: %v", n, first, err)
			}
		}
	})
}

func TestGPUStreamIdleGraphUsesAlmostNoCPU(t *testing.T) {
	cfg := WithOpenGPU(t, Small())
	cfg.Transport = "ipc"
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		s := NewStream(pe)
		defer s.Close()
		word := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		graph := s.Capture(func() { s.Post(shmem.WriteValue(word, 0, 0, 1)) }) // which the host does
		defer graph.Close()
		graph.Launch(s)
		s.Finish(t.Context())
		time.Sleep(200 * time.Millisecond)
		used := func() time.Duration {
			var usage unix.Rusage
			Check(unix.Getrusage(unix.RUSAGE_SELF, &usage))
			return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		}
		before := used()
		time.Sleep(time.Second)
		spent := used() - before
		t.Logf("%v of CPU in a second", spent)
		Expect(spent < 150*time.Millisecond, "an idle PE used %v of CPU in a second", spent)
		graph.Launch(s)
		s.Finish(t.Context())
	})
}

// unchecked makes a list as PE.Post does, without the check of Prepare.
func unchecked(pe *shmem.PE, descriptors ...shmem.Descriptor) *shmem.List {
	untyped := unsafe.Slice((*stream.Descriptor)(unsafe.Pointer(&descriptors[0])), len(descriptors))
	return (*shmem.List)(stream.NewList(Core(pe), untyped...))
}
