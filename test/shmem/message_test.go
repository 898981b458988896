package shmem_test

import (
	"testing"

	"github.com/warprail/warprail/internal/core/stream"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// placeWords returns a span of that kind (a slice, the host heap or the device heap) and a way to read it.
func placeWords(t *testing.T, pe *shmem.PE, kind int, words []uint64) (shmem.Span[uint64], func() []uint64) {
	if kind == 0 {
		return shmem.Slice(words), func() []uint64 { return words }
	}
	a := Must(shmem.Alloc[uint64](t.Context(), pe, len(words), shmem.Memory(kind-1)))
	Check(a.CopyIn(0, words))
	return a.Span(0, len(words)), func() []uint64 { return Contents(a) }
}

func TestMessagesMatchInOrder(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = 16<<20, 16<<20
		RunJob(t, 3, mixedIfNetwork(cfg), func(pe *shmem.PE) {
			next, previous := (pe.Rank()+1)%3, (pe.Rank()+2)%3
			var sends, receives []shmem.Descriptor
			var checks []func()
			for _, n := range []int{0, 1, 700, 2*stream.FragmentSize/8 + 5} {
				for kinds := range 9 {
					if n > 700 && kinds%3 != 0 && kinds != 8 {
						continue
					}
					tag := uint64(len(sends)) << 32
					src, _ := placeWords(t, pe, kinds%3, Ramp(tag+uint64(pe.Rank())<<24, n))
					dst, read := placeWords(t, pe, kinds/3, make([]uint64, n))
					sends, receives = append(sends, shmem.Send(next, src)), append(receives, shmem.Receive(previous, dst))
					checks = append(checks, func() { ExpectEqual("a message", read(), Ramp(tag+uint64(previous)<<24, n)) })
				}
			}
			Check(RunList(t, pe, sends...))
			Check(RunList(t, pe, receives...))
			Check(pe.Quiet(t.Context()))
			for _, check := range checks {
				check()
			}
		})
	})
}

func mixedIfNetwork(cfg Config) Config {
	if cfg.Hooks.Endpoint != nil {
		return Mixed(cfg)
	}
	return cfg
}

func TestMessagesOutnumberTheStages(t *testing.T) {
	cfg := Small()
	cfg.Transport = "ipc"
	const pes = stream.StagingBuffers + 3
	n := stream.EagerLimit(pes)/8 + 1
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		got := make([]uint64, pes*n)
		for rank := range pes {
			Check(RunList(t, pe, shmem.Send(rank, shmem.Slice(Ramp(uint64(pe.Rank()*n), n)))))
		}
		for rank := range pes {
			Check(RunList(t, pe, shmem.Receive(rank, shmem.Slice(got[rank*n:][:n]))))
		}
		Check(pe.Barrier(t.Context()))
		ExpectEqual("the messages", got, Ramp(0, pes*n))
	})
}

func TestMessagesOfUnequalLengthMismatch(t *testing.T) {
	WithStreams(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			ctx, other, s := t.Context(), 1-pe.Rank(), NewStream(pe)
			defer s.Close()
			Check(pe.Barrier(ctx))
			got := make([]uint64, 4)
			// Only the message from PE 0 is of the wrong length.
			unequal := []shmem.Descriptor{shmem.Send(other, shmem.Slice(Ramp(1, 3+pe.Rank()))), shmem.Receive(other, shmem.Slice(got)), shmem.Complete()}
			ExpectError(RunList(t, pe, unequal...), shmem.ErrMismatch, other)
			ExpectEqual("the destination", got, [][]uint64{Ramp(1, 4), make([]uint64, 4)}[pe.Rank()])
			s.Post(unequal...)
			s.Synchronize()
			ExpectError(pe.Quiet(ctx), shmem.ErrMismatch, other)
			ExpectError(pe.Acknowledge(), shmem.ErrMismatch, other)
			s.Post(shmem.Send(other, shmem.Slice(Ramp(9, 4))), shmem.Receive(other, shmem.Slice(got)))
			s.Finish(ctx)
			ExpectEqual("the next message", got, Ramp(9, 4))
		})
	})
}
