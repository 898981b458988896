package shmem

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/standin"
)

// withMappedStreams runs a test in a job with no network, on the stand-in and on a real GPU.
func withMappedStreams(t *testing.T, pes int, test func(ctx context.Context, pe *PE, s *testStream)) {
	cfg := small()
	cfg.Transport, cfg.Timeout = "ipc", 10*time.Second
	job := func(t *testing.T, cfg Config) {
		run(t, pes, cfg, func(pe *PE) {
			s := newTestStream(pe)
			defer s.close()
			check(pe.Barrier(t.Context()))
			test(t.Context(), pe, s)
		})
	}
	t.Run("standin", func(t *testing.T) {
		cfg, _ := withStandIn(t, cfg)
		job(t, cfg)
	})
	t.Run("gpu", func(t *testing.T) { job(t, withOpenGPU(t, cfg)) })
}

// failing returns descriptors that end in ErrMismatch, followed by others.
func failing(pe *PE, after ...Descriptor) []Descriptor {
	return append([]Descriptor{Send(pe.rank, Slice(make([]uint64, 1))), Receive(pe.rank, Slice(make([]uint64, 2))), Complete()}, after...)
}

func TestStreamSignalsNothingAfterAFailure(t *testing.T) {
	withMappedStreams(t, 2, func(ctx context.Context, pe *PE, s *testStream) {
		data, flags, narrow := must(Alloc[uint64](ctx, pe, 3, Device)), must(Alloc[uint64](ctx, pe, 2, Device)), must(Alloc[int32](ctx, pe, 3, Device))
		source := must(Alloc[uint64](ctx, pe, 1, Device))
		check(source.CopyIn(0, []uint64{7}))
		signalled := []Descriptor{PutSignal(data, 1, 2, source.Span(0, 1), Signal{Word: flags, Index: 1, Value: 1 << 40}), WriteValue(narrow, 1, 1, -2)}
		graph := s.capture(func() { s.post(signalled...) })
		defer graph.close()
		if check(pe.Barrier(ctx)); pe.Rank() == 0 {
			s.post(failing(pe, Put(data, 1, 0, Slice([]uint64{42})), Put(data, 1, 1, source.Span(0, 1)), WriteValue(flags, 1, 0, 1))...)
			graph.launch(s)
			s.synchronize()
			expectError(pe.Acknowledge(), ErrMismatch, -1)
		}
		check(pe.Barrier(ctx))
		expectEqual("the skipped puts", contents(data)[:2], []uint64{0, 0})
		expectEqual("the flags", contents(flags), []uint64{0, 0})
		expectEqual("the 32-bit words", contents(narrow), []int32{0, 0, 0})
		if check(pe.Barrier(ctx)); pe.Rank() == 0 {
			graph.launch(s)
			s.finish(ctx)
		}
		if check(pe.Barrier(ctx)); pe.Rank() == 1 {
			expect(contents(data)[2] == 7, "the put after Acknowledge is missing")
			expectEqual("the flags after Acknowledge", contents(flags), []uint64{0, 1 << 40})
			expectEqual("the 32-bit words after Acknowledge", contents(narrow), []int32{0, -2, 0})
		}
	})
}

func TestStreamSignalsNothingAfterClose(t *testing.T) {
	cfg, gpu := withStandIn(t, small())
	cfg.Transport = "ipc"
	met := kernelMeeting(2)
	run(t, 2, cfg, func(pe *PE) {
		flag, s := must(Alloc[uint64](t.Context(), pe, 1, Device)), newTestStream(pe)
		defer s.close()
		graph := s.capture(func() { s.post(WriteValue(flag, 1, 0, 1)) })
		defer graph.close()
		if check(pe.Barrier(t.Context())); pe.Rank() == 0 {
			check(pe.Close())
			graph.launch(s)
			s.synchronize()
		}
		if met(); pe.Rank() == 1 {
			expect(contents(flag)[0] == 0, "a closed PE has signalled")
		}
	})
	for start := time.Now(); gpu.Live() != 0 && time.Since(start) < 10*time.Second; { // the memory goes after the graph
		time.Sleep(time.Millisecond)
	}
}

func TestStreamPutAndWaitNeedNoHost(t *testing.T) {
	withMappedStreams(t, 2, func(ctx context.Context, pe *PE, _ *testStream) {
		a := must(Alloc[uint64](ctx, pe, 3, Device))
		steps := must(pe.Prepare(PutSignal(a, 1-pe.Rank(), 0, a.Span(1, 1), Signal{Word: a, Index: 2, Value: 1}), WaitValue(a, 2, Equal, 1))).steps(0)
		expect(len(steps) == 3 && steps[0].Length == 8 && steps[1].Store.Size == 8 && steps[2].Unless.Size == 8, "the steps are %+v", steps)
		check(pe.Barrier(ctx))
	})
}

func TestStreamWriteFollowsPutsFromGo(t *testing.T) {
	cfg, gpu := withStandIn(t, small())
	cfg.Transport = "ipc"
	run(t, 1, cfg, func(pe *PE) {
		ctx, s := t.Context(), newTestStream(pe)
		defer s.close()
		data, flag := must(Alloc[uint64](ctx, pe, 4096, Device)), must(Alloc[uint64](ctx, pe, 1, Device))
		write := must(pe.Prepare(WriteValue(flag, 0, 0, 1)))
		expect(write.steps(0)[0].Work == nil, "the host writes though the proxy is idle")
		gpu.Driver.Lock() // which keeps the put in the proxy
		err := data.PutNBI(0, 0, ramp(1, 4096))
		steps := write.steps(0)
		gpu.Driver.Unlock()
		check(err)
		expect(steps[0].Work != nil, "the stream writes ahead of a put")
		check(s.postList(write))
		var last uint64
		s.fake.Launch(func() {
			last = *(*uint64)(pe.memory.GPU().(*standin.GPU).Pointer(pe.deviceHeap.Base + data.b.at(4095)))
		})
		s.finish(ctx)
		expect(last == 4096 && contents(flag)[0] == 1, "after the write, the put's last word was %d", last)
	})
}

func TestStreamWaitsCoverGraphs(t *testing.T) {
	withMappedStreams(t, 1, func(ctx context.Context, pe *PE, s *testStream) {
		other, inbox := newTestStream(pe), must(Alloc[uint64](ctx, pe, 1, Host))
		defer other.close()
		receive := Receive(0, inbox.Span(0, 1))
		receives, completes := other.capture(func() { other.post(receive) }), other.capture(func() { other.post(Complete()) })
		defer receives.close()
		defer completes.close()
		for i, start := range []func(){
			func() { receives.launch(s); s.post(Complete()) },
			func() { s.post(receive); completes.launch(s) },
			func() { other.post(receive); other.synchronize(); s.post(Quiet()) },
		} {
			start()
			time.Sleep(20 * time.Millisecond)
			expect(!s.done(), "wait %d has not covered the receive", i)
			check(runList(t, pe, Send(0, Slice([]uint64{uint64(i + 1)}))))
			s.synchronize()
			expectEqual("the message", contents(inbox), []uint64{uint64(i + 1)})
			check(pe.Quiet(ctx))
		}
	})
}

func TestStreamSkippedCollectiveBreaksItsTeam(t *testing.T) {
	withMappedStreams(t, 1, func(ctx context.Context, pe *PE, s *testStream) {
		first, second := must(pe.World().SplitStrided(ctx, 0, 1, 1)), must(pe.World().SplitStrided(ctx, 0, 1, 1))
		later := s.capture(func() { s.post(OnTeam(second, Sync())) })
		defer later.close()
		s.post(failing(pe, OnTeam(first, Sync()))...)
		later.launch(s)
		s.synchronize()
		expectError(pe.Acknowledge(), ErrMismatch, -1)
		for _, team := range []*Team{first, second} {
			err := team.Sync(ctx)
			expect(err != nil && strings.Contains(err.Error(), "an earlier collective call was interrupted"), "error %v", err)
		}
		check(pe.Barrier(ctx))
	})
}

func TestStreamValuesAdvanceTogether(t *testing.T) {
	withMappedStreams(t, 1, func(ctx context.Context, pe *PE, s *testStream) {
		a := must(Alloc[uint64](ctx, pe, 2, Host))
		graph := s.capture(func() {
			s.post(WriteValue(a, 0, 0, 1).Advancing(1), Complete(), WriteValue(a, 0, 1, 1).Advancing(1))
		})
		defer graph.close()
		s.post(failing(pe)[:2]...)
		graph.launch(s) // fails half way
		graph.launch(s) // is skipped
		s.synchronize()
		expectError(pe.Acknowledge(), ErrMismatch, -1)
		expectEqual("the values", contents(a), []uint64{1, 0})
		graph.launch(s)
		s.finish(ctx)
		expectEqual("the third run's values", contents(a), []uint64{3, 3})
	})
}

func TestMessageAbandonedIsNotReceived(t *testing.T) {
	for kind, name := range []string{"slice", "symmetric"} {
		t.Run(name, func(t *testing.T) {
			cfg, _ := overReorder(small(), reorder.Options{})
			offered, abandoned := kernelMeeting(2), kernelMeeting(2)
			run(t, 2, cfg, func(pe *PE) {
				src, _ := placeWords(t, pe, kind, ramp(1, 2))
				if pe.Rank() == 0 {
					check(runList(t, pe, Send(1, src)))
				} else {
					must(WaitUntil(t.Context(), reserved[uint64](pe, Host, mailboxesAt, mailboxWords), offerCount, Equal, 1))
				}
				if offered(); pe.Rank() == 0 {
					cause := errors.New("another descriptor has failed")
					pe.engine.Fail(cause)
					expectError(pe.Acknowledge(), cause, -1)
				}
				if abandoned(); pe.Rank() == 1 {
					expectError(runList(t, pe, Receive(0, Slice(make([]uint64, 2))), Complete()), ErrPeerLost, 0)
				}
				check(pe.Barrier(t.Context()))
			})
		})
	}
}

func TestMessageMismatchLetsABarrierMeet(t *testing.T) {
	cfg := small()
	cfg.Transport = "ipc"
	run(t, 3, cfg, func(pe *PE) {
		ctx, rank := t.Context(), pe.Rank()
		check(runList(t, pe, [][]Descriptor{{Send(1, Slice(make([]uint64, 1)))}, {Receive(0, Slice(make([]uint64, 2)))}, nil}[rank]...))
		check(pe.Barrier(ctx))
		check(must(Alloc[uint64](ctx, pe, 1, Host)).Free(ctx))
		switch rank {
		case 0:
			expectError(pe.Quiet(ctx), ErrMismatch, 1)
			check(pe.Quiet(ctx))
		case 1:
			expectError(pe.Close(), ErrMismatch, 0)
		}
	})
}

// The driver makes no stream while the caller's next copy to pageable memory waits.
func TestStreamCollectiveMakesNoStreamLate(t *testing.T) {
	cfg, gpu := withStandIn(t, small())
	cfg.Transport = "ipc"
	run(t, 1, cfg, func(pe *PE) {
		s := newTestStream(pe)
		defer s.close()
		a, flag := must(Alloc[uint64](t.Context(), pe, 2, Device)), must(Alloc[uint64](t.Context(), pe, 1, Host))
		check(a.CopyIn(0, []uint64{7, 0}))
		s.post(WaitValue(flag, 0, Equal, 1), OnTeam(pe.World(), AllGather(a.Span(1, 1), a.Span(0, 1))))
		posted := gpu.Live()
		check(flag.P(0, 0, 1))
		s.synchronize()
		expect(gpu.Live() == posted, "%d resources, after %d at the post", gpu.Live(), posted)
		expectEqual("the array", contents(a), []uint64{7, 7})
	})
}
