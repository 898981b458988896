package shmem_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core/stream"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// mappedAndNot runs a job of two PEs that map each other, and one over a network that reorders.
func mappedAndNot(t *testing.T, base Config, body func(t *testing.T, pe *shmem.PE)) {
	base.HostHeapSize = 16 << 20
	mapped := base
	mapped.Transport = "ipc"
	t.Run("ipc", func(t *testing.T) { RunJob(t, 2, mapped, func(pe *shmem.PE) { body(t, pe) }) })
	t.Run("reorder", func(t *testing.T) {
		cfg, _ := OverReorder(base, Hostile(t))
		RunJob(t, 2, cfg, func(pe *shmem.PE) { body(t, pe) })
	})
}

// newPairBarrier is NewBarrier for two PEs, and any number of uses.
func newPairBarrier() func() {
	meeting := make(chan struct{})
	return func() {
		select {
		case meeting <- struct{}{}:
		case <-meeting:
		case <-time.After(WaitLimit):
			Expect(false, "the other PE did not get as far as expected")
		}
	}
}

func TestMessagesOfEveryMethodArriveWhole(t *testing.T) {
	limit := stream.EagerLimit(2)
	mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
		other, heap := 1-pe.Rank(), Must(shmem.Alloc[byte](t.Context(), pe, 2*limit, shmem.Host))
		for _, n := range []int{0, 1, 32, 33, 1024, 1025, 16 << 10, 16<<10 + 1, 64<<10 + 3, limit, limit + 1} {
			for _, symmetric := range []bool{false, true} {
				mine, got := Noise(uint64(2*n+pe.Rank()), n), make([]byte, n+1)
				src := shmem.Slice(mine)
				if symmetric {
					copy(heap.Local()[1:], mine)
					src = heap.Span(1, n)
				}
				Check(RunList(t, pe, shmem.Send(other, src), shmem.Receive(other, shmem.Slice(got[:n])), shmem.Complete()))
				ExpectEqual("the message, and the byte after it", got, append(Noise(uint64(2*n+other), n), 0))

				clear(got)
				ExpectError(RunList(t, pe, shmem.Receive(other, shmem.Slice(got)), shmem.Send(other, src), shmem.Complete()), shmem.ErrMismatch, other)
				ExpectEqual("the destination of another length", got, make([]byte, n+1))
			}
		}
	})
}

func TestMessagesOutlastTheirNumbers(t *testing.T) {
	cfg := Small()
	cfg.Transport = "ipc"
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		out, in := make([]int, 1), make([]int, 1)
		list := Must(pe.Prepare(shmem.Send(0, shmem.Slice(out)), shmem.Receive(0, shmem.Slice(in)), shmem.Complete()))
		for out[0] = 1; out[0] < 1<<16+10; out[0]++ {
			if err := list.Run(t.Context()); err != nil || in[0] != out[0] {
				t.Errorf("message %d came as %d, with error %v", out[0], in[0], err)
				return
			}
		}
	})
}

func TestMessageOutlivesACancelledWait(t *testing.T) {
	cancelled := newPairBarrier()
	mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
		got := make([]uint64, 3)
		both := Must(pe.Prepare(shmem.Send(1-pe.Rank(), shmem.Slice(Ramp(uint64(10*pe.Rank()), 3))), shmem.Receive(1-pe.Rank(), shmem.Slice(got)), shmem.Complete()))
		if pe.Rank() == 0 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(5*time.Millisecond, cancel)
			err := both.Run(ctx)
			Expect(errors.Is(err, context.Canceled), "error %v", err)
		}
		cancelled()
		if pe.Rank() == 1 {
			Check(both.Run(t.Context())) // while PE 0 makes no call
		}
		cancelled()
		Check(pe.Quiet(t.Context()))
		ExpectEqual("the message", got, Ramp(uint64(10-10*pe.Rank()), 3))
	})
}

func TestReceiveThatTimesOutIsDropped(t *testing.T) {
	cfg := Small()
	cfg.Timeout = 500 * time.Millisecond
	timedOut := newPairBarrier()
	mappedAndNot(t, cfg, func(t *testing.T, pe *shmem.PE) {
		first, second := make([]uint64, 1), make([]uint64, 1)
		if pe.Rank() == 0 {
			err := RunList(t, pe, shmem.Receive(1, shmem.Slice(first)), shmem.Complete())
			ExpectError(err, shmem.ErrTimeout, -1)
			ExpectText(err, "receive of 8 bytes from PE 1")
		}
		timedOut()
		if pe.Rank() == 1 {
			Check(RunList(t, pe, shmem.Send(0, shmem.Slice([]uint64{7}))))
		}
		timedOut()
		if pe.Rank() == 0 {
			Check(RunList(t, pe, shmem.Receive(1, shmem.Slice(second)), shmem.Complete()))
			ExpectEqual("the two destinations", []uint64{first[0], second[0]}, []uint64{0, 7})
		}
		timedOut()
	})
}

func TestMessagesEndWhenThePeerCloses(t *testing.T) {
	mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
		word := shmem.Slice(make([]uint64, 1))
		if pe.Rank() == 1 {
			time.Sleep(20 * time.Millisecond)
			Check(pe.Close())
			return
		}
		ExpectError(RunList(t, pe, shmem.Send(1, shmem.Slice([]uint64{1})), shmem.Receive(1, word), shmem.Complete()), shmem.ErrPeerLost, 1)
		_ = pe.Acknowledge() // the send's bytes may have been on their way
	})
}

func TestMessagesOfConcurrentCallersKeepEachOnesOrder(t *testing.T) {
	const callers, each = 4, 40
	mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
		var running sync.WaitGroup
		var got [callers][]int
		for caller := range callers {
			running.Go(func() {
				for i := range each {
					words := slices.Repeat([]int{caller*each + i}, 9)
					message := []shmem.Descriptor{shmem.Send(1, shmem.Slice(words)), shmem.Receive(0, shmem.Slice(words))}[pe.Rank()]
					if err := RunList(t, pe, message, shmem.Complete()); err != nil || words[0] != words[8] {
						t.Errorf("message %v, with error %v", words, err)
						return
					}
					got[caller] = append(got[caller], words[0])
				}
			})
		}
		running.Wait()
		for _, seen := range got {
			var last [callers]int
			for _, tag := range seen {
				Expect(tag >= last[tag/each], "message %d came after %d", tag, last[tag/each])
				last[tag/each] = tag
			}
		}
		for i, tag := range slices.Sorted(slices.Values(slices.Concat(got[:]...))) {
			Expect(tag == i, "message %d is missing", i)
		}
	})
}

func TestQuietCoversAnotherCallersMessage(t *testing.T) {
	mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
		ctx, started, word := t.Context(), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host)), make([]uint64, 1)
		if pe.Rank() == 1 {
			Check(RunList(t, pe, shmem.Receive(0, shmem.Slice(word)), shmem.Complete()))
			Check(pe.Signal(0, shmem.Signal{Word: started, Value: 1}))
			time.Sleep(20 * time.Millisecond)
			Check(RunList(t, pe, shmem.Send(0, shmem.Slice([]uint64{7})), shmem.Complete()))
			return
		}
		result := make(chan error, 1)
		go func() {
			result <- RunList(t, pe, shmem.Receive(1, shmem.Slice(word)), shmem.Send(1, shmem.Slice([]uint64{1})), shmem.Complete())
		}()
		Must(pe.SignalWait(ctx, started, 0, shmem.Equal, 1))
		Check(pe.Quiet(ctx))
		ExpectEqual("the message after a quiet", word, []uint64{7})
		Check(<-result)
	})
}

// The race detector judges this one.
func TestMessageOrdersBothOfItsEnds(t *testing.T) {
	var beforeSend, beforeReceive [3]int
	mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
		heap := Must(shmem.Alloc[byte](t.Context(), pe, 4096, shmem.Host))
		for i, span := range []shmem.Span[byte]{heap.Span(0, 8), heap.Span(0, 4096), shmem.Slice(make([]byte, 300<<10))} {
			if pe.Rank() == 0 {
				beforeSend[i]++
				Check(RunList(t, pe, shmem.Send(1, span), shmem.Complete()))
			} else {
				beforeReceive[i]++
				Check(RunList(t, pe, shmem.Receive(0, span), shmem.Complete()))
			}
			Expect(beforeSend[i] == beforeReceive[i], "message %d has passed an earlier store", i)
		}
	})
}
