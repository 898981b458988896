package shmem

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
)

// brief is a peer timeout that a loaded machine does not reach by itself.
const brief = time.Second

// survive repeats a collective call until the survivors agree on who they are.
func survive[T any](pe *PE, call func() (T, error)) T {
	for {
		_ = pe.Acknowledge()
		if value, err := call(); !errors.Is(err, ErrPeerLost) {
			return must(value, err)
		}
	}
}

func TestSilentPeersAreLostAndTheRestGoOn(t *testing.T) {
	t.Parallel()
	const pes, n = 9, 1 << 17
	cfg, _ := withStandIn(t, small())
	cfg.PeerTimeout, cfg.HeapSize, cfg.HostHeapSize = brief, 4<<20, 4<<20
	cfg, network := overReorder(cfg, reorder.Options{})
	met, done := kernelMeeting(pes), kernelMeeting(pes)
	run(t, pes, cfg, func(pe *PE) {
		ctx := t.Context()
		arrays := []*Array[uint64]{must(Alloc[uint64](ctx, pe, n, Host)), must(Alloc[uint64](ctx, pe, n, Device))}
		defer func() { done(); _ = pe.Close() }() // those that were cut off cannot take their leave
		if met(); pe.Rank() < pes-2 {             // rank 0 among them
			return
		}
		// Between them, the silent PEs tie up every buffer that a put or a get can use.
		data, other := slices.Repeat([]uint64{7}, n), 2*pes-3-pe.Rank()
		stuck := make(chan error)
		for rank := range pes - 2 {
			network.Hold(rank)
			check(arrays[0].P(rank, 0, 1))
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
		_, err := pe.SignalWait(ctx, arrays[0], 0, Equal, 99)
		expectError(err, ErrPeerLost, -1)
		expect(strings.Contains(err.Error(), "has not answered") || strings.Contains(err.Error(), "long silence"), "error %v", err)
		for range 6 * (pes - 2) {
			err := <-stuck
			expect(err == nil || errors.Is(err, ErrPeerLost), "error %v", err)
		}
		for _, a := range arrays {
			check(a.Free(survivors(ctx, pe, pes-2)))
		}
		for i, memory := range memories {
			a, got := must(Alloc[uint64](ctx, pe, n, memory)), make([]uint64, n)
			expect(a.b.offset != arrays[i].b.offset, "memory that the lost PEs know was handed out again")
			check(a.Put(other, 0, data[:10]))
			check(a.Put(other, 10, data[10:]))
			check(pe.Fence())
			check(a.Get(ctx, got, other, 0))
			expectEqual("between the survivors", got, data)
			check(a.Free(ctx))
			expect(must(Alloc[byte](ctx, pe, 1, memory)).b.offset == a.b.offset, "the survivors' own memory was not reused")
		}
		expectError(pe.Barrier(ctx), ErrPeerLost, -1)
		_, err = Alloc[byte](ctx, pe, 7<<19, Host)
		kernelExpectText(err, "heap is full", "1048576 bytes are out of use")
	})
}

// survivors returns ctx once that many losses have been acknowledged.
func survivors(ctx context.Context, pe *PE, losses int) context.Context {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		gone := slices.DeleteFunc(pe.Stats().Peers, func(p PeerStats) bool { return p.Err == nil })
		if _ = pe.Acknowledge(); len(gone) == losses {
			return ctx
		}
		expect(time.Since(start) < kernelPatience, "%d PEs are lost, want %d", len(gone), losses)
	}
}

func TestBusyPeerIsNotLost(t *testing.T) {
	t.Parallel()
	cfg, gpu := withStandIn(t, small())
	cfg.PeerTimeout = brief
	cfg, _ = overReorder(cfg, hostile)
	run(t, 2, cfg, func(pe *PE) {
		a := must(Alloc[uint64](t.Context(), pe, 1, Device))
		if pe.Rank() == 0 { // its driver is blocked, and its caller away
			gpu.Driver.Lock()
			time.Sleep(3 * brief / 2)
			gpu.Driver.Unlock()
		} else {
			time.Sleep(10 * time.Millisecond)
			must(AtomicFetchInc(t.Context(), a, 0, 0))
		}
		check(pe.Barrier(t.Context()))
	})
}

func TestHeldPutNeverLandsInANewArray(t *testing.T) {
	t.Parallel()
	const n = 64 << 10
	cfg := small()
	cfg.PeerTimeout = brief
	cfg, network := overReorder(cfg, reorder.Options{})
	met, sent, done := kernelMeeting(3), kernelMeeting(3), kernelMeeting(3)
	run(t, 3, cfg, func(pe *PE) {
		ctx := t.Context()
		old := must(Alloc[byte](ctx, pe, n, Host))
		defer func() { done(); _ = pe.Close() }()
		if met(); pe.Rank() == 2 {
			network.Hold(1)
			check(old.PutNBI(1, 0, noise(1, n)))
			short, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			expectError(pe.Quiet(short), ErrTimeout, 1)
			expectError(old.Free(short), ErrTimeout, 1) // it stays allocated while the put may land
			pe.engine.Interrupt(errors.New("paused"))
			sent()
			return
		}
		sent()
		pe.engine.Lose(2, &PeerError{Rank: 2, Err: ErrPeerLost}, true)
		survivors(ctx, pe, 1)
		if pe.Rank() == 1 { // as if an interrupted call had left the heaps unlike
			pe.heaps[Host].Alloc(1000)
		}
		time.AfterFunc(20*time.Millisecond, func() { network.Resume(1) })
		check(old.Free(ctx))
		fresh := survive(pe, func() (*Array[byte], error) { return Alloc[byte](ctx, pe, n, Host) })
		expect(fresh.b.offset == n+1024, "the new array is at %d", fresh.b.offset)
		must(Alloc[byte](ctx, pe, 0, Host))
		expectEqual("the new array", fresh.Local(), make([]byte, n))
	})
}

func TestSurvivorsAllocateWithoutThoseThatClosed(t *testing.T) {
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		run(t, 5, cfg, func(pe *PE) {
			ctx := t.Context()
			for _, leaver := range []int{0, 3} {
				survive(pe, func() (*Array[int], error) { return Alloc[int](ctx, pe, 1, Host) })
				if pe.Rank() == leaver {
					check(pe.Close())
					return
				}
			}
			count := survive(pe, func() (*Array[int], error) { return Alloc[int](ctx, pe, 1, Host) })
			check(AtomicInc(count, 1, 0))
			must(Alloc[int](ctx, pe, 1, Host))
			expect(pe.Rank() != 1 || count.Local()[0] == 3, "%d survivors have counted", count.Local()[0])
			_, err := Alloc[int](ctx, pe, pe.Rank(), Host)
			expectError(err, ErrMismatch, -1)
			expect(strings.Contains(err.Error(), "allocates"), "error %v", err)
		})
	})
}

func TestInterruptedAllocationEndsAlikeOnAllSurvivors(t *testing.T) {
	// PE 0 hears of the loss while it waits for PE 1, which either has all the votes by then, or comes later.
	for _, late := range []bool{false, true} {
		cfg, network := overReorder(small(), reorder.Options{})
		met, voted, ended, done := kernelMeeting(3), kernelMeeting(3), kernelMeeting(2), kernelMeeting(3)
		run(t, 3, cfg, func(pe *PE) {
			ctx := t.Context()
			alloc := func() (*Array[int], error) { return Alloc[int](ctx, pe, 1, Host) }
			lose := func() { pe.engine.Lose(2, &PeerError{Rank: 2, Err: ErrPeerLost}, true) }
			// The last of an allocation's meetings decides it.
			x, element := &Array[int]{block{pe: pe, count: 1, size: 8}}, reflect.TypeFor[int]()
			check(x.b.agreeOnPlace(ctx, element))
			defer done()
			if met(); pe.Rank() == 2 {
				if !late {
					network.Hold(0)
				}
				short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
				defer cancel()
				err := x.b.agreeOnZeros(short, element)
				voted()
				expectError(err, ErrTimeout, -1)
				return
			}
			if voted(); pe.Rank() == 1 && late {
				ended()
			}
			var err error
			if pe.Rank() == 0 {
				time.AfterFunc(100*time.Millisecond, lose)
				err = x.b.agreeOnZeros(ctx, element)
				network.Resume(0)
				ended()
			} else if err = x.b.agreeOnZeros(ctx, element); !late {
				ended()
			}
			if lose(); late {
				expectError(err, ErrPeerLost, 2)
			}
			if survivors(ctx, pe, 1); err != nil {
				x = must(alloc())
			}
			y := must(alloc())
			check(x.P(1-pe.Rank(), 0, 5))
			must(WaitUntil(ctx, x, 0, Equal, 5))
			expect(y.Local()[0] == 0, "the put hit the wrong array")
			check(y.Free(ctx))
		})
	}
}

func TestAllPEsFindThatTheFabricMissesOne(t *testing.T) {
	cfg, network := overReorder(small(), reorder.Options{})
	met, done := kernelMeeting(6), kernelMeeting(6)
	run(t, 6, cfg, func(pe *PE) {
		ctx := t.Context()
		word := must(Alloc[uint64](ctx, pe, 1<<15, Host))
		defer func() { done(); _ = pe.Close() }()
		if met(); pe.Rank() == 1 { // PE 3 has had no traffic with PE 0
			network.Fail(0)
			check(word.PutNBI(0, 0, word.Local()))
		}
		_, err := WaitUntil(ctx, word, 0, Equal, 1)
		if expectError(err, ErrPeerLost, -1); pe.Rank() != 0 {
			expectError(err, ErrPeerLost, 0)
			survive(pe, func() (*Array[int], error) { return Alloc[int](ctx, pe, 1, Host) })
		}
	})
}
