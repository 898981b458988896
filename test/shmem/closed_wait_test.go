package shmem_test

import (
	"testing"
	"time"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestWaitNamesThePeersThatHaveClosed(t *testing.T) {
	waits := map[string]func(t *testing.T, pe *shmem.PE, a *shmem.Array[uint64]) error{
		"WaitUntil": func(t *testing.T, _ *shmem.PE, a *shmem.Array[uint64]) error {
			_, err := shmem.WaitUntil(t.Context(), a, 1, shmem.Equal, 1)
			return err
		},
		"WaitAny": func(t *testing.T, _ *shmem.PE, a *shmem.Array[uint64]) error {
			_, err := shmem.Condition[uint64]{Array: a, Index: 1, N: 1, Cmp: shmem.Equal, Value: 1}.WaitAny(t.Context())
			return err
		},
		"a list": func(t *testing.T, pe *shmem.PE, a *shmem.Array[uint64]) error {
			return Must(pe.Prepare(shmem.WaitValue(a, 1, shmem.Equal, 1))).Run(t.Context())
		},
	}
	base, _ := WithStandIn(t, Small())
	EachTransport(t, base, func(t *testing.T, cfg Config) {
		t.Parallel()
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			arrays := []*shmem.Array[uint64]{Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Host)), Must(shmem.Alloc[uint64](t.Context(), pe, 2, shmem.Device))}
			if pe.Rank() == 1 {
				for _, a := range arrays {
					Check(pe.Signal(0, shmem.Signal{Word: a, Value: 7}))
				}
				Check(pe.Close())
				return
			}
			failures := make(chan error)
			for _, a := range arrays {
				Must(pe.SignalWait(t.Context(), a, 0, shmem.Equal, 7)) // what it sent before it closed still counts
				for _, wait := range waits {
					go func() { failures <- wait(t, pe, a) }()
				}
			}
			for range len(arrays) * len(waits) {
				ExpectError(<-failures, shmem.ErrPeerLost, 1)
			}
		})
	})
}

func TestWaitOutlastsOneOfSeveralPeersClosing(t *testing.T) {
	t.Parallel()
	RunJob(t, 3, Small(), func(pe *shmem.PE) {
		a := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		switch pe.Rank() {
		case 0:
			Must(pe.SignalWait(t.Context(), a, 0, shmem.Equal, 1))
		case 1:
			Check(pe.Close())
		case 2:
			time.Sleep(time.Second)
			Check(pe.Signal(0, shmem.Signal{Word: a, Value: 1}))
		}
	})
}
