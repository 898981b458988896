package shmem

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/transport/reorder"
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
