package kernel_test

import (
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// The lock's holder is a kernel and its waiter is Go, or the other way round.
func TestKernelLockNamesAHolderThatHasClosed(t *testing.T) {
	for name, kernelRank := range map[string]int{"a kernel holds": 1, "a kernel waits": 2} {
		t.Run(name, func(t *testing.T) {
			kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
				done := NewBarrier(2)
				m.Run(t, 3, cfg, func(pe *shmem.PE) {
					ctx := t.Context()
					lock := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
					take := func(want ring.Status) error {
						if pe.Rank() != kernelRank {
							return pe.Lock(ctx, lock, 0)
						}
						m.play(pe, m.threads(), []kernelStep{{op: kernelSetLock, word: kerneltest.Address(lock, 0), want: uint64(want)}}).verify()
						return pe.Quiet(ctx)
					}
					if pe.Rank() == 1 {
						Check(take(ring.OK))
					}
					Check(pe.Barrier(ctx))
					if pe.Rank() == 1 {
						Check(pe.Close())
						return
					}
					defer done()
					if pe.Rank() == 2 {
						ExpectError(take(ring.PeerLost), shmem.ErrPeerLost, 1)
						_ = pe.Acknowledge()
						Check(pe.Close()) // its ticket needs PE 0 until then
					}
				})
			})
		})
	}
}
