package shmem_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/core/stream"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func enqueue(s *Stream, p stream.Call) {
	if s.Fake != nil {
		Check(p.Post(Core(s.PE), s.Fake, 1))
		return
	}
	Check(stream.Enqueue(Core(s.PE), s.Real.Handle(), p))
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
				p.Failed = func(error) { failed.Add(1) }
				if p.Work != nil {
					p.Queued = func() func() { queued.Add(1); return func() { ended.Add(1) } }
				}
				enqueue(s, p)
			}
			post(stream.Call{Descriptors: []stream.Descriptor{{Verb: stream.Put, Rank: other, Remote: Elements(in), Local: *Elements(out)}}, Blocking: true})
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
