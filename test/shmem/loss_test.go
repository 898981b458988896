package shmem_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// brief is a peer timeout that a loaded machine does not reach by itself.
const brief = time.Second

func TestSilentPeersAreLostAndTheRestGoOn(t *testing.T) {
	t.Parallel()
	const pes, n = 9, 1 << 17
	cfg, _ := WithStandIn(t, Small())
	cfg.PeerTimeout, cfg.HeapSize, cfg.HostHeapSize = brief, 4<<20, 4<<20
	cfg, network := OverReorder(cfg, reorder.Options{})
	met, done := NewBarrier(pes), NewBarrier(pes)
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		arrays := []*shmem.Array[uint64]{Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Host)), Must(shmem.Alloc[uint64](ctx, pe, n, shmem.Device))}
		defer func() { done(); _ = pe.Close() }() // those that were cut off cannot take their leave
		met()
		if pe.Rank() < pes-2 { // rank 0 among them
			return
		}
		// Between them, the silent PEs tie up every buffer that a put or a get can use.
		data, other := slices.Repeat([]uint64{7}, n), 2*pes-3-pe.Rank()
		stuck := make(chan error)
		for rank := range pes - 2 {
			network.Hold(rank)
			Check(arrays[0].P(rank, 0, 1))
			for _, a := range arrays {
				for _, call := range []func() error{
					func() error { return a.PutNBI(rank, 0, data[:2000]) },
					func() error { return a.PutNBI(rank, 0, data[:3000]) },
					func() error { return a.GetNBI(make([]uint64, 3000), rank, 0) },
				} {
					go func() {
						var err error
						for i := 0; i < 120 && err == nil; i++ {
							err = call()
						}
						stuck <- err
					}()
				}
			}
		}
		_, err := pe.SignalWait(ctx, arrays[0], 0, shmem.Equal, 99)
		ExpectError(err, shmem.ErrPeerLost, -1)
		Expect(strings.Contains(err.Error(), "has not answered") || strings.Contains(err.Error(), "long silence"), "error %v", err)
		for range 6 * (pes - 2) {
			err := <-stuck
			Expect(err == nil || errors.Is(err, shmem.ErrPeerLost), "error %v", err)
		}
		for _, a := range arrays {
			Check(a.Free(AwaitLosses(ctx, pe, pes-2)))
		}
		for i, memory := range memories {
			a, got := Must(shmem.Alloc[uint64](ctx, pe, n, memory)), make([]uint64, n)
			Expect(Elements(a).Offset(0) != Elements(arrays[i]).Offset(0), "memory that the lost PEs know was handed out again")
			Check(a.Put(other, 0, data[:10]))
			Check(a.Put(other, 10, data[10:]))
			Check(pe.Fence())
			Check(a.Get(ctx, got, other, 0))
			ExpectEqual("between the survivors", got, data)
			Check(a.Free(ctx))
			Expect(Elements(Must(shmem.Alloc[byte](ctx, pe, 1, memory))).Offset(0) == Elements(a).Offset(0), "the survivors' own memory was not reused")
		}
		ExpectError(pe.Barrier(ctx), shmem.ErrPeerLost, -1)
		_, err = shmem.Alloc[byte](ctx, pe, 7<<19, shmem.Host)
		ExpectText(err, "heap is full", "1048576 bytes are out of use")
	})
}

func TestBusyPeerIsNotLost(t *testing.T) {
	t.Parallel()
	cfg, gpu := WithStandIn(t, Small())
	cfg.PeerTimeout = brief
	cfg, _ = OverReorder(cfg, Hostile(t))
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		a := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
		if pe.Rank() == 0 { // its driver is blocked, and its caller away
			gpu.Driver.Lock()
			time.Sleep(3 * brief / 2)
			gpu.Driver.Unlock()
		} else {
			time.Sleep(10 * time.Millisecond)
			Must(shmem.AtomicFetchInc(t.Context(), a, 0, 0))
		}
		Check(pe.Barrier(t.Context()))
	})
}

func TestSurvivorsAllocateWithoutThoseThatClosed(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, 5, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			for _, leaver := range []int{0, 3} {
				Survive(pe, func() (*shmem.Array[int], error) { return shmem.Alloc[int](ctx, pe, 1, shmem.Host) })
				if pe.Rank() == leaver {
					Check(pe.Close())
					return
				}
			}
			count := Survive(pe, func() (*shmem.Array[int], error) { return shmem.Alloc[int](ctx, pe, 1, shmem.Host) })
			Check(shmem.AtomicInc(count, 1, 0))
			Must(shmem.Alloc[int](ctx, pe, 1, shmem.Host))
			Expect(pe.Rank() != 1 || count.Local()[0] == 3, "%d survivors have counted", count.Local()[0])
			_, err := shmem.Alloc[int](ctx, pe, pe.Rank(), shmem.Host)
			ExpectError(err, shmem.ErrMismatch, -1)
			Expect(strings.Contains(err.Error(), "allocates"), "error %v", err)
		})
	})
}

func TestAllPEsFindThatTheFabricMissesOne(t *testing.T) {
	cfg, network := OverReorder(Small(), reorder.Options{})
	met, done := NewBarrier(6), NewBarrier(6)
	RunJob(t, 6, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		word := Must(shmem.Alloc[uint64](ctx, pe, 1<<15, shmem.Host))
		defer func() { done(); _ = pe.Close() }()
		met()
		if pe.Rank() == 1 { // PE 3 has had no traffic with PE 0
			network.Fail(0)
			Check(word.PutNBI(0, 0, word.Local()))
		}
		_, err := shmem.WaitUntil(ctx, word, 0, shmem.Equal, 1)
		ExpectError(err, shmem.ErrPeerLost, -1)
		if pe.Rank() != 0 {
			ExpectError(err, shmem.ErrPeerLost, 0)
			Survive(pe, func() (*shmem.Array[int], error) { return shmem.Alloc[int](ctx, pe, 1, shmem.Host) })
		}
	})
}
