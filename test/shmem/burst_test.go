package shmem_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestBurstsOfConcurrentCallersArriveAndAreCounted(t *testing.T) {
	const callers, each = 4, 6000
	quieted := newPairBarrier()
	mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
		a := Must(shmem.Alloc[uint64](t.Context(), pe, callers*each, shmem.Host))
		for round := uint64(0); round < 2; round++ { // the second follows a quiet that has left nothing to do
			var running sync.WaitGroup
			before := pe.Stats().Peers[1]
			for caller := 0; caller < callers && pe.Rank() == 0; caller++ {
				running.Go(func() {
					var err error
					for i := caller; i < a.Len() && err == nil; i += callers {
						err = a.P(1, i, round<<32+uint64(i))
					}
					if err := errors.Join(err, pe.Quiet(t.Context())); err != nil {
						t.Error(err)
					}
				})
			}
			running.Wait()
			quieted()
			if after := pe.Stats().Peers[1]; pe.Rank() == 0 {
				Check(pe.Quiet(t.Context()))
				Expect(after.Puts-before.Puts == callers*each && after.BytesPut-before.BytesPut == 8*callers*each, "counts %+v after %+v", after, before)
			} else {
				ExpectEqual("the words", a.Local(), Ramp(round<<32, a.Len()))
			}
			quieted()
		}
	})
}

func TestBurstEndsWhenEitherPECloses(t *testing.T) {
	for closing, want := range []error{shmem.ErrClosed, shmem.ErrPeerLost} {
		ended := newPairBarrier()
		mappedAndNot(t, Small(), func(t *testing.T, pe *shmem.PE) {
			defer ended()
			a := Must(shmem.Alloc[uint64](t.Context(), pe, 1024, shmem.Host))
			var closed sync.WaitGroup
			defer closed.Wait()
			if pe.Rank() == closing {
				closed.Go(func() {
					time.Sleep(5 * time.Millisecond)
					_ = pe.Close() // it may find a put under way
				})
			}
			var err error
			for i := 0; pe.Rank() == 0 && err == nil; i++ {
				err = a.P(1, i%1024, 1)
			}
			if pe.Rank() == 0 {
				ExpectError(err, want, -1)
				_ = pe.Acknowledge() // puts may have been on their way
				ExpectError(a.P(1, 0, 1), want, -1)
			}
		})
	}
}

func TestLongStridedTransfersSpanMessagesAndBuffers(t *testing.T) {
	cfg, _ := OverReorder(Small(), Hostile(t))
	cfg.HostHeapSize = 16 << 20
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		roundTripStrided[uint32](t, pe, 16, 9000) // a get fetches the gaps too, in two parts
		roundTripStrided[uint64](t, pe, 2, 6000)
		roundTripStrided[uint64](t, pe, 9, 6000)
	})
}

func roundTripStrided[T uint32 | uint64](t *testing.T, pe *shmem.PE, stride, n int) {
	a := Must(shmem.Alloc[T](t.Context(), pe, stride*n+1, shmem.Host))
	src, want, got := make([]T, 3*n), make([]T, a.Len()), make([]T, 3*n)
	for i := range n {
		src[3*i], want[1+stride*i] = T(i+1), T(i+1)
	}
	Check(a.PutStrided(1-pe.Rank(), 1, stride, src, 3, n))
	Check(pe.Barrier(t.Context()))
	ExpectEqual("the array", a.Local(), want)
	Check(a.GetStrided(t.Context(), got, 3, 1-pe.Rank(), 1, stride, n))
	ExpectEqual("what has come back", got, src)
	Check(pe.Barrier(t.Context()))
}
