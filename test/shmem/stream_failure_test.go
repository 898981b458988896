package shmem_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"

	"github.com/warprail/warprail/internal/core/trigger"

	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/shmem"
)

// withMappedStreams runs a test in a job with no network, on the stand-in and on a real GPU.
func withMappedStreams(t *testing.T, pes int, test func(ctx context.Context, pe *shmem.PE, s *Stream)) {
	cfg := Small()
	cfg.Transport, cfg.Timeout = "ipc", 10*time.Second
	job := func(t *testing.T, cfg Config) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			s := NewStream(pe)
			defer s.Close()
			Check(pe.Barrier(t.Context()))
			test(t.Context(), pe, s)
		})
	}
	t.Run("standin", func(t *testing.T) {
		cfg, _ := WithStandIn(t, cfg)
		job(t, cfg)
	})
	t.Run("gpu", func(t *testing.T) { job(t, WithOpenGPU(t, cfg)) })
}

// failing returns descriptors that end in ErrMismatch, followed by others.
func failing(pe *shmem.PE, after ...shmem.Descriptor) []shmem.Descriptor {
	return append([]shmem.Descriptor{shmem.Send(pe.Rank(), shmem.Slice(make([]uint64, 1))), shmem.Receive(pe.Rank(), shmem.Slice(make([]uint64, 2))), shmem.Complete()}, after...)
}

func TestStreamSignalsNothingAfterAFailure(t *testing.T) {
	withMappedStreams(t, 2, func(ctx context.Context, pe *shmem.PE, s *Stream) {
		data, flags, narrow := Must(shmem.Alloc[uint64](ctx, pe, 3, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 2, shmem.Device)), Must(shmem.Alloc[int32](ctx, pe, 3, shmem.Device))
		source := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
		Check(source.CopyIn(0, []uint64{7}))
		signalled := []shmem.Descriptor{shmem.PutSignal(data, 1, 2, source.Span(0, 1), shmem.Signal{Word: flags, Index: 1, Value: 1 << 40}), shmem.WriteValue(narrow, 1, 1, -2)}
		graph := s.Capture(func() { s.Post(signalled...) })
		defer graph.Close()
		Check(pe.Barrier(ctx))
		if pe.Rank() == 0 {
			s.Post(failing(pe, shmem.Put(data, 1, 0, shmem.Slice([]uint64{42})), shmem.Put(data, 1, 1, source.Span(0, 1)), shmem.WriteValue(flags, 1, 0, 1))...)
			graph.Launch(s)
			s.Synchronize()
			ExpectError(pe.Acknowledge(), shmem.ErrMismatch, -1)
		}
		Check(pe.Barrier(ctx))
		ExpectEqual("the skipped puts", Contents(data), []uint64{0, 0, 0})
		ExpectEqual("the flags", Contents(flags), []uint64{0, 0})
		ExpectEqual("the 32-bit words", Contents(narrow), []int32{0, 0, 0})
		Check(pe.Barrier(ctx))
		if pe.Rank() == 0 {
			graph.Launch(s)
			s.Finish(ctx)
		}
		Check(pe.Barrier(ctx))
		if pe.Rank() == 1 {
			Expect(Contents(data)[2] == 7, "the put after Acknowledge is missing")
			ExpectEqual("the flags after Acknowledge", Contents(flags), []uint64{0, 1 << 40})
			ExpectEqual("the 32-bit words after Acknowledge", Contents(narrow), []int32{0, -2, 0})
		}
	})
}

func TestStreamSignalsNothingAfterClose(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	cfg.Transport = "ipc"
	met := NewBarrier(2)
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		flag, s := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device)), NewStream(pe)
		defer s.Close()
		graph := s.Capture(func() { s.Post(shmem.WriteValue(flag, 1, 0, 1)) })
		defer graph.Close()
		Check(pe.Barrier(t.Context()))
		if pe.Rank() == 0 {
			Check(pe.Close())
			graph.Launch(s)
			s.Synchronize()
		}
		met()
		if pe.Rank() == 1 {
			Expect(Contents(flag)[0] == 0, "a closed PE has signalled")
		}
	})
	for start := time.Now(); gpu.Live() != 0 && time.Since(start) < 10*time.Second; { // the memory goes after the graph
		time.Sleep(time.Millisecond)
	}
}

func TestStreamWriteFollowsPutsFromGo(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	cfg.Transport = "ipc"
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		ctx, s := t.Context(), NewStream(pe)
		defer s.Close()
		data, flag := Must(shmem.Alloc[uint64](ctx, pe, 4096, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
		write := Must(pe.Prepare(shmem.WriteValue(flag, 0, 0, 1)))
		Expect(stepsOf(write)[0].Work == nil, "the host writes though the proxy is idle")
		gpu.Driver.Lock() // which keeps the put in the proxy
		err := data.PutNBI(0, 0, Ramp(1, 4096))
		steps := stepsOf(write)
		gpu.Driver.Unlock()
		Check(err)
		Expect(steps[0].Work != nil, "the stream writes ahead of a put")
		Check(s.PostList(write))
		var last uint64
		s.Fake.Launch(func() {
			last = *(*uint64)(Core(pe).Heaps().Memory.GPU().(*standin.GPU).Pointer(Core(pe).Heaps().Device.Base + Elements(data).Offset(4095)))
		})
		s.Finish(ctx)
		Expect(last == 4096 && Contents(flag)[0] == 1, "after the write, the put's last word was %d", last)
	})
}

// A kernel stores to a mapped peer itself, in a job with a network too, and must not overtake the stream's signal.
func TestStreamSignalLandsOnAMappedPeerBeforeTheNextKernel(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	cfg, network := OverReorder(cfg, Hostile(t))
	ready, done := NewBarrier(3), NewBarrier(3)
	RunJob(t, 3, Mixed(cfg), func(pe *shmem.PE) {
		ctx, s := t.Context(), NewStream(pe)
		defer s.Close()
		word := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Device))
		add := shmem.PutSignal(word, 1, 0, word.Span(0, 0), shmem.Signal{Word: word, Value: 5, Add: true})
		for i, post := range []func(){
			func() { s.Post(add) },
			func() {
				work := func() error { return pe.Signal(1, shmem.Signal{Word: word, Value: 5, Add: true}) }
				enqueue(s, stream.Call{Work: work, Targets: []int{1}})
			},
		} {
			ready()
			if pe.Rank() == 0 {
				network.Hold(1)
				time.AfterFunc(100*time.Millisecond, func() { network.Resume(1) })
				post()
				var seen uint64
				s.Fake.Launch(func() {
					seen = atomic.LoadUint64((*uint64)(gpu.Pointer(Core(pe).Heaps().Mapped[1].Device + Elements(word).Offset(0))))
				})
				s.Finish(ctx)
				Expect(seen == 5*uint64(i+1), "after %d adds of 5, the next kernel saw %d", i+1, seen)
			}
			done()
		}
		Check(pe.Barrier(ctx))
	})
}

func TestStreamWaitsCoverGraphs(t *testing.T) {
	withMappedStreams(t, 1, func(ctx context.Context, pe *shmem.PE, s *Stream) {
		other, inbox := NewStream(pe), Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
		defer other.Close()
		receive := shmem.Receive(0, inbox.Span(0, 1))
		receives, completes := other.Capture(func() { other.Post(receive) }), other.Capture(func() { other.Post(shmem.Complete()) })
		defer receives.Close()
		defer completes.Close()
		for i, start := range []func(){
			func() { receives.Launch(s); s.Post(shmem.Complete()) },
			func() { s.Post(receive); completes.Launch(s) },
			func() { other.Post(receive); other.Synchronize(); s.Post(shmem.Quiet()) },
		} {
			start()
			time.Sleep(20 * time.Millisecond)
			Expect(!s.Done(), "wait %d has not covered the receive", i)
			Check(RunList(t, pe, shmem.Send(0, shmem.Slice([]uint64{uint64(i + 1)}))))
			s.Synchronize()
			ExpectEqual("the message", Contents(inbox), []uint64{uint64(i + 1)})
			Check(pe.Quiet(ctx))
		}
	})
}

func TestStreamSkippedCollectiveBreaksItsTeam(t *testing.T) {
	withMappedStreams(t, 1, func(ctx context.Context, pe *shmem.PE, s *Stream) {
		first, second := Must(pe.World().SplitStrided(ctx, 0, 1, 1)), Must(pe.World().SplitStrided(ctx, 0, 1, 1))
		later := s.Capture(func() { s.Post(shmem.OnTeam(second, shmem.Sync())) })
		defer later.Close()
		s.Post(failing(pe, shmem.OnTeam(first, shmem.Sync()))...)
		later.Launch(s)
		s.Synchronize()
		ExpectError(pe.Acknowledge(), shmem.ErrMismatch, -1)
		for _, team := range []*shmem.Team{first, second} {
			err := team.Sync(ctx)
			Expect(err != nil && strings.Contains(err.Error(), "an earlier collective call was interrupted"), "error %v", err)
		}
		Check(pe.Barrier(ctx))
	})
}

func TestStreamValuesAdvanceTogether(t *testing.T) {
	withMappedStreams(t, 1, func(ctx context.Context, pe *shmem.PE, s *Stream) {
		a := Must(shmem.Alloc[uint64](ctx, pe, 2, shmem.Host))
		graph := s.Capture(func() {
			s.Post(shmem.WriteValue(a, 0, 0, 1).Advancing(1), shmem.Complete(), shmem.WriteValue(a, 0, 1, 1).Advancing(1))
		})
		defer graph.Close()
		s.Post(failing(pe)[:2]...)
		graph.Launch(s) // fails half way
		graph.Launch(s) // is skipped
		s.Synchronize()
		ExpectError(pe.Acknowledge(), shmem.ErrMismatch, -1)
		ExpectEqual("the values", Contents(a), []uint64{1, 0})
		graph.Launch(s)
		s.Finish(ctx)
		ExpectEqual("the third run's values", Contents(a), []uint64{3, 3})
	})
}

func TestMessageAbandonedIsNotReceived(t *testing.T) {
	for kind, name := range []string{"eager", "symmetric", "staged"} {
		words := []int{2, stream.EagerLimit(2)/8 + 1}[min(kind, 1)]
		t.Run(name, func(t *testing.T) {
			cfg, _ := OverReorder(Small(), reorder.Options{})
			offered, abandoned := NewBarrier(2), NewBarrier(2)
			RunJob(t, 2, cfg, func(pe *shmem.PE) {
				src, _ := placeWords(t, pe, kind%2, Ramp(1, words))
				if pe.Rank() == 0 {
					Check(RunList(t, pe, shmem.Send(1, src)))
				} else {
					const offer = 0 // a word of PE 0's mailbox, which starts the reserve
					mailbox := Core(pe).Heaps().Reserve(memref.Host, 0, 64)
					mailbox = mailbox.As(8)
					Must(Core(pe).Wait(t.Context(), &core.Condition{Name: "wait", Words: &mailbox, Index: offer, N: 1, Cmp: core.NotEqual}))
				}
				offered()
				if pe.Rank() == 0 {
					cause := errors.New("another descriptor has failed")
					Core(pe).Engine().Errors.Fail(cause)
					ExpectError(pe.Acknowledge(), cause, -1)
				}
				abandoned()
				if pe.Rank() == 1 {
					ExpectError(RunList(t, pe, shmem.Receive(0, shmem.Slice(make([]uint64, words))), shmem.Complete()), shmem.ErrPeerLost, 0)
				}
				Check(pe.Barrier(t.Context()))
			})
		})
	}
}

func TestMessageMismatchLetsABarrierMeet(t *testing.T) {
	cfg := Small()
	cfg.Transport = "ipc"
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		ctx, rank := t.Context(), pe.Rank()
		Check(RunList(t, pe, [][]shmem.Descriptor{{shmem.Send(1, shmem.Slice(make([]uint64, 1)))}, {shmem.Receive(0, shmem.Slice(make([]uint64, 2)))}, nil}[rank]...))
		Check(pe.Barrier(ctx))
		Check(Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host)).Free(ctx))
		switch rank {
		case 0:
			ExpectError(pe.Quiet(ctx), shmem.ErrMismatch, 1)
			Check(pe.Quiet(ctx))
		case 1:
			ExpectError(pe.Close(), shmem.ErrMismatch, 0)
		}
	})
}

// The driver makes no stream while the caller's next copy to pageable memory waits.
func TestStreamCollectiveMakesNoStreamLate(t *testing.T) {
	cfg, gpu := WithStandIn(t, Small())
	cfg.Transport = "ipc"
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		s := NewStream(pe)
		defer s.Close()
		a, flag := Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device)), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		Check(a.CopyIn(0, []uint64{7, 0}))
		s.Post(shmem.WaitValue(flag, 0, shmem.Equal, 1), shmem.OnTeam(pe.World(), shmem.AllGather(a.Span(1, 1), a.Span(0, 1))))
		posted := gpu.Live()
		Check(flag.P(0, 0, 1))
		s.Synchronize()
		Expect(gpu.Live() == posted, "%d resources, after %d at the post", gpu.Live(), posted)
		ExpectEqual("the array", Contents(a), []uint64{7, 7})
	})
}

// stepsOf returns what a stream would be given for the list now.
func stepsOf(l *shmem.List) []trigger.Step { return Must((*stream.List)(l).Steps(0)) }
