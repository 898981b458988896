package shmem_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/core/trigger"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// expectSteps checks who does a list. want has a letter for each step: h for the host, k for a kernel of one
// block, and K for one of several.
func expectSteps(pe *shmem.PE, want string, descriptors ...shmem.Descriptor) {
	var got []byte
	for _, step := range stepsOf(Must(pe.Prepare(descriptors...))) {
		got = append(got, letterOf(step))
	}
	Expect(string(got) == want, "the steps are %q, not %q", got, want)
}

func letterOf(step trigger.Step) byte {
	switch {
	case step.Work != nil:
		return 'h'
	case step.Launch.Blocks == 1:
		return 'k'
	}
	return 'K'
}

func TestStreamMappedListsNeedNoHost(t *testing.T) {
	testenv.NeedAllMapped(t)
	withMappedStreams(t, 2, func(ctx context.Context, pe *shmem.PE, s *Stream) {
		const n = 1 << 13
		other, a, host := 1-pe.Rank(), Must(shmem.Alloc[uint64](ctx, pe, 4*n, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
		put := func(at, length int) shmem.Descriptor {
			return shmem.PutSignal(a, other, at, a.Span(3*n, length), shmem.Signal{Word: a, Index: 2 * n, Value: 1, Add: true})
		}
		wait := shmem.WaitValue(a, 2*n, shmem.Equal, 1).Advancing(1)
		expectSteps(pe, "", shmem.Complete())
		expectSteps(pe, "k", wait, put(0, 1), shmem.Complete(), shmem.WriteValue(a, other, 1, 1).Advancing(2), shmem.Quiet())
		expectSteps(pe, "K", put(0, n), put(n, n), shmem.Complete(), wait)
		expectSteps(pe, "KK", put(0, n), put(1, n))
		expectSteps(pe, "kK", wait, put(0, n))
		expectSteps(pe, "kk", slices.Repeat([]shmem.Descriptor{wait}, 9)...)
		expectSteps(pe, "h", shmem.Put(a, pe.Rank(), 1, a.Span(0, 2)), shmem.Complete()) // whose ends overlap

		// A Complete goes to the host from a post that leaves it a transfer, up to the next Complete.
		complete := Must(pe.Prepare(shmem.Complete()))
		handsOff := func() bool { return len(Must((*stream.List)(complete).Steps(s.Handle()))) != 0 }
		s.Post(shmem.Put(a, other, 0, host.Span(0, 1)))
		Expect(handsOff(), "a Complete does not cover the host's put")
		Check(s.PostList(complete))
		s.Finish(ctx)
		Expect(!handsOff(), "a Complete goes to the host with nothing pending")
		Check(pe.Barrier(ctx))
	})
}

func TestStreamCopiesOfAnyLengthAndAlignment(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const room = 150_000
			ctx, other, s := t.Context(), 1-pe.Rank(), NewStream(pe)
			defer s.Close()
			bytes := func(n int) *shmem.Array[byte] { return Must(shmem.Alloc[byte](ctx, pe, n, shmem.Device)) }
			mine, inbox, flag := bytes(room), bytes(3*room), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
			theirs, signal, signals := Noise(uint64(other), room), shmem.Signal{Word: flag, Value: 1, Add: true}, uint64(0)
			Check(mine.CopyIn(0, Noise(uint64(pe.Rank()), room)))
			for _, n := range []int{1, 13, 4096, 16 << 10, 16<<10 + 1, 32 << 10, 32<<10 + 1, 140_003} {
				for _, at := range [][2]int{{0, 0}, {3, 3}, {1, 10}} {
					to, from, want := at[0], at[1], make([]byte, 3*room)
					Check(inbox.CopyIn(0, want))
					Check(pe.Barrier(ctx))
					signals += 2
					s.Post(shmem.PutSignal(inbox, other, to, mine.Span(from, n), signal), shmem.PutSignal(inbox, other, room+to, mine.Span(from, n/2), signal),
						shmem.Get(inbox.Span(2*room+to, n), mine, other, from), shmem.Complete(), shmem.WaitValue(flag, 0, shmem.Equal, signals))
					s.Synchronize()
					for i, length := range []int{n, n / 2, n} {
						copy(want[i*room+to:], theirs[from:][:length])
					}
					ExpectEqual("the inbox", Contents(inbox), want)
				}
			}
			Check(pe.Barrier(ctx))
		})
	})
}

func TestStreamCountsRunsAcrossPostsGraphsAndTheCPU(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 1, cfg, func(pe *shmem.PE) {
			const n = 1 << 13
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			a, host := Must(shmem.Alloc[uint64](ctx, pe, 2*n+1, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
			list := Must(pe.Prepare(shmem.PutSignal(a, 0, 1, a.Span(n+1, n), shmem.Signal{Word: a, Value: 10}).Advancing(3),
				shmem.WaitValue(a, 0, shmem.Equal, 10).Advancing(3), shmem.WriteValue(host, 0, 0, 1).Advancing(1)))
			runs := uint64(0)
			each := func(ways ...func()) {
				for _, way := range ways {
					way()
					s.Finish(ctx)
					ExpectEqual("the values", []uint64{Contents(a)[0], Contents(host)[0]}, []uint64{10 + 3*runs, 1 + runs})
					runs++
				}
			}
			post, run := func() { Check(s.PostList(list)) }, func() { Check(list.Run(ctx)) }
			each(post, run, post)
			first, second := s.Capture(post), s.Capture(post)
			defer first.Close()
			defer second.Close()
			launch := func() { first.Launch(s) }
			each(launch, post, run, launch, func() { second.Launch(s) }, run, post)

			s.Post(failing(pe)...)
			launch() // is skipped, with its signal
			s.Synchronize()
			ExpectError(pe.Acknowledge(), shmem.ErrMismatch, -1)
			Expect(Contents(a)[0] == 10+3*(runs-1), "a skipped run has signalled")
			runs++
			each(launch)
		})
	})
}

func TestStreamWaitEndsWhenItsPeersHaveClosed(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	cfg.Transport = "ipc"
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
		if pe.Rank() == 1 {
			Check(pe.Barrier(t.Context()))
			Check(pe.Close())
			return
		}
		s := NewStream(pe)
		defer s.Close()
		graph := s.Capture(func() { s.Post(shmem.WriteValue(flag, 1, 0, 1)) })
		defer graph.Close()
		Check(pe.Barrier(t.Context()))
		s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 1), shmem.WriteValue(flag, 0, 0, 2))
		s.Synchronize()
		ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
		Expect(Contents(flag)[0] == 0, "the stream has written after a failed wait")
		graph.Launch(s)
		s.Synchronize()
		ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
	})
}

func TestStreamCallThatFailsHoldsItsStreamUntilTheJobEnds(t *testing.T) {
	testenv.NeedAllMapped(t)
	cfg, _ := WithStandIn(t, Small())
	cfg.Transport, cfg.Timeout = "ipc", 300*time.Millisecond
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		flag, s := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device)), NewStream(pe)
		defer s.Close()
		for value, name := range []string{"a wait that is met", "a wait that times out"} {
			enqueue(s, stream.Call{Name: name, EndsJob: true, Descriptor: stream.Descriptor{Verb: stream.WaitValue, Value: uint64(value)}, Remote: *Elements(flag)})
		}
		for stream.FailedCall(Core(pe)) == "" {
			Expect(!s.Done(), "the stream has gone on")
			time.Sleep(time.Millisecond)
		}
		Expect(stream.FailedCall(Core(pe)) == "a wait that times out" && !s.Done(), "the failed call is %q, or the stream has gone on", stream.FailedCall(Core(pe)))
		ExpectError(pe.Close(), shmem.ErrTimeout, -1)
		s.Synchronize()
	})
}

func TestStreamWithoutKernelsUsesTheHost(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	gpu.NoJIT = true
	RunJob(t, 3, Mixed(cfg), func(pe *shmem.PE) {
		a, s := Must(shmem.Alloc[uint64](t.Context(), pe, 3, shmem.Device)), NewStream(pe)
		defer s.Close()
		Check(a.CopyIn(0, []uint64{7}))
		list := []shmem.Descriptor{shmem.PutSignal(a, pe.Rank(), 1, a.Span(0, 1), shmem.Signal{Word: a, Index: 2, Value: 1}), shmem.WaitValue(a, 2, shmem.Equal, 1)}
		expectSteps(pe, "h", list...)
		s.Post(list...)
		s.Finish(t.Context())
		ExpectEqual("the array", Contents(a), []uint64{7, 7, 1})
		Check(pe.Barrier(t.Context()))
	})
}

func TestStreamPutsToAMappedPeerNeedNoHostBesideANetwork(t *testing.T) {
	testenv.NeedAllMapped(t)
	withNeighbour(t, func(t *testing.T, cfg Config) {
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			a := Must(shmem.Alloc[uint64](ctx, pe, 3, shmem.Device))
			put := func(rank int, add bool) shmem.Descriptor {
				return shmem.PutSignal(a, rank, 1, a.Span(0, 1), shmem.Signal{Word: a, Index: 2, Value: 1, Add: add})
			}
			if wait := shmem.WaitValue(a, 2, shmem.Equal, 1); pe.Rank() == 0 {
				expectSteps(pe, "h", put(1, true), put(2, false), wait)
				expectSteps(pe, "kh", put(1, false), shmem.Complete(), put(2, false))
				Check(a.CopyIn(0, []uint64{7}))
				s.Post(put(1, false), put(2, false))
				s.Finish(ctx)
			} else {
				s.Post(wait)
				s.Finish(ctx)
				ExpectEqual("the array", Contents(a), []uint64{0, 7, 1})
			}
			Check(pe.Barrier(ctx))
		})
	})
}
