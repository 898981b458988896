package gorank

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// buffer is a run of floats in one of four kinds of memory. It lasts as long as the process.
type buffer struct {
	heap   *shmem.Array[float32]
	device *gpu.Buffer[float32]
	host   []float32 // also set for the host heap
}

func allocate(ctx context.Context, pe *shmem.PE, memory shmem.Memory, kind string, elements int) (b buffer, err error) {
	switch {
	case kind == sweep.Heap:
		b.heap, err = shmem.Alloc[float32](ctx, pe, elements, memory)
		if err == nil && memory == shmem.Host {
			b.host = b.heap.Local()
		}
		return b, err
	case memory == shmem.Host:
		return buffer{host: make([]float32, elements)}, nil
	}
	dev, err := pe.GPU()
	if err != nil {
		return b, err
	}
	b.device, err = gpu.Alloc[float32](dev, elements)
	return b, err
}

// span returns the first n elements.
func (b buffer) span(n int) shmem.Span[float32] {
	switch {
	case b.heap != nil:
		return b.heap.Span(0, n)
	case b.device != nil:
		return shmem.OnGPU(b.device, 0, n)
	}
	return shmem.Slice(b.host[:n])
}

// arg returns a buffer in device memory as a kernel's argument.
func (b buffer) arg() gpu.Arg {
	if b.heap != nil {
		return b.heap
	}
	return b.device
}

type operands struct{ target, source buffer }

// library makes the trials' calls on a PE.
type library struct {
	pe       *shmem.PE
	operands map[string]operands // by kind of buffers
	kernels  *kernels            // nil in host memory
	signal   *shmem.Array[uint64]
	trips    uint64 // round trips so far
}

// newLibrary allocates for cases that all have one kind of memory.
func newLibrary(ctx context.Context, pe *shmem.PE, cases []sweep.Case, source string) (l *library, err error) {
	l = &library{pe: pe, operands: map[string]operands{}}
	memory := shmem.Host
	if cases[0].Memory == sweep.Device {
		memory = shmem.Device
		l.kernels, err = newKernels(pe, source)
		if err != nil {
			return nil, err
		}
	}
	capacity := map[string]int{}
	for _, c := range cases {
		capacity[c.Buffers] = max(capacity[c.Buffers], c.Bytes/sweep.ElementSize)
	}
	for _, kind := range []string{sweep.Heap, sweep.Private} {
		var o operands
		for _, b := range []*buffer{&o.target, &o.source} {
			*b, err = allocate(ctx, pe, memory, kind, capacity[kind]+guard)
			if err != nil {
				return nil, err
			}
		}
		l.operands[kind] = o
	}
	l.signal, err = shmem.Alloc[uint64](ctx, pe, 1, memory)
	return l, err
}

func (l *library) load(ctx context.Context, c sweep.Case, r recipe) error {
	o := l.operands[c.Buffers]
	if l.kernels != nil {
		return l.kernels.load(ctx, r, o)
	}
	r.load(o.target.host, o.source.host)
	return nil
}

func (l *library) countWrong(ctx context.Context, c sweep.Case, r recipe) (int, error) {
	target := l.operands[c.Buffers].target
	if l.kernels != nil {
		return l.kernels.countWrong(ctx, r, target)
	}
	return r.countWrong(target.host), nil
}

func (l *library) run(ctx context.Context, c sweep.Case, r recipe, count int) error {
	call, err := l.callOf(ctx, c, int(r.Elements))
	for i := 0; err == nil && i < count; i++ {
		err = call()
	}
	return err
}

// callOf returns a function that makes one call of a case, whose whole buffer has n elements.
func (l *library) callOf(ctx context.Context, c sweep.Case, n int) (func() error, error) {
	o, block := l.operands[c.Buffers], n/l.pe.Size()
	var collective shmem.Collective
	switch c.Test {
	case sweep.Barrier:
		return func() error { return l.pe.Barrier(ctx) }, nil
	case sweep.RoundTrip:
		return func() error { return l.roundTrip(ctx, o, n) }, nil
	case sweep.AllReduce:
		collective = shmem.AllReduce(o.target.span(n), o.source.span(n), shmem.Sum)
	case sweep.AllGather:
		collective = shmem.AllGather(o.target.span(n), o.source.span(block))
	case sweep.ReduceScatter:
		collective = shmem.ReduceScatter(o.target.span(block), o.source.span(n), shmem.Sum)
	case sweep.AllToAll:
		collective = shmem.AllToAll(o.target.span(n), o.source.span(n))
	case sweep.Broadcast:
		collective = shmem.Broadcast(o.target.span(n), 0)
	default:
		return nil, fmt.Errorf("%s needs a kernel", c.Test)
	}
	world := l.pe.World()
	return func() error { return world.Do(ctx, collective) }, nil
}

// roundTrip is a put with signal from PE 0 to PE 1, and one back.
func (l *library) roundTrip(ctx context.Context, o operands, n int) error {
	rank := l.pe.Rank()
	if rank > 1 {
		return nil
	}
	l.trips++
	send := func() error {
		return o.target.heap.PutSignalFrom(1-rank, 0, o.source.heap, 0, n, shmem.Signal{Word: l.signal, Value: l.trips})
	}
	if rank == 0 {
		if err := send(); err != nil {
			return err
		}
	}
	if _, err := l.pe.SignalWait(ctx, l.signal, 0, shmem.Equal, l.trips); err != nil || rank == 0 {
		return err
	}
	return send()
}
