package shmem

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/rails"
)

func TestPausedPeerLeavesRoomForTheOthers(t *testing.T) {
	cfg, network := overReorder(small(), reorder.Options{})
	var met sync.WaitGroup
	met.Add(3)
	run(t, 3, cfg, func(pe *PE) {
		a := must(Alloc[uint64](t.Context(), pe, 1<<18, Host))
		met.Done()
		met.Wait()
		switch pe.Rank() {
		case 0:
			network.Hold(2)
			defer network.Resume(2)
			for range 300 {
				check(a.PutFromNBI(2, 0, a, 1<<17, 1<<17))
			}
			for range 20 {
				check(a.Put(2, 0, []uint64{1}))
				must(pe.SignalWait(t.Context(), a, 1, Equal, 0)) // so that the next put is sent at once
			}
			check(a.PutSignalFrom(1, 1<<17, a, 1<<17, 1<<17, Signal{Word: a, Value: 1}))
			must(pe.SignalWait(t.Context(), a, 0, Equal, 1))
		case 1:
			must(pe.SignalWait(t.Context(), a, 0, Equal, 1))
			check(a.Put(0, 0, []uint64{1}))
		}
	})
}

func TestPutSucceedsWhenItsTargetThenCloses(t *testing.T) {
	for seed := range uint64(10) {
		cfg, _ := withStandIn(t, small())
		cfg, _ = overReorder(cfg, reorder.Options{Seed: seed, MaxDelay: 300 * time.Microsecond})
		run(t, 2, cfg, func(pe *PE) {
			src, dst := must(Alloc[byte](t.Context(), pe, 32<<10, Host)), must(Alloc[byte](t.Context(), pe, 32<<10, Device))
			flag := must(Alloc[uint64](t.Context(), pe, 1, Device))
			want := bytes.Repeat([]byte{7}, src.Len())
			if pe.Rank() == 0 {
				check(dst.PutSignal(1, 0, append(src.Local()[:0], want...), Signal{Word: flag, Value: 1}))
				return
			}
			must(pe.SignalWait(t.Context(), flag, 0, Equal, 1))
			expectEqual("data", contents(dst), want)
			check(pe.Close())
		})
	}
}

// faultyRail refuses writes to some peers, with an error or for ever.
type faultyRail struct {
	transport.Endpoint
	err   error
	peers *atomic.Uint32 // a bit for each
}

func (r faultyRail) Post(ops []transport.Op) (int, error) {
	for i, op := range ops {
		if op.Kind == transport.Write && r.peers.Load()>>op.Peer&1 != 0 {
			return i, r.err
		}
		if n, err := r.Endpoint.Post(ops[i : i+1]); n == 0 {
			return i, err
		}
	}
	return len(ops), nil
}

// overFaultyRail puts n PEs on two rails, of which the second fails for the peers named later.
func overFaultyRail(n int, err error) (Config, *atomic.Uint32) {
	cfg, peers := small(), new(atomic.Uint32)
	first, second := reorder.New(reorder.Options{}), reorder.New(reorder.Options{})
	var endpoints []transport.Endpoint
	for range n {
		endpoints = append(endpoints, must(rails.Join([]transport.Endpoint{first.Open(), faultyRail{second.Open(), err, peers}}, "split")))
	}
	cfg.rig.endpoint = func(rank int) transport.Endpoint { return endpoints[rank] }
	return cfg, peers
}

func TestCutRailEndsWaitsOnBothSides(t *testing.T) {
	cfg, cut := overFaultyRail(2, errors.New("retry exceeded"))
	met := kernelMeeting(2)
	run(t, 2, cfg, func(pe *PE) {
		a := must(Alloc[uint64](t.Context(), pe, 1<<17, Host))
		if met(); pe.Rank() == 0 {
			cut.Store(1 << 1)
			err := errors.Join(a.PutNBI(1, 0, a.Local()), pe.Quiet(t.Context()))
			expectError(err, ErrPeerLost, 1)
			expect(strings.Contains(err.Error(), "rail 1"), "%q does not name the rail", err)
			return
		}
		_, err := pe.SignalWait(t.Context(), a, 0, Equal, 1)
		expectError(err, ErrPeerLost, 0)
	})
}

func TestLostPeersGiveBackWhatRailsHadQueued(t *testing.T) {
	cfg, silent := overFaultyRail(4, nil)
	met, data := kernelMeeting(4), make([]byte, 4<<20)
	run(t, 4, cfg, func(pe *PE) {
		a := must(Alloc[byte](t.Context(), pe, len(data), Host))
		if met(); pe.Rank() != 0 {
			return
		}
		silent.Store(1<<1 | 1<<2)
		for _, rank := range []int{1, 2} { // between them they hold every buffer
			check(a.Put(rank, 0, data))
			pe.engine.Left(rank)
		}
		expectError(pe.Acknowledge(), ErrPeerLost, 1)
		check(a.Put(3, 0, data))
		check(pe.Quiet(t.Context()))
	})
}
