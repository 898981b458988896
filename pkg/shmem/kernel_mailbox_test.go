package shmem

import "testing"

// Several threads of each PE wait at once, so that leases open and close around the letters.
func TestConcurrentKernelsDeliverSmallMessagesThemselves(t *testing.T) {
	const talkers, rounds, room = 2, 60, 32
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.run(t, 2, overFabric(t, m.cfg, "fabric:tcp"), func(pe *PE) {
			source := must(Alloc[byte](t.Context(), pe, talkers*room, Device))
			dest, counts := must(Alloc[byte](t.Context(), pe, talkers*room, Device)), must(Alloc[uint64](t.Context(), pe, talkers, Device))
			programs := make([][]kernelStep, talkers)
			for talker := range programs {
				for i := range rounds {
					s := kernelStep{
						op: kernelPutSignal, pe: int32(1 - pe.Rank()), seed: int32(2*i + pe.Rank()), bytes: uint64(4 * (1 + i%3)),
						dest: kernelAddress(dest, talker*room+4*(i%2)), source: kernelAddress(source, talker*room),
						word: kernelAddress(counts, talker), value: 1, how: kernelAdd,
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
			if m.standIn != nil {
				before = m.standIn.Copies.Load()
			}
			m.play(pe, m.threads(), programs...).verify()
			check(pe.Barrier(t.Context()))
			if m.standIn != nil { // through the driver, every add copies its word out
				copies := m.standIn.Copies.Load() - before
				expect(copies < 2*talkers*rounds, "%d copies: no letter was taken", copies)
			}
			expectEqual("counts", contents(counts), []uint64{rounds, rounds})
		})
	})
}

// A lane whose word has come must give up its lease, though the rest of its warp still waits.
func TestConcurrentKernelLanesWaitForWordsOfTheirOwn(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.run(t, 1, m.hostile(), func(pe *PE) {
			words := must(Alloc[uint64](t.Context(), pe, m.pick(3, 32), Device))
			programs := make([][]kernelStep, words.Len())
			for i := range programs {
				programs[i] = []kernelStep{kernelWaitFor(kernelAddress(words, i), 1)}
			}
			script := m.play(pe, m.threads(), programs...)
			for i := range programs {
				script.reach(i, 0)
			}
			for i := range programs {
				check(words.Put(0, i, []uint64{1}))
				check(pe.Quiet(t.Context()))
			}
			script.verify()
		})
	})
}
