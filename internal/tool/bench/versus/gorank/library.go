package gorank

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	words    *words              // nil unless a case is on words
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
		if c.OnWords() && l.words == nil {
			if l.words, err = newWords(ctx, pe); err != nil {
				return nil, err
			}
		}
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
	switch o := l.operands[c.Buffers]; {
	case l.kernels != nil:
		return l.kernels.load(ctx, r, o)
	case c.OnWords():
		l.words.load(r)
	default:
		r.load(o.target.host, o.source.host)
	}
	return nil
}

func (l *library) countWrong(ctx context.Context, c sweep.Case, r recipe) (int, error) {
	target := l.operands[c.Buffers].target
	switch {
	case l.kernels != nil:
		return l.kernels.countWrong(ctx, r, target)
	case c.OnWords():
		return l.words.countWrong(c, r), nil
	}
	return r.countWrong(target.host), nil
}

func (l *library) run(ctx context.Context, c sweep.Case, r recipe, count int) error {
	oneWay := c.OnWords() || slices.Contains([]string{sweep.Put, sweep.Get, sweep.StridedPut, sweep.StridedGet}, c.Test)
	if oneWay && r.Rank != origin {
		return nil
	}
	var err error
	if c.OnWords() {
		err = l.words.run(ctx, c, r)
	} else {
		err = l.repeat(ctx, c, int(r.Elements), count)
	}
	if err != nil || !oneWay {
		return err
	}
	return l.pe.Quiet(ctx)
}

func (l *library) repeat(ctx context.Context, c sweep.Case, n, count int) error {
	call, err := l.callOf(ctx, c, n)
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
	case sweep.Send:
		return l.sendAndReceive(ctx, o, n)
	case sweep.Put:
		return func() error { return o.target.heap.Put(targetRank, 0, o.source.host[:n]) }, nil
	case sweep.Get:
		return func() error { return o.source.heap.Get(ctx, o.target.host[:n], targetRank, 0) }, nil
	case sweep.StridedPut:
		return func() error { return o.target.heap.PutStrided(targetRank, 0, stride, o.source.host, stride, n/stride) }, nil
	case sweep.StridedGet:
		return func() error {
			return o.source.heap.GetStrided(ctx, o.target.host, stride, targetRank, 0, stride, n/stride)
		}, nil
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

// sendAndReceive returns a function that sends a message from PE 0 to PE 1, and one back.
func (l *library) sendAndReceive(ctx context.Context, o operands, n int) (func() error, error) {
	other := 1 - l.pe.Rank()
	first, sendErr := l.pe.Prepare(shmem.Send(other, o.source.span(n)), shmem.Complete())
	second, receiveErr := l.pe.Prepare(shmem.Receive(other, o.target.span(n)), shmem.Complete())
	if other == 0 {
		first, second = second, first
	}
	return func() error {
		if err := first.Run(ctx); err != nil {
			return err
		}
		return second.Run(ctx)
	}, errors.Join(sendErr, receiveErr)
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
