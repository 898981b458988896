package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

//go:embed jacobi.cu
var source string

const (
	threads    = 256 // in a block: the kernel's launch bound
	maxKernels = 128 // that a GPU runs at once
)

// state is the kernel's State.
type state struct {
	_, _, _  uint64
	released uint64
	_, _     uint64
	residual float64
}

// solveOnGPU runs all sweeps in one launch of jacobi.cu.
func solveOnGPU(ctx context.Context, pe *shmem.PE, dev *gpu.Device, p problem) (_ result, err error) {
	module, err := dev.Compile(source)
	if err != nil {
		return result{}, err
	}
	defer func() { err = errors.Join(err, module.Close()) }()
	kernel, err := module.Kernel("jacobi")
	if err != nil {
		return result{}, err
	}
	stream, err := dev.NewStream()
	if err != nil {
		return result{}, err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()
	shape, err := fit(ctx, pe, dev, kernel, p.slab(pe.Rank(), pe.Size()))
	if err != nil {
		return result{}, err
	}
	return solveWith(ctx, pe, p, func(args ...any) error {
		if err := kernel.Launch(stream, shape, args...); err != nil {
			return err
		}
		return stream.Synchronize(ctx)
	})
}

// solveWith lays the problem out in the device heap, has play run the kernel, and fetches the result.
func solveWith(ctx context.Context, pe *shmem.PE, p problem, play func(args ...any) error) (result, error) {
	s := p.slab(pe.Rank(), pe.Size())
	grids, err := shmem.Alloc[float64](ctx, pe, 3*int(s.cells), shmem.Device) // two grids, and the heat
	if err != nil {
		return result{}, err
	}
	words, err := shmem.Alloc[state](ctx, pe, 1, shmem.Device)
	if err != nil {
		return result{}, err
	}
	if err := grids.CopyIn(2*int(s.cells), p.heatGrid(pe.Rank(), pe.Size())); err != nil {
		return result{}, err
	}
	// Loading a module can wait for running kernels, so none starts until every PE has loaded.
	if err := pe.Barrier(ctx); err != nil {
		return result{}, err
	}

	start := time.Now()
	if err := play(pe.Context(), s, words, grids); err != nil {
		return result{}, err
	}
	took := time.Since(start)
	if err := pe.Barrier(ctx); err != nil { // reports the kernel's error, if it had one
		return result{}, err
	}

	end, grid := make([]state, 1), make([]float64, s.cells)
	if err := words.CopyOut(end, 0); err != nil {
		return result{}, err
	}
	sweeps := int64(end[0].released)
	if err := grids.CopyOut(grid, int(sweeps%2*s.cells)); err != nil {
		return result{}, err
	}
	return result{sweeps: sweeps, residual: end[0].residual, cells: s.own(grid), took: took}, nil
}

// fit returns a shape that leaves room for the other PEs of this GPU, whose kernels this one waits for.
func fit(ctx context.Context, pe *shmem.PE, dev *gpu.Device, kernel *gpu.Kernel, s slab) (gpu.Shape, error) {
	shape := gpu.Shape{Block: threads}
	mine, all := make([][32]byte, 1), make([][32]byte, pe.LocalSize())
	copy(mine[0][:], dev.Info().PCI)
	if err := pe.Node().Do(ctx, shmem.AllGather(shmem.Slice(all), shmem.Slice(mine))); err != nil {
		return shape, err
	}
	sharing := 0
	for _, address := range all {
		if address == mine[0] {
			sharing++
		}
	}
	room, err := kernel.MaxGrid(shape)
	if err != nil {
		return shape, err
	}
	if most := min(room, maxKernels); sharing > most {
		return shape, fmt.Errorf("%d PEs share GPU %d, which runs %d of their kernels at once", sharing, dev.Ordinal(), most)
	}
	shape.Grid = min(room/sharing, int(s.rows*s.width)/threads+1)
	return shape, nil
}
