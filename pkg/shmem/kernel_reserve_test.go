package shmem

import "testing"

func TestKernelRawCommandsCannotWriteTheReserve(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.run(t, 1, cfg, func(pe *PE) {
			for _, place := range []struct {
				memory Memory
				offset uint64
			}{{Host, mailboxesAt}, {Host, stagesAt}, {Host, reserveSizes[Host] - 8}, {Device, 0}, {Device, streamReserve - 8}} {
				word := reserved[uint64](pe, place.memory, place.offset, 1)
				store := kernelStep{op: kernelRawStore, how: int32(Device - place.memory), word: word.b.offset, value: 666}
				m.play(pe, m.threads(), []kernelStep{store}).verify()
				expectError(pe.Quiet(t.Context()), ErrOutOfRange, -1)
				expectError(pe.Acknowledge(), ErrOutOfRange, -1)
				expectEqual("the reserve", contents(word), []uint64{0})
			}
		})
	})
}
