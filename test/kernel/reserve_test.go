package kernel_test

import (
	"testing"

	"github.com/warprail/warprail/internal/core/memref"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestKernelRawCommandsCannotWriteTheReserve(t *testing.T) {
	kernelNearAndFar(t, func(t *testing.T, m *kernelMachine, cfg Config) {
		m.Run(t, 1, cfg, func(pe *shmem.PE) {
			for _, place := range []struct {
				memory memref.Memory
				offset uint64
			}{
				{memref.Host, 0}, {memref.Host, 1 << 20}, {memref.Host, memref.StreamReserve + memref.TeamReserve - 8}, // mailboxes, staging buffers, scratch
				{memref.Device, 0}, {memref.Device, memref.StreamReserve - 8},
			} {
				word := Core(pe).Heaps().Reserve(place.memory, place.offset, 8)
				store := kernelStep{op: kernelRawStore, how: int32(memref.Device - place.memory), word: word.Offset(0), value: 666}
				m.play(pe, m.threads(), []kernelStep{store}).verify()
				ExpectError(pe.Quiet(t.Context()), shmem.ErrOutOfRange, -1)
				ExpectError(pe.Acknowledge(), shmem.ErrOutOfRange, -1)
				got := make([]byte, 8)
				Check(Core(pe).Heaps().CopyOut(t.Context(), got, &word, 0))
				ExpectEqual("the reserve", got, make([]byte, 8))
			}
		})
	})
}
