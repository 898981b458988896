package gpu

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// The tests named TestGPUBasic need no more than the mock driver offers, and run over it too.
func TestOverMockDriver(t *testing.T) {
	_, _, err := NVRTCVersion()
	testenv.Need(t, "nvrtc", err)
	cudatest.Rerun(t, "^TestGPUBasic", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t), "WARPRAIL_TEST_REQUIRE=gpu,nvrtc")
}

// rig is GPU 0 with the test kernels and a stream.
type rig struct {
	*Device
	t      *testing.T
	module *Module
	stream *Stream
}

func newRig(t *testing.T) rig {
	t.Helper()
	d, err := Open(0)
	testenv.Need(t, "gpu", err)
	useCache(t)
	m, err := d.Compile(kernels)
	testenv.Need(t, "nvrtc", err)
	t.Cleanup(func() { must(t, m.Close()) })
	r := rig{Device: d, t: t, module: m}
	r.stream = r.newStream()
	return r
}

func (r rig) newStream() *Stream {
	r.t.Helper()
	s, err := r.NewStream()
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, s.Close()) })
	return s
}

func (r rig) kernel(name string) *Kernel {
	r.t.Helper()
	k, err := r.module.Kernel(name)
	must(r.t, err)
	return k
}

// run launches a kernel and waits for it.
func (r rig) run(name string, shape Shape, args ...any) {
	r.t.Helper()
	must(r.t, r.kernel(name).Launch(r.stream, shape, args...))
	must(r.t, r.stream.Synchronize(r.t.Context()))
}

// checkFill runs the kernel fill, and checks its output.
func (r rig) checkFill() {
	r.t.Helper()
	out := newBuffer[int32](r, 4)
	r.run("fill", Shape{Grid: 2, Block: 2}, out, int8(0), int32(10))
	wantContents(r.t, out, 10, 11, 12, 13)
}

func newBuffer[T any](r rig, n int) *Buffer[T] {
	r.t.Helper()
	b, err := Alloc[T](r.Device, n)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, b.Free()) })
	return b
}

func newHostBuffer[T any](r rig, n int) *HostBuffer[T] {
	r.t.Helper()
	b, err := AllocHost[T](r.Device, n)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, b.Free()) })
	return b
}

func wantContents[T comparable](t *testing.T, b *Buffer[T], want ...T) {
	t.Helper()
	got := make([]T, b.Len())
	must(t, b.CopyOut(got, 0))
	if !slices.Equal(got, want) {
		t.Errorf("the buffer starts %v, want %v", got[:min(len(got), 8)], want[:min(len(want), 8)])
	}
}

var oneThread = Shape{Grid: 1, Block: 1}

func TestGPUBasicDevices(t *testing.T) {
	list, err := Devices()
	testenv.Need(t, "gpu", err)
	d, err := Open(0)
	must(t, err)
	if info := d.Info(); info != list[0] || info.Name == "" || info.Memory == 0 || info.SMs == 0 ||
		info.Capability.Major == 0 || strings.Count(info.PCI, ":") != 2 || info.PCI != strings.ToLower(info.PCI) {
		t.Errorf("opened %+v, listed %+v", info, list[0])
	}
	if again, err := Open(0); again != d {
		t.Errorf("a second Open gave another device, and error %v", err)
	}
	_, err = Open(len(list))
	wantError(t, err, ErrOutOfRange, "visible GPUs")
}

func TestGPUBasicCopies(t *testing.T) {
	r := newRig(t)
	want := make([]uint32, bounceSize/2+3) // a little over two chunks
	b := newBuffer[uint32](r, len(want))
	wantContents(t, b, want...)
	for i := 1; i < len(want)-1; i++ {
		want[i] = uint32(i) * 2654435761
	}
	must(t, b.CopyIn(1, want[1:len(want)-1]))
	must(t, b.CopyIn(len(want), nil))
	for _, index := range []int{-1, len(want) - 1} {
		wantError(t, b.CopyIn(index, []uint32{1, 1}), ErrOutOfRange, "2 elements")
	}
	wantContents(t, b, want...)
	must(t, b.Free())
	wantError(t, b.CopyOut(want, 0), ErrClosed, "buffer")
	if n := newBuffer[int](r, 0).Len() + len(newHostBuffer[int](r, 0).Slice()); n != 0 {
		t.Errorf("empty buffers hold %d elements", n)
	}
}

func TestGPUBasicLaunch(t *testing.T) {
	r := newRig(t)
	r.checkFill()
	host, fill := newHostBuffer[int32](r, 3), r.kernel("fill")
	r.run("fill", Shape{Grid: 1, Block: 2}, host, int8(0), int32(5))
	wantError(t, fill.Launch(r.stream, oneThread, host), nil, "launch fill: the kernel takes 3 arguments")
	wantError(t, fill.Launch(r.stream, oneThread, host, int8(0), int64(1)), nil, "argument 3 of 3")
	wantError(t, fill.Launch(nil, oneThread, host, int8(0), int32(1)), nil, "stream is nil")
	_, err := r.module.Kernel("absent")
	wantError(t, err, nil, `"fill"`)
	_, err = r.Compile("__global__ void k() { missing(); }")
	wantError(t, err, nil, `kernel.cu(1): error: identifier "missing"`)

	must(t, r.stream.Close())
	wantError(t, fill.Launch(r.stream, oneThread, host, int8(0), int32(1)), ErrClosed, "stream")
	must(t, r.module.Close())
	wantError(t, fill.Launch(r.newStream(), oneThread, host, int8(0), int32(1)), ErrClosed, "module")
	if got := host.Slice(); !slices.Equal(got, []int32{5, 6, 0}) {
		t.Errorf("pinned memory holds %v", got)
	}
}

func TestGPUBasicEvents(t *testing.T) {
	r := newRig(t)
	start, err := r.NewEvent()
	must(t, err)
	end, err := r.NewEvent()
	must(t, err)
	out, other := newBuffer[int32](r, 1), r.newStream()
	must(t, errors.Join(r.stream.Record(start), r.kernel("fill").Launch(r.stream, oneThread, out, int8(0), int32(3)),
		r.stream.Record(end), other.Wait(end), other.Synchronize(t.Context()), end.Synchronize(t.Context())))
	wantContents(t, out, 3)
	if elapsed, err := end.Since(start); elapsed <= 0 {
		t.Errorf("the kernel took %v: %v", elapsed, err)
	}
	must(t, errors.Join(start.Close(), start.Close(), end.Close()))
	wantError(t, r.stream.Record(end), ErrClosed, "event")
}

func TestGPUBasicAdoption(t *testing.T) {
	r := newRig(t)
	owner := newBuffer[int32](r, 4)
	tail, err := Adopt[int32](r.Device, owner.Addr()+8, 2)
	must(t, err)
	for _, handle := range []uintptr{0, r.stream.Handle()} {
		s, err := r.AdoptStream(handle)
		must(t, err)
		must(t, errors.Join(r.kernel("fill").Launch(s, Shape{Grid: 1, Block: 2}, tail, int8(0), int32(7)),
			s.Synchronize(t.Context()), s.Close()))
	}
	must(t, tail.Free())
	wantContents(t, owner, 0, 0, 7, 8)
	r.checkFill()

	_, err = Adopt[int32](r.Device, owner.Addr(), 1<<40)
	wantError(t, err, ErrOutOfRange, "allocation ends")
	_, err = Adopt[int32](r.Device, owner.Addr()+1, 1)
	wantError(t, err, ErrOutOfRange, "aligned")
	for _, addr := range []uintptr{4096, newHostBuffer[int32](r, 1).Addr()} {
		_, err = Adopt[int32](r.Device, addr, 1)
		wantError(t, err, ErrOutOfRange, "not device memory")
	}
	_, err = r.AdoptStream(2)
	wantError(t, err, ErrNotSupported, "per-thread")

	if second, err := Open(1); err == nil {
		_, err = Adopt[int32](second, owner.Addr(), 1)
		wantError(t, err, ErrOutOfRange, "belongs to GPU 0")
		_, err = second.AdoptStream(r.stream.Handle())
		wantError(t, err, nil, "primary context")
	}
}

func TestGPUBasicModulesAreShared(t *testing.T) {
	r := newRig(t)
	modules := make([]*Module, 9)
	compile := func(i int) (err error) {
		modules[i], err = r.Compile(kernels, "-DANOTHER")
		return err
	}
	var g errgroup.Group
	for i := range 8 {
		g.Go(func() error { return compile(i) })
	}
	must(t, g.Wait())

	// Code that is closed under a hold is still loaded, and is taken up again.
	r.ctx.Hold()
	for _, m := range modules[:8] {
		must(t, m.Close())
	}
	must(t, errors.Join(compile(8), r.ctx.Release()))
	for i, m := range modules {
		if m.code != modules[0].code || m.code == r.module.code {
			t.Errorf("module %d has the wrong code", i)
		}
	}
	r.module = modules[8]
	r.checkFill()
	must(t, r.module.Close())
	if r.modules.codes[r.module.code.key] != nil {
		t.Error("the code outlived its last module")
	}
}
