package shmem_test

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/rails"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestPausedPeerLeavesRoomForTheOthers(t *testing.T) {
	cfg, network := OverReorder(Small(), reorder.Options{})
	var met sync.WaitGroup
	met.Add(3)
	RunJob(t, 3, cfg, func(pe *shmem.PE) {
		a := Must(shmem.Alloc[uint64](t.Context(), pe, 1<<18, shmem.Host))
		met.Done()
		met.Wait()
		switch pe.Rank() {
		case 0:
			network.Hold(2)
			defer network.Resume(2)
			for range 300 {
				Check(a.PutFromNBI(2, 0, a, 1<<17, 1<<17))
			}
			for range 20 {
				Check(a.Put(2, 0, []uint64{1}))
				Must(pe.SignalWait(t.Context(), a, 1, shmem.Equal, 0)) // so that the next put is sent at once
			}
			Check(a.PutSignalFrom(1, 1<<17, a, 1<<17, 1<<17, shmem.Signal{Word: a, Value: 1}))
			Must(pe.SignalWait(t.Context(), a, 0, shmem.Equal, 1))
			network.Resume(2)
			Check(pe.Quiet(t.Context())) // or PE 2 could close with puts to it under way
		case 1:
			Must(pe.SignalWait(t.Context(), a, 0, shmem.Equal, 1))
			Check(a.Put(0, 0, []uint64{1}))
		}
	})
}

func TestPutSucceedsWhenItsTargetThenCloses(t *testing.T) {
	for attempt := range uint64(10) {
		cfg, _ := WithStandIn(t, Small())
		cfg, _ = OverReorder(cfg, reorder.Options{Seed: testenv.Seed(t) - 1 + attempt, MaxDelay: 300 * time.Microsecond})
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			src, dst := Must(shmem.Alloc[byte](t.Context(), pe, 32<<10, shmem.Host)), Must(shmem.Alloc[byte](t.Context(), pe, 32<<10, shmem.Device))
			flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))
			want := bytes.Repeat([]byte{7}, src.Len())
			if pe.Rank() == 0 {
				Check(dst.PutSignal(1, 0, append(src.Local()[:0], want...), shmem.Signal{Word: flag, Value: 1}))
				return
			}
			Must(pe.SignalWait(t.Context(), flag, 0, shmem.Equal, 1))
			ExpectEqual("data", Contents(dst), want)
			Check(pe.Close())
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
		if op.Kind == transport.WriteImm && r.peers.Load()>>op.Peer&1 != 0 {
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
	cfg, peers := Small(), new(atomic.Uint32)
	first, second := reorder.New(reorder.Options{}), reorder.New(reorder.Options{})
	var endpoints []transport.Endpoint
	for range n {
		endpoints = append(endpoints, Must(rails.Join([]transport.Endpoint{first.Open(), faultyRail{second.Open(), err, peers}}, "split")))
	}
	cfg.Hooks.Endpoint = func(rank int) transport.Endpoint { return endpoints[rank] }
	return cfg, peers
}

func TestCutRailEndsWaitsOnBothSides(t *testing.T) {
	cfg, cut := overFaultyRail(2, errors.New("retry exceeded"))
	met := NewBarrier(2)
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		a := Must(shmem.Alloc[uint64](t.Context(), pe, 1<<17, shmem.Host))
		met()
		if pe.Rank() == 0 {
			cut.Store(1 << 1)
			err := errors.Join(a.PutNBI(1, 0, a.Local()), pe.Quiet(t.Context()))
			ExpectError(err, shmem.ErrPeerLost, 1)
			Expect(strings.Contains(err.Error(), "rail 1"), "%q does not name the rail", err)
			return
		}
		_, err := pe.SignalWait(t.Context(), a, 0, shmem.Equal, 1)
		ExpectError(err, shmem.ErrPeerLost, 0)
	})
}

func TestLostPeersGiveBackWhatRailsHadQueued(t *testing.T) {
	cfg, silent := overFaultyRail(4, nil)
	met, data := NewBarrier(4), make([]byte, 4<<20)
	RunJob(t, 4, cfg, func(pe *shmem.PE) {
		a := Must(shmem.Alloc[byte](t.Context(), pe, len(data), shmem.Host))
		met()
		if pe.Rank() != 0 {
			return
		}
		silent.Store(1<<1 | 1<<2)
		for _, rank := range []int{1, 2} { // between them they hold every buffer
			Check(a.Put(rank, 0, data))
			Core(pe).Engine().Peers.Left(rank)
		}
		ExpectError(pe.Acknowledge(), shmem.ErrPeerLost, 1)
		Check(a.Put(3, 0, data))
		Check(pe.Quiet(t.Context()))
	})
}
