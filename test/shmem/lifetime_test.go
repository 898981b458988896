package shmem_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestFreeThatPeersMayHaveCompletedEndsTheArray(t *testing.T) {
	cfg := Small()
	cfg.Transport = "ipc"
	gaveUp, freed := make(chan struct{}), make(chan struct{})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		a := Must(shmem.Alloc[int64](t.Context(), pe, 4, shmem.Host))
		if pe.Rank() == 0 {
			<-gaveUp
			defer close(freed)
			Check(a.Free(t.Context()))
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		err := a.Free(ctx)
		close(gaveUp)
		<-freed
		ExpectError(err, shmem.ErrTimeout, 0)
		ExpectError(a.P(0, 0, 666), shmem.ErrClosed, -1)
		Expect(a.Ptr(0) == nil, "Ptr gives memory that PE 0 has freed")
		ExpectError(a.Free(t.Context()), shmem.ErrTimeout, -1) // and not a success that never was
	})
}

func TestAllocZeroesWhatAStrayPutHasWritten(t *testing.T) {
	const n = 5000
	body := func(ctx context.Context, pe *shmem.PE) {
		for _, memory := range memories {
			if Core(pe).Heaps().CheckMemory(memref.Memory(memory)) != nil {
				continue
			}
			// A C program or a kernel can name any byte of a heap, as these puts do.
			Must(shmem.Alloc[byte](ctx, pe, 1, memory)) // the heap's first segment holds all the rest
			whole, rma := Core(pe).Heaps().Whole(memref.Memory(memory)), Core(pe).RMA()
			many, one := memref.OfBytes(slices.Repeat([]byte{6}, n)), memref.OfBytes([]byte{6})
			for round := range 3 {
				if pe.Rank() == 0 {
					time.Sleep(time.Duration(round) * 5 * time.Millisecond) // PE 1 may be in Alloc by then
					Check(rma.Put(1, &whole, round*(1<<20)+70000, &many, nil, false))
					Check(rma.Put(1, &whole, round*(1<<20)+300000, &one, nil, true))
				}
				a := Must(shmem.Alloc[byte](ctx, pe, 1<<20, memory))
				ExpectEqual("a new array", Contents(a), make([]byte, a.Len()))
			}
		}
	}
	Everywhere(t, func(t *testing.T, cfg Config) { RunJob(t, 2, cfg, func(pe *shmem.PE) { body(t.Context(), pe) }) })
	t.Run("a shared file", func(t *testing.T) {
		guarded := Guarded(func(pe *shmem.PE) { body(t.Context(), pe) })
		err := core.Run(t.Context(), 2, core.Config(Small().Config), core.Options{HostHeapFile: true}, func(pe *core.PE) error { return guarded((*shmem.PE)(pe)) })
		if err != nil {
			t.Fatal(err)
		}
	})
}

// flakyGPU fails the copies to it while broken is set.
type flakyGPU struct {
	device.GPU
	broken atomic.Bool
}

var errFlaky = errors.New("the copy has failed")

func (g *flakyGPU) PinnedAddress(memory []byte) (uint64, error) {
	if g.broken.Load() {
		return 0, errFlaky
	}
	return g.GPU.PinnedAddress(memory)
}

func TestFailedRegisterLeavesNothingRegistered(t *testing.T) {
	const n = 64 << 10
	cfg, standIn := WithStandIn(t, Small())
	gpu := &flakyGPU{GPU: standIn}
	cfg.Hooks.GPU = func(int) device.GPU { return gpu }
	cfg, network := OverReorder(cfg, reorder.Options{})
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		a, buffer := Must(shmem.Alloc[byte](t.Context(), pe, n, shmem.Host)), Noise(1, n)
		gpu.broken.Store(true)
		for range ring.MaxBuffers + 1 {
			pinned := memref.OfBytes(buffer)
			_, err := Core(pe).Register(&pinned, 1<<40)
			ExpectError(err, errFlaky, -1)
		}
		gpu.broken.Store(false)
		network.Hold(0)
		Check(a.Put(0, 0, buffer)) // from a registered buffer it would wait for the network
		clear(buffer)
		network.Resume(0)
		Check(pe.Quiet(t.Context()))
		ExpectEqual("the put", a.Local(), Noise(1, n))
	})
}
