package apply

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/testkit/gdrcopytest"
	"github.com/warprail/warprail/internal/testkit/standin"
)

// failer is a test, or one run of a property.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// mode is who applies atomics, whether there is a window, and whether the GPU is under MPS.
type mode struct{ shared, window, mps bool }

var modes = map[string]mode{
	"worker": {}, "shared": {shared: true}, "window": {window: true}, "shared window": {shared: true, window: true},
}

// rig is an inbound batcher that is run by hand, with its own heap and a peer's.
type rig struct {
	*inbound
	ctx     context.Context
	heaps   [2]uint64
	pinned  []byte
	gpu     *standin.GPU // nil on a real GPU
	library *gdrcopytest.Library
}

// newRig puts the heaps on two stand-in GPUs.
func newRig(t *testing.T, m mode, size uint64) *rig {
	gpus := standin.Several(2)
	gpus[0].UnderMPS = m.mps
	var library *gdrcopytest.Library
	if m.window {
		library = gdrcopytest.Use(t)
	}
	r := rigOn(t, gpus[0], gpus[1], m, size)
	r.gpu, r.library = gpus[0], library
	r.gpu.Copies.Store(0)
	r.gpu.Stores.Store(0)
	r.gpu.Moves.Store(0)
	r.gpu.Barriers.Store(0)
	return r
}

func rigOn(t *testing.T, own, peer device.GPU, m mode, size uint64) *rig {
	r := &rig{ctx: t.Context()}
	var memories [2]*device.Memory
	for i, gpu := range slices.Backward([]device.GPU{own, peer}) {
		memory, err := device.NewMemory(gpu, time.Minute)
		must(t, err)
		t.Cleanup(func() { must(t, memory.Close()) })
		n := device.WholeGranules(size + 1)
		base, err := gpu.Reserve(n)
		must(t, errors.Join(err, gpu.Commit(base, n), own.Allow(base, n)))
		memory.OnFree(func() error { return errors.Join(gpu.Decommit(base, n), gpu.Unreserve(base, n)) })
		memories[i], r.heaps[i] = memory, base
	}
	heap := DeviceHeap{Base: r.heaps[0], Size: size, Shared: m.shared}
	pinned, err := memories[0].Map(1 << 20)
	must(t, err)
	if m.window {
		heap.Windows = new(Windows)
		must(t, heap.Windows.Map(heap.Base, 0, size))
		memories[0].OnFree(heap.Windows.Close)
	}
	if !m.shared { // as in a job with a network
		must(t, memories[0].UseCopyEngines())
	}
	r.pinned = pinned.Bytes
	r.inbound, err = newInbound(memories[0], heap, idle.For(99))
	must(t, err)
	r.fill(t, make([]byte, 2*size))
	return r
}

// fill sets both heaps.
func (r *rig) fill(t failer, both []byte) {
	for i, base := range r.heaps {
		must(t, r.memory.CopyIn(r.ctx, base, both[uint64(i)*r.own.Size:][:r.own.Size]))
	}
}

// contents returns both heaps, end to end.
func (r *rig) contents(t failer) []byte {
	both := make([]byte, 2*r.own.Size)
	for i, base := range r.heaps {
		must(t, r.memory.CopyOut(r.ctx, both[uint64(i)*r.own.Size:][:r.own.Size], base))
	}
	return both
}

// run applies jobs as one batch and one group.
func (r *rig) run(t failer, jobs ...Job) {
	t.Helper()
	for _, job := range jobs {
		r.add(r.ctx, job)
	}
	r.issue(r.ctx)
	must(t, r.finish(r.ctx))
}

// job packs records for a heap, and makes room for their responses.
func (r *rig) job(heap int, pack func(p *wire.Packer)) Job {
	var p wire.Packer
	p.Reset(packing)
	pack(&p)
	job := Job{Heap: r.heaps[heap], Records: bytes.Clone(packing[:p.Len()])}
	var fetched uint64
	for record := range job.Records.All {
		fetched += record.ResponseSize()
	}
	job.Response = bytes.Repeat([]byte{0xee}, int(fetched))
	return job
}

var packing = make([]byte, 512<<10)

func add64(n uint64) amo.Op { return amo.Op{Kind: amo.Add | amo.Wide, Operand: n} }
