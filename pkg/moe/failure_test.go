package moe

import (
	"errors"
	"testing"

	"github.com/warprail/warprail/pkg/shmem"
)

// A PE whose kernel has failed raises no flag, so the others are still waiting for it when it closes.
func TestExchangeWaitsInVainForAPEThatFailedAndClosed(t *testing.T) {
	needGPU(t)
	const failing = 1
	all := batches(small, 1, full(small), small.Uniform)
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		sent := make(chan struct{}, small.PEs)
		err := shmem.Run(ctx, small.PEs, jobConfig(transport), func(pe *shmem.PE) error {
			return guarded(func() {
				m := join(pe, small, 2)
				n := m.load(all).N
				if pe.Rank() == failing {
					for range small.PEs - 1 { // a send that met a closed socket would fail for that reason
						<-sent
					}
					check(m.launch("misdirect", m.stream, 1, m.Exchange))
					check(m.DispatchSend(m.stream, m.tokens, m.experts, n))
					expect(m.Wait(ctx, m.stream), shmem.ErrOutOfRange, "put to PE -1")
					check(pe.Close())
				} else {
					err := errors.Join(m.DispatchSend(m.stream, m.tokens, m.experts, n), m.Wait(ctx, m.stream))
					sent <- struct{}{}
					check(err)
					check(m.DispatchReceive(m.stream))
					expect(m.Wait(ctx, m.stream), shmem.ErrPeerLost, "PE 1: peer lost: it has closed")
					expect(pe.Acknowledge(), shmem.ErrPeerLost, "PE 1")
				}
				check(errors.Join(m.stream.Close(), m.tokens.Free(), m.sums.Free(), m.experts.Free(), m.weights.Free()))
			})
		})
		if err != nil {
			t.Errorf("%s: %v", transport, err)
		}
	}
}
