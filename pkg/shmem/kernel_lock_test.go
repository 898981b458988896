package shmem

import (
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
)

// The lock's holder is a kernel and its waiter is Go, or the other way round.
func TestKernelLockNamesAHolderThatHasClosed(t *testing.T) {
	for name, kernelRank := range map[string]int{"a kernel holds": 1, "a kernel waits": 2} {
		t.Run(name, func(t *testing.T) {
			kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
				done := kernelMeeting(2)
				m.run(t, 3, cfg, func(pe *PE) {
					ctx := t.Context()
					lock := must(Alloc[uint64](ctx, pe, 1, Host))
					take := func(want ring.Status) error {
						if pe.Rank() != kernelRank {
							return pe.Lock(ctx, lock, 0)
						}
						m.play(pe, m.threads(), []kernelStep{{op: kernelSetLock, word: kernelAddress(lock, 0), want: uint64(want)}}).verify()
						return pe.Quiet(ctx)
					}
					if pe.Rank() == 1 {
						check(take(ring.OK))
					}
					check(pe.Barrier(ctx))
					if pe.Rank() == 1 {
						check(pe.Close())
						return
					}
					defer done()
					if pe.Rank() == 2 {
						expectError(take(ring.PeerLost), ErrPeerLost, 1)
						_ = pe.Acknowledge()
						check(pe.Close()) // its ticket needs PE 0 until then
					}
				})
			})
		})
	}
}
