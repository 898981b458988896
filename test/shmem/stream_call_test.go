package shmem_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/core/trigger"
	"github.com/warprail/warprail/internal/device"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

// identified gives a stream the id 1, or an error, and counts the requests for it.
type identified struct {
	trigger.Stream
	asked int
	err   error
}

func (s *identified) ID() (uint64, error) {
	s.asked++
	return 1, s.err
}

func enqueue(s *Stream, p stream.Call) {
	if s.Fake != nil {
		Check(p.Post(Core(s.PE), &identified{Stream: s.Fake}))
		return
	}
	Check(stream.Enqueue(Core(s.PE), s.Real.Handle(), &p))
}

func TestStreamCallsOfTheCLibrary(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const n = 40000
			ctx, other, s := t.Context(), 1-pe.Rank(), NewStream(pe)
			defer s.Close()
			out, in := Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device))
			Check(out.CopyIn(0, Ramp(uint64(pe.Rank()), n)))
			Check(pe.Barrier(ctx))

			var queued, ended, failed atomic.Int32
			post := func(p stream.Call) {
				p.Failed = func(string, error) { failed.Add(1) }
				if p.Work != nil {
					p.Queued = func(*team.Team) func() { queued.Add(1); return func() { ended.Add(1) } }
				}
				enqueue(s, p)
			}
			post(stream.Call{Descriptor: stream.Descriptor{Verb: stream.Put, Rank: other, Local: *Elements(out)}, Remote: *Elements(in), Blocking: true})
			s.Accumulate(out, out, 1)
			g := s.Capture(func() { post(stream.Call{Work: func() error { return pe.Barrier(ctx) }}) })
			defer g.Close()
			g.Launch(s)
			s.Finish(ctx)
			ExpectEqual("the blocking put", Contents(in), Ramp(uint64(other), n))
			Expect(queued.Load() == 0 && failed.Load() == 0, "%d queued and %d failed", queued.Load(), failed.Load())
			Check(pe.Barrier(ctx))

			posted := make(chan struct{})
			post(stream.Call{Work: func() error { <-posted; return shmem.ErrMismatch }})
			post(stream.Call{Work: func() error { t.Error("work ran after an error"); return nil }})
			close(posted)
			s.Synchronize()
			Expect(failed.Load() == 2 && ended.Load() == 2, "%d failed and %d ended", failed.Load(), ended.Load())
			Expect(errors.Is(pe.Quiet(ctx), shmem.ErrMismatch), "the error does not stick")
			Expect(errors.Is(pe.Acknowledge(), shmem.ErrMismatch), "there was no error to clear")
		})
	})
}

// dropsLaunches is a stream that runs no kernel.
type dropsLaunches struct{ trigger.Stream }

func (dropsLaunches) Run(*device.Launch) error { return nil }

func TestStreamCallThatIsOneBlockNeedsNoIDAndNoMemory(t *testing.T) {
	testenv.NeedAllMapped(t)
	cfg, _ := WithStandIn(t, Small())
	cfg.Transport = "ipc"
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		const n = 8 << 10
		ctx, s := t.Context(), NewStream(pe)
		defer s.Close()
		from, to := Elements(Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device))), Elements(Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device)))
		on := &identified{Stream: dropsLaunches{s.Fake}, err: shmem.ErrNotSupported}
		put := func(count int) error {
			call := stream.Call{Name: "put", Descriptor: stream.Descriptor{Verb: stream.PutSignal, Local: from.Sub(0, count)}, Remote: *to, SignalWord: *from}
			return call.Post(Core(pe), on)
		}
		allocations := testing.AllocsPerRun(100, func() { Check(put(8)) })
		Expect(allocations == 0 || race.Enabled, "a call makes %v allocations", allocations) // the detector's pools drop items
		Expect(on.asked == 0, "the id was asked for %d times", on.asked)

		Expect(errors.Is(put(n), on.err), "a launch of several blocks was queued without an id")
		work := stream.Call{Work: func() error { t.Error("work was queued without an id"); return nil }}
		Expect(errors.Is(work.Post(Core(pe), on), on.err), "the error for the id was dropped")
		s.Finish(ctx)
	})
}

// A call's memory is used again by the next, unless a graph or the host still needs it.
func TestStreamCallsKeepTheirOwnOperands(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			const n = 30
			ctx, s := t.Context(), NewStream(pe)
			defer s.Close()
			arrays := []*shmem.Array[uint64]{Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device)), Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Host))}
			want, posted := Ramp(7, n), make(chan struct{})
			Check(pe.Barrier(ctx))
			write := func(first, end int) {
				for i := first; i < end; i++ {
					for _, a := range arrays {
						d := stream.Descriptor{Verb: stream.WriteValue, Rank: 1 - pe.Rank(), Value: want[i]}
						enqueue(s, stream.Call{Descriptor: d, Remote: Elements(a).Sub(i, 1)})
					}
				}
			}
			g := s.Capture(func() { write(0, n/2) })
			defer g.Close()
			enqueue(s, stream.Call{Work: func() error { <-posted; return nil }})
			write(n/2, n)
			close(posted)
			g.Launch(s)
			s.Finish(ctx)
			Check(pe.Barrier(ctx))
			for _, a := range arrays {
				ExpectEqual("the words", Contents(a), want)
			}
		})
	})
}
