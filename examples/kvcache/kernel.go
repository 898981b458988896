package main

import (
	"context"
	_ "embed"
	"errors"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

//go:embed kvcache.cu
var source string

const (
	threads    = 256 // in a block: the launch bound of transfer
	sendBlocks = 16  // at most, which leaves the other SMs to the model
)

// queue runs the kernels of kvcache.cu. Each follows the earlier ones, but only a transfer waits
// for a transfer.
type queue interface {
	launch(kernel string, blocks int, args ...any) error
	finish(ctx context.Context) error
}

// kernels is the worker of a PE with a GPU.
type kernels struct {
	*cache
	queue
	wrong *shmem.Array[uint64]
}

// withKernels calls body with a new cache in device memory. Its allocations are the barrier between
// the loading of modules and the first launch.
func withKernels(ctx context.Context, pe *shmem.PE, m model, q queue, body func(*cache, worker) error) error {
	c, err := newCache(ctx, pe, m, shmem.Device)
	if err != nil {
		return err
	}
	wrong, err := shmem.Alloc[uint64](ctx, pe, 1, shmem.Device)
	if err != nil {
		return err
	}
	return body(c, kernels{c, q, wrong})
}

func (k kernels) compute(l layer) error {
	return k.launch("compute", k.pages, l, k.pool, k.tables, k.table(l, k.pe.Rank()))
}

func (k kernels) send(l layer) error {
	return k.launch("transfer", min(k.pages, sendBlocks), k.pe.Context(), l, k.pool, k.tables,
		k.table(l, decodePE), k.table(l, prefillPE), k.signals, int64(k.arrived(l)), int32(decodePE))
}

func (k kernels) check(ctx context.Context, l layer) (uint64, error) {
	wrong := []uint64{0}
	if err := k.wrong.CopyIn(0, wrong); err != nil {
		return 0, err
	}
	if err := k.launch("check", k.pages, l, k.pool, k.tables, k.table(l, k.pe.Rank()), k.wrong); err != nil {
		return 0, err
	}
	if err := k.finish(ctx); err != nil {
		return 0, err
	}
	err := k.wrong.CopyOut(wrong, 0)
	return wrong[0], err
}

// streams is a queue with one stream for the model and one for transfers.
type streams struct {
	module           *gpu.Module
	model, transfers *gpu.Stream
	computed         *gpu.Event
}

// withStreams calls body with a new queue, which it then closes.
func withStreams(dev *gpu.Device, body func(queue) error) (err error) {
	var s streams
	if s.module, err = dev.Compile(source); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.module.Close()) }()
	for _, stream := range []**gpu.Stream{&s.model, &s.transfers} {
		if *stream, err = dev.NewStream(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, (*stream).Close()) }()
	}
	if s.computed, err = dev.NewEvent(); err != nil {
		return err
	}
	return errors.Join(body(s), s.computed.Close())
}

func (s streams) launch(name string, blocks int, args ...any) error {
	kernel, err := s.module.Kernel(name)
	if err != nil {
		return err
	}
	stream := s.model
	if name == "transfer" {
		stream = s.transfers
		if err := errors.Join(s.model.Record(s.computed), stream.Wait(s.computed)); err != nil {
			return err
		}
	}
	return kernel.Launch(stream, gpu.Shape{Grid: blocks, Block: threads}, args...)
}

func (s streams) finish(ctx context.Context) error {
	return errors.Join(s.model.Synchronize(ctx), s.transfers.Synchronize(ctx))
}
