package core_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// A PE whose Alloc has failed between its sync rounds, and that calls it again, zeroes the array again.
func TestRepeatedAllocCannotEndAnEarlierOne(t *testing.T) {
	RunJob(t, 2, Small(), func(pe *shmem.PE) {
		if pe.Rank() == 1 {
			first := core.NewAllocCall[int64](Core(pe), 4)
			Check(first.AgreeOnOffset(t.Context()))
			first.Release()
		}
		_, err := shmem.Alloc[int64](t.Context(), pe, 4, shmem.Host)
		ExpectError(err, shmem.ErrMismatch, 1-pe.Rank())
		Must(shmem.Alloc[int64](t.Context(), pe, 4, shmem.Host))
	})
}

func TestInterruptedAllocationEndsAlikeOnAllSurvivors(t *testing.T) {
	// PE 0 hears of the loss while it waits for PE 1, which either has all the sync messages by then, or comes later.
	for _, late := range []bool{false, true} {
		cfg, network := OverReorder(Small(), reorder.Options{})
		met, entered, ended, done := NewBarrier(3), NewBarrier(3), NewBarrier(2), NewBarrier(3)
		RunJob(t, 3, cfg, func(pe *shmem.PE) {
			ctx := t.Context()
			alloc := func() (*shmem.Array[int], error) { return shmem.Alloc[int](ctx, pe, 1, shmem.Host) }
			lose := func() { Core(pe).Engine().Peers.Lose(2, &shmem.PeerError{Rank: 2, Err: shmem.ErrPeerLost}, true) }
			// The last of an allocation's sync rounds decides it.
			var x *shmem.Array[int]
			call := core.NewAllocCall[int](Core(pe), 1)
			finish := func(ctx context.Context) error {
				made, err := call.Finish(ctx)
				x = (*shmem.Array[int])(made)
				return err
			}
			Check(call.AgreeOnOffset(ctx))
			defer done()
			met()
			if pe.Rank() == 2 {
				if !late {
					network.Hold(0)
				}
				short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
				defer cancel()
				err := finish(short)
				entered()
				ExpectError(err, shmem.ErrTimeout, -1)
				return
			}
			entered()
			if pe.Rank() == 1 && late {
				ended()
			}
			var err error
			if pe.Rank() == 0 {
				time.AfterFunc(100*time.Millisecond, lose)
				err = finish(ctx)
				network.Resume(0)
				ended()
			} else {
				err = finish(ctx)
				if !late {
					ended()
				}
			}
			lose()
			if late {
				ExpectError(err, shmem.ErrPeerLost, 2)
			}
			AwaitLosses(ctx, pe, 1)
			if err != nil {
				x = Must(alloc())
			}
			y := Must(alloc())
			Check(x.P(1-pe.Rank(), 0, 5))
			Must(shmem.WaitUntil(ctx, x, 0, shmem.Equal, 5))
			Expect(y.Local()[0] == 0, "the put hit the wrong array")
			Check(y.Free(ctx))
		})
	}
}

func TestHeldPutNeverLandsInANewArray(t *testing.T) {
	t.Parallel()
	const n = 64 << 10
	cfg := Small()
	cfg.PeerTimeout = time.Second
	cfg, network := OverReorder(cfg, reorder.Options{})
	met, sent, done := NewBarrier(3), NewBarrier(3), NewBarrier(3)
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		old := Must(shmem.Alloc[byte](ctx, pe, n, shmem.Host))
		defer func() { done(); _ = pe.Close() }()
		met()
		if pe.Rank() == 2 {
			network.Hold(1)
			Check(old.PutNBI(1, 0, Noise(1, n)))
			short, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			ExpectError(pe.Quiet(short), shmem.ErrTimeout, 1)
			ExpectError(old.Free(short), shmem.ErrTimeout, 1) // it stays allocated while the put may land
			Core(pe).Engine().Errors.Interrupt(errors.New("paused"))
			sent()
			return
		}
		sent()
		Core(pe).Engine().Peers.Lose(2, &shmem.PeerError{Rank: 2, Err: shmem.ErrPeerLost}, true)
		AwaitLosses(ctx, pe, 1)
		if pe.Rank() == 1 { // as if an interrupted call had left the heaps unlike
			Core(pe).TakeHostMemory(1000)
		}
		time.AfterFunc(20*time.Millisecond, func() { network.Resume(1) })
		Check(old.Free(ctx))
		fresh := Survive(pe, func() (*shmem.Array[byte], error) { return shmem.Alloc[byte](ctx, pe, n, shmem.Host) })
		Expect(Elements(fresh).Offset(0) == n+1024, "the new array is at %d", Elements(fresh).Offset(0))
		Must(shmem.Alloc[byte](ctx, pe, 0, shmem.Host))
		ExpectEqual("the new array", fresh.Local(), make([]byte, n))
	})
}

func TestSegmentThatOnlySomePEsHaveIsDropped(t *testing.T) {
	const n = 9 << 20
	base, gpu := WithStandIn(t, Small())
	gpu.UnpinsAtOnce = true
	EachTransport(t, base, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			ctx, other := t.Context(), 1-pe.Rank()
			Check(Core(pe).KeepSegment(ctx, pe.Rank() == 0))
			a := Must(shmem.Alloc[byte](ctx, pe, n, shmem.Host)) // which PE 0 at first places after that segment
			Check(a.Put(other, 0, Noise(uint64(pe.Rank()), n)))
			Check(pe.Barrier(ctx))
			ExpectEqual("the put", a.Local(), Noise(uint64(other), n))
			whole := Core(pe).Heaps().Whole(memref.Host)
			Expect(whole.Len() == 18<<20, "the heap has %d bytes", whole.Len())
		})
	})
}

// The keys of a large job do not fit one sync message.
func TestMergeOfATableThatTakesSeveralRounds(t *testing.T) {
	const pes, width = 5, 1001
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			want, table := Noise(1, pes*width), make([]byte, pes*width)
			copy(table[pe.Rank()*width:][:width], want[pe.Rank()*width:])
			Check(Core(pe).Teams().Merge(t.Context(), "merge", team.GrowthSignature(memref.Host, 0, 0, 0), table))
			ExpectEqual("the table", table, want)
		})
	})
}
