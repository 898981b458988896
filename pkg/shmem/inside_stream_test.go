package shmem

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/core/inside"
)

func (s *testStream) enqueue(p inside.Post) {
	if s.fake != nil {
		check(s.pe.enqueue(s.fake, 1, p))
		return
	}
	check(inside.Enqueue(s.pe, s.real.Handle(), p))
}

func TestStreamCallsOfTheCLibrary(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			const n = 40000
			ctx, other, s := t.Context(), 1-pe.Rank(), newTestStream(pe)
			defer s.close()
			out, in := must(Alloc[uint64](ctx, pe, n, Device)), must(Alloc[uint64](ctx, pe, n, Device))
			check(out.CopyIn(0, ramp(uint64(pe.Rank()), n)))
			check(pe.Barrier(ctx))

			var queued, ended, failed atomic.Int32
			post := func(p inside.Post) {
				if p.Failed = func(error) { failed.Add(1) }; p.Work != nil {
					p.Queued = func() func() { queued.Add(1); return func() { ended.Add(1) } }
				}
				s.enqueue(p)
			}
			post(inside.Post{Descriptors: []Descriptor{Put(in, other, 0, out.Span(0, n))}, Blocking: true})
			s.accumulate(out, out, 1)
			g := s.capture(func() { post(inside.Post{Work: func() error { return pe.Barrier(ctx) }}) })
			defer g.close()
			g.launch(s)
			s.finish(ctx)
			expectEqual("the blocking put", contents(in), ramp(uint64(other), n))
			expect(queued.Load() == 0 && failed.Load() == 0, "%d queued and %d failed", queued.Load(), failed.Load())
			check(pe.Barrier(ctx))

			posted := make(chan struct{})
			post(inside.Post{Work: func() error { <-posted; return ErrMismatch }})
			post(inside.Post{Work: func() error { t.Error("work ran after an error"); return nil }})
			close(posted)
			s.synchronize()
			expect(failed.Load() == 2 && ended.Load() == 2, "%d failed and %d ended", failed.Load(), ended.Load())
			expect(errors.Is(pe.Quiet(ctx), ErrMismatch), "the error does not stick")
			expect(errors.Is(pe.Acknowledge(), ErrMismatch), "there was no error to clear")
		})
	})
}
