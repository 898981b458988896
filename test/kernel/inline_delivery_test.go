package kernel_test

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// Several threads of each PE wait at once, so that leases open and close around the inline deliveries.
func TestConcurrentKernelsDeliverSmallMessagesThemselves(t *testing.T) {
	const talkers, rounds, room = 2, 60, 1024
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 2, OverFabric(t, m.Config, "fabric:tcp"), func(pe *shmem.PE) {
			source := Must(shmem.Alloc[byte](t.Context(), pe, talkers*room, shmem.Device))
			dest, counts := Must(shmem.Alloc[byte](t.Context(), pe, talkers*room, shmem.Device)), Must(shmem.Alloc[uint64](t.Context(), pe, talkers, shmem.Device))
			programs := make([][]kernelStep, talkers)
			for talker := range programs {
				for i := range rounds {
					s := kernelStep{
						op: kernelPutSignal, pe: int32(1 - pe.Rank()), seed: int32(2*i + pe.Rank()), bytes: [...]uint64{4, 8, 12, 24, 12, 508, 512}[i%7],
						dest: kerneltest.Address(dest, talker*room+4*(i%2)), source: kerneltest.Address(source, talker*room),
						word: kerneltest.Address(counts, talker), value: 1, how: kernelAdd,
					}
					theirs := s.as(kernelCheck)
					theirs.seed ^= 1
					send, receive := []kernelStep{s.as(kernelFill), s}, []kernelStep{kernelWaitFor(s.word, uint64(i+1)), theirs}
					if pe.Rank() == 1 {
						send, receive = receive, send
					}
					programs[talker] = append(append(programs[talker], send...), receive...)
				}
			}
			var before int64
			if m.StandIn != nil {
				before = m.StandIn.Copies.Load()
			}
			m.play(pe, m.threads(), programs...).verify()
			Check(pe.Barrier(t.Context()))
			if m.StandIn != nil { // through the driver, every add copies its word out
				copies := m.StandIn.Copies.Load() - before
				Expect(copies < 2*talkers*rounds, "%d copies: nothing was delivered inline", copies)
			}
			ExpectEqual("counts", Contents(counts), []uint64{rounds, rounds})
		})
	})
}

// A lane whose word has come must give up its lease, though the rest of its warp still waits.
func TestConcurrentKernelLanesWaitForWordsOfTheirOwn(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Hostile(), func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, m.Pick(3, 32), shmem.Device))
			programs := make([][]kernelStep, words.Len())
			for i := range programs {
				programs[i] = []kernelStep{kernelWaitFor(kerneltest.Address(words, i), 1)}
			}
			script := m.play(pe, m.threads(), programs...)
			for i := range programs {
				script.reach(i, 0)
			}
			for i := range programs {
				Check(words.Put(0, i, []uint64{1}))
				Check(pe.Quiet(t.Context()))
			}
			script.verify()
		})
	})
}
