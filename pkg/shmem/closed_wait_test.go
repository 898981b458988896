package shmem

import (
	"testing"
	"time"
)

func TestWaitNamesThePeersThatHaveClosed(t *testing.T) {
	waits := map[string]func(t *testing.T, pe *PE, a *Array[uint64]) error{
		"WaitUntil": func(t *testing.T, _ *PE, a *Array[uint64]) error {
			_, err := WaitUntil(t.Context(), a, 1, Equal, 1)
			return err
		},
		"WaitAny": func(t *testing.T, _ *PE, a *Array[uint64]) error {
			_, err := Condition[uint64]{Array: a, Index: 1, N: 1, Cmp: Equal, Value: 1}.WaitAny(t.Context())
			return err
		},
		"a list": func(t *testing.T, pe *PE, a *Array[uint64]) error {
			return must(pe.Prepare(WaitValue(a, 1, Equal, 1))).Run(t.Context())
		},
	}
	base, _ := withStandIn(t, small())
	eachTransport(t, base, func(t *testing.T, cfg Config) {
		t.Parallel()
		run(t, 2, cfg, func(pe *PE) {
			arrays := []*Array[uint64]{must(Alloc[uint64](t.Context(), pe, 2, Host)), must(Alloc[uint64](t.Context(), pe, 2, Device))}
			if pe.Rank() == 1 {
				for _, a := range arrays {
					check(pe.Signal(0, Signal{Word: a, Value: 7}))
				}
				check(pe.Close())
				return
			}
			failures := make(chan error)
			for _, a := range arrays {
				must(pe.SignalWait(t.Context(), a, 0, Equal, 7)) // what it sent before it closed still counts
				for _, wait := range waits {
					go func() { failures <- wait(t, pe, a) }()
				}
			}
			for range len(arrays) * len(waits) {
				expectError(<-failures, ErrPeerLost, 1)
			}
		})
	})
}

func TestWaitOutlastsOneOfSeveralPeersClosing(t *testing.T) {
	t.Parallel()
	run(t, 3, small(), func(pe *PE) {
		a := must(Alloc[uint64](t.Context(), pe, 1, Host))
		switch pe.Rank() {
		case 0:
			must(pe.SignalWait(t.Context(), a, 0, Equal, 1))
		case 1:
			check(pe.Close())
		case 2:
			time.Sleep(time.Second)
			check(pe.Signal(0, Signal{Word: a, Value: 1}))
		}
	})
}
