package shmem

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
)

func runList(t *testing.T, pe *PE, descriptors ...Descriptor) error {
	return must(pe.Prepare(descriptors...)).Run(t.Context())
}

// placeWords returns a span of that kind (a slice, the host heap or the device heap) and a way to read it.
func placeWords(t *testing.T, pe *PE, kind int, words []uint64) (Span[uint64], func() []uint64) {
	if kind == 0 {
		return Slice(words), func() []uint64 { return words }
	}
	a := must(Alloc[uint64](t.Context(), pe, len(words), Memory(kind-1)))
	check(a.CopyIn(0, words))
	return a.Span(0, len(words)), func() []uint64 { return contents(a) }
}

func TestMessagesMatchInOrder(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		cfg.HeapSize, cfg.HostHeapSize = 16<<20, 16<<20
		run(t, 3, mixedIfNetwork(cfg), func(pe *PE) {
			next, previous := (pe.Rank()+1)%3, (pe.Rank()+2)%3
			var sends, receives []Descriptor
			var checks []func()
			for _, n := range []int{0, 1, 700, 2*pieceSize/8 + 5} {
				for kinds := range 9 {
					if n > 700 && kinds%3 != 0 && kinds != 8 {
						continue
					}
					tag := uint64(len(sends)) << 32
					src, _ := placeWords(t, pe, kinds%3, ramp(tag+uint64(pe.Rank())<<24, n))
					dst, read := placeWords(t, pe, kinds/3, make([]uint64, n))
					sends, receives = append(sends, Send(next, src)), append(receives, Receive(previous, dst))
					checks = append(checks, func() { expectEqual("a message", read(), ramp(tag+uint64(previous)<<24, n)) })
				}
			}
			check(runList(t, pe, sends...))
			check(runList(t, pe, receives...))
			check(pe.Quiet(t.Context()))
			for _, check := range checks {
				check()
			}
		})
	})
}

func mixedIfNetwork(cfg Config) Config {
	if cfg.rig.endpoint != nil {
		return mixed(cfg)
	}
	return cfg
}

func TestMessagesOutnumberTheStages(t *testing.T) {
	cfg := small()
	cfg.Transport = "ipc"
	const pes, n = stageCount + 3, 5000
	run(t, pes, cfg, func(pe *PE) {
		got := make([]uint64, pes*n)
		for rank := range pes {
			check(runList(t, pe, Send(rank, Slice(ramp(uint64(pe.Rank()*n), n)))))
		}
		for rank := range pes {
			check(runList(t, pe, Receive(rank, Slice(got[rank*n:][:n]))))
		}
		check(pe.Barrier(t.Context()))
		expectEqual("the messages", got, ramp(0, pes*n))
	})
}

func TestMessagesOfUnequalLengthMismatch(t *testing.T) {
	withStreams(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			ctx, other, s := t.Context(), 1-pe.Rank(), newTestStream(pe)
			defer s.close()
			check(pe.Barrier(ctx))
			got := make([]uint64, 4)
			// Only the message from PE 0 is of the wrong length.
			unequal := []Descriptor{Send(other, Slice(ramp(1, 3+pe.Rank()))), Receive(other, Slice(got)), Complete()}
			expectError(runList(t, pe, unequal...), ErrMismatch, other)
			expectEqual("the destination", got, [][]uint64{ramp(1, 4), make([]uint64, 4)}[pe.Rank()])
			s.post(unequal...)
			s.synchronize()
			expectError(pe.Quiet(ctx), ErrMismatch, other)
			expectError(pe.Acknowledge(), ErrMismatch, other)
			s.post(Send(other, Slice(ramp(9, 4))), Receive(other, Slice(got)))
			s.finish(ctx)
			expectEqual("the next message", got, ramp(9, 4))
		})
	})
}

func TestMessageThatIsNeverMatched(t *testing.T) {
	cfg, _ := overReorder(small(), reorder.Options{})
	cfg.Timeout = 500 * time.Millisecond
	done := kernelMeeting(3)
	run(t, 3, cfg, func(pe *PE) {
		defer done()
		word := Slice(make([]uint64, 1))
		if pe.Rank() == 2 {
			check(pe.Close())
		}
		if pe.Rank() != 0 {
			return
		}
		expectError(runList(t, pe, Receive(2, word), Complete()), ErrPeerLost, 2)
		err := runList(t, pe, Send(1, word), Complete())
		expect(errors.Is(err, ErrTimeout) && strings.Contains(err.Error(), "send of 8 bytes to PE 1"), "error %v", err)
		err = runList(t, pe, Send(1, word), Complete())
		expectError(err, ErrTimeout, -1)
		pe.streams.messages.awaitIdle()
		_ = pe.Quiet(t.Context()) // either send may outlast the wait for it
	})
}
