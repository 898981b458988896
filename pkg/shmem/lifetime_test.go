package shmem

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/reorder"
)

func TestFreeThatPeersMayHaveCompletedEndsTheArray(t *testing.T) {
	cfg := small()
	cfg.Transport = "ipc"
	gaveUp, freed := make(chan struct{}), make(chan struct{})
	run(t, 2, cfg, func(pe *PE) {
		a := must(Alloc[int64](t.Context(), pe, 4, Host))
		if pe.Rank() == 0 {
			<-gaveUp
			defer close(freed)
			check(a.Free(t.Context()))
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		err := a.Free(ctx)
		close(gaveUp)
		<-freed
		expectError(err, ErrTimeout, 0)
		expectError(a.P(0, 0, 666), ErrClosed, -1)
		expect(a.Ptr(0) == nil, "Ptr gives memory that PE 0 has freed")
		expectError(a.Free(t.Context()), ErrTimeout, -1) // and not a success that never was
	})
}

func TestAllocZeroesWhatAStrayPutHasWritten(t *testing.T) {
	const n = 5000
	test := func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			ctx := t.Context()
			for _, memory := range memories {
				if pe.checkMemory(memory) != nil {
					continue
				}
				// A C program or a kernel can name any byte of a heap, as this array does.
				whole := &Array[byte]{block{pe: pe, memory: memory, count: int(pe.layout[memory].Usable), size: 1}}
				for round := range 3 {
					if pe.Rank() == 0 {
						time.Sleep(time.Duration(round) * 5 * time.Millisecond) // PE 1 may be in Alloc by then
						check(whole.PutNBI(1, round*(1<<20)+70000, slices.Repeat([]byte{6}, n)))
						check(whole.P(1, round*(1<<20)+300000, 6))
					}
					a := must(Alloc[byte](ctx, pe, 1<<20, memory))
					expectEqual("a new array", contents(a), make([]byte, a.Len()))
				}
			}
		})
	}
	everywhere(t, test)
	t.Run("a shared file", func(t *testing.T) {
		cfg := small()
		cfg.forC = true
		test(t, cfg)
	})
}

// flakyGPU fails the copies to it while broken is set.
type flakyGPU struct {
	device.GPU
	broken atomic.Bool
}

type flakyStream struct {
	device.Stream
	gpu *flakyGPU
}

var errFlaky = errors.New("the copy has failed")

func (g *flakyGPU) Stream() (device.Stream, error) {
	s, err := g.GPU.Stream()
	return flakyStream{s, g}, err
}

func (g *flakyGPU) SharedStream() (device.Stream, error) { return g.Stream() }

func (s flakyStream) CopyIn(dst uint64, src []byte) error {
	if s.gpu.broken.Load() {
		return errFlaky
	}
	return s.Stream.CopyIn(dst, src)
}

func TestFailedRegisterLeavesNothingRegistered(t *testing.T) {
	const n = 64 << 10
	cfg, standIn := withStandIn(t, small())
	gpu := &flakyGPU{GPU: standIn}
	cfg.rig.gpu = gpu
	cfg, network := overReorder(cfg, reorder.Options{})
	run(t, 1, cfg, func(pe *PE) {
		a, buffer := must(Alloc[byte](t.Context(), pe, n, Host)), noise(1, n)
		gpu.broken.Store(true)
		for range ring.MaxBuffers + 1 {
			_, err := pe.register(buffer, ring.Heap{Base: 1 << 40, Size: n})
			expectError(err, errFlaky, -1)
		}
		gpu.broken.Store(false)
		network.Hold(0)
		check(a.Put(0, 0, buffer)) // from a registered buffer it would wait for the network
		clear(buffer)
		network.Resume(0)
		check(pe.Quiet(t.Context()))
		expectEqual("the put", a.Local(), noise(1, n))
	})
}

// A PE whose Alloc has failed between its meetings, and that calls it again, zeroes the array again.
func TestRepeatedAllocCannotEndAnEarlierOne(t *testing.T) {
	run(t, 2, small(), func(pe *PE) {
		if pe.Rank() == 1 {
			first := block{pe: pe, count: 4, size: 8}
			check(first.agreeOnPlace(t.Context(), reflect.TypeFor[int64]()))
			first.release(true)
		}
		_, err := Alloc[int64](t.Context(), pe, 4, Host)
		expectError(err, ErrMismatch, 1-pe.Rank())
		must(Alloc[int64](t.Context(), pe, 4, Host))
	})
}
