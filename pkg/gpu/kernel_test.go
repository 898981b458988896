package gpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

func TestGPUKernelArguments(t *testing.T) {
	r := newRig(t)
	type mixed struct {
		small int8
		real  float64
		list  [3]int16
	}
	total := newBuffer[float64](r, 1)
	r.run("sum", oneThread, total, true, mixed{-1, 0.5, [3]int16{10, 20, 30}}, float32(0.25), int64(1<<40))
	wantContents(t, total, -(59.75 + 1<<40))

	dims := newBuffer[uint32](r, 6)
	r.run("dimensions", Shape{Grid: 2, GridY: 3, GridZ: 4, Block: 5, BlockY: 6, BlockZ: 7}, dims)
	wantContents(t, dims, 2, 3, 4, 5, 6, 7)

	const words = 15 << 10 // over the 48 KiB that a kernel has without opting in
	out := newBuffer[int32](r, 1)
	r.run("big_shared", Shape{Grid: 1, Block: 2, SharedBytes: 4 * words}, out, int32(words))
	wantContents(t, out, words)

	_, err := r.module.Kernel("mangled")
	wantError(t, err, nil, `extern "C"`)
	r.run("_Z7mangledv", oneThread)
}

func TestGPULoad(t *testing.T) {
	r := newRig(t)
	_, err := r.Load([]byte(".version 8.0\n.target sm_75\n.address_size 64\nnonsense;\n"))
	wantError(t, err, nil, "line 4")
	arch := fmt.Sprintf("sm_%d%d", r.Info().Capability.Major, r.Info().Capability.Minor)
	for _, kind := range []string{"ptx", "cubin", "fatbin"} {
		r.module, err = r.Load(nvccImage(t, kind, arch))
		must(t, err)
		r.checkFill()
		must(t, r.module.Close())
	}
}

// waiter is a kernel that runs until its gate in device memory opens, as one that waits on a proxy.
type waiter struct {
	rig
	gate  *Buffer[int32]
	state []int32
}

func startWaiter(r rig, shape Shape) waiter {
	r.t.Helper()
	state := newHostBuffer[int32](r, 2)
	r.stream = r.newStream()
	w := waiter{rig: r, gate: newBuffer[int32](r, 1), state: state.Slice()}
	must(r.t, r.kernel("wait_for").Launch(r.stream, shape, w.gate, state, uint64(5*time.Second)))
	ctx, cancel := context.WithTimeout(r.t.Context(), 30*time.Second)
	defer cancel()
	must(r.t, await(ctx, func() (bool, error) { return atomic.LoadInt32(&w.state[0]) != 0, nil }))
	return w
}

func (w waiter) open() { must(w.t, w.gate.CopyIn(0, []int32{1})) }

// finish fails the test if the kernel ended only because its time ran out.
func (w waiter) finish() {
	w.t.Helper()
	must(w.t, w.stream.Synchronize(w.t.Context()))
	if atomic.LoadInt32(&w.state[1]) != 0 {
		w.t.Error("the host was blocked until the waiting kernel gave up")
	}
}

func TestGPUBesideWaitingKernel(t *testing.T) {
	for name, work := range map[string]func(r rig){
		"first launch": rig.checkFill,
		"first launch with a large stack": func(r rig) {
			out := newBuffer[int32](r, 1)
			r.run("deep", oneThread, out, int32(1000))
			wantContents(r.t, out, 1000)
		},
		"first launch with much shared memory": func(r rig) {
			r.run("big_shared", Shape{Grid: 1, Block: 2, SharedBytes: 60 << 10}, newBuffer[int32](r, 1), int32(1))
		},
		"compile what is loaded": func(r rig) {
			m, err := r.Compile(kernels)
			must(r.t, err)
			must(r.t, m.Close())
		},
		"free and close under a hold": func(r rig) {
			must(r.t, errors.Join(newBuffer[byte](r, 8<<20).Free(), newHostBuffer[byte](r, 8<<20).Free(), r.newStream().Close()))
		},
		"pin": func(r rig) {
			mem, err := unix.Mmap(-1, 0, 8<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
			must(r.t, err)
			_, err = r.ctx.Pin(mem)
			must(r.t, errors.Join(err, r.ctx.Defer(func() error { return errors.Join(r.ctx.Unpin(mem), unix.Munmap(mem)) })))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.ctx.Hold()
			defer func() { must(t, r.ctx.Release()) }()
			w := startWaiter(r, oneThread)
			work(r)
			w.open()
			w.finish()
		})
	}
}

// If two streams shared a hardware queue, the second kernel of one would hold back the other's first.
func TestGPUStreamsThatStartTogetherStayApart(t *testing.T) {
	const streams, rounds = 8, 40
	r := newRig(t)
	meet := r.kernel("meet")
	arrived, late := newBuffer[int32](r, 1), newBuffer[int32](r, 1)
	for round := range rounds {
		var all sync.WaitGroup
		var ready atomic.Int32
		together := func(times int32) {
			for ready.Add(1); ready.Load() < times*streams; {
				runtime.Gosched()
			}
		}
		for range streams {
			all.Go(func() {
				together(1)
				s, err := r.NewStream()
				together(2)
				if err == nil {
					for turn := range 2 {
						err = errors.Join(err, meet.Launch(s, oneThread, arrived, int32((2*round+turn+1)*streams), late, uint64(time.Second)))
					}
					err = errors.Join(err, s.Synchronize(t.Context()), s.Close())
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		wantContents(t, late, 0)
		if t.Failed() {
			t.Fatalf("in round %d a kernel did not start beside the others", round)
		}
	}
}

func TestGPUCopiesNeedNoFreeSM(t *testing.T) {
	r := newRig(t)
	raw, err := r.ctx.NewStream(true)
	must(t, err)
	w := startWaiter(r, Shape{Grid: 4 * r.Info().SMs, Block: 1024})
	for _, n := range []int{1, 1 << 10, 1 << 20} {
		b, want := newBuffer[int32](r, n), make([]int32, n)
		want[n-1] = 9
		must(t, b.CopyIn(n-1, want[n-1:]))
		wantContents(t, b, want...)
	}
	must(t, raw.Store([]cudrv.Word{{Addr: uint64(w.gate.Addr()), Value: 1, Size: 4, Ordered: true}}))
	w.finish()
	must(t, raw.Close())
}

func TestGPUSynchronizeCanBeCancelled(t *testing.T) {
	w := startWaiter(newRig(t), oneThread)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	wantError(t, w.stream.Synchronize(ctx), context.DeadlineExceeded, "wait for the GPU")
	w.open()
	w.finish()
}
