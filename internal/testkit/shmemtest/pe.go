package shmemtest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// Core returns the runtime behind a PE, for tests that inject a failure or look at its state.
func Core(pe *shmem.PE) *core.PE { return (*core.PE)(pe) }

// Elements returns the memory of an array.
func Elements[T any](a *shmem.Array[T]) *memref.Ref { return (*core.Array)(a).Ref() }

// Owner returns the PE that allocated an array.
func Owner[T any](a *shmem.Array[T]) *shmem.PE { return (*shmem.PE)((*core.Array)(a).PE()) }

// GPUOf returns the PE's real GPU, or nil.
func GPUOf(pe *shmem.PE) *gpu.Device {
	d, _ := pe.GPU()
	return d
}

// Contents returns a copy of this PE's elements.
func Contents[T any](a *shmem.Array[T]) []T {
	got := make([]T, a.Len())
	Check(a.CopyOut(got, 0))
	return got
}

// AllocPair is an array in each heap, indexed by Memory.
func AllocPair[T any](t *testing.T, pe *shmem.PE, n int) [2]*shmem.Array[T] {
	return [2]*shmem.Array[T]{Must(shmem.Alloc[T](t.Context(), pe, n, shmem.Host)), Must(shmem.Alloc[T](t.Context(), pe, n, shmem.Device))}
}

// Survive repeats a collective call of the survivors until no further loss interrupts it.
func Survive[T any](pe *shmem.PE, call func() (T, error)) T {
	for {
		_ = pe.Acknowledge()
		if value, err := call(); !errors.Is(err, shmem.ErrPeerLost) {
			return Must(value, err)
		}
	}
}

// AwaitLosses acknowledges losses until the PE knows of that many.
func AwaitLosses(ctx context.Context, pe *shmem.PE, losses int) context.Context {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		gone := slices.DeleteFunc(pe.Stats().Peers, func(p shmem.PeerStats) bool { return p.Err == nil })
		_ = pe.Acknowledge()
		if len(gone) == losses {
			return ctx
		}
		Expect(time.Since(start) < WaitLimit, "%d PEs are lost, want %d", len(gone), losses)
	}
}

// RunList runs descriptors from the CPU.
func RunList(t *testing.T, pe *shmem.PE, descriptors ...shmem.Descriptor) error {
	return Must(pe.Prepare(descriptors...)).Run(t.Context())
}

// Noise returns n bytes that depend only on the seed.
func Noise(seed uint64, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return b
}

// Ramp returns n words that count up from first.
func Ramp(first uint64, n int) []uint64 {
	words := make([]uint64, n)
	for i := range words {
		words[i] = first + uint64(i)
	}
	return words
}

// LockNearWrap is a free lock whose two ticket counters wrap after that many turns.
func LockNearWrap(turns uint64) uint64 { return FreeLock(1<<ring.LockHolderShift - turns) }

// FreeLock is the word of a free lock whose next ticket is that one.
func FreeLock(ticket uint64) uint64 { return ticket<<ring.LockNextShift | ticket }
