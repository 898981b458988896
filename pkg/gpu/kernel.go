package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Shape is the size of a launch. Grid and Block are required; a Y or Z of zero means 1.
type Shape struct {
	Grid, GridY, GridZ    int // blocks
	Block, BlockY, BlockZ int // threads in a block
	SharedBytes           int // dynamic shared memory in a block, up to all that the GPU has
}

// dimensions checks the shape against CUDA's limits and those of a kernel.
func (s Shape) dimensions(maxThreads, maxShared int) (grid, block [3]uint32, err error) {
	dims := [...]struct {
		name         string
		value, limit int
		out          *uint32
	}{
		{"Grid", s.Grid, math.MaxInt32, &grid[0]},
		{"GridY", cmp.Or(s.GridY, 1), math.MaxUint16, &grid[1]},
		{"GridZ", cmp.Or(s.GridZ, 1), math.MaxUint16, &grid[2]},
		{"Block", s.Block, 1024, &block[0]},
		{"BlockY", cmp.Or(s.BlockY, 1), 1024, &block[1]},
		{"BlockZ", cmp.Or(s.BlockZ, 1), 64, &block[2]},
	}
	for _, d := range dims {
		if d.value < 1 || d.value > d.limit {
			return grid, block, fmt.Errorf("%w: %s is %d, and must be 1 to %d", ErrOutOfRange, d.name, d.value, d.limit)
		}
		*d.out = uint32(d.value)
	}
	if threads := int(block[0] * block[1] * block[2]); threads > maxThreads {
		return grid, block, fmt.Errorf("%w: a block has %d threads, and this kernel allows %d (__launch_bounds__ sets that; else its registers do)",
			ErrOutOfRange, threads, maxThreads)
	}
	if s.SharedBytes < 0 || s.SharedBytes > maxShared {
		return grid, block, fmt.Errorf("%w: SharedBytes is %d, and must be 0 to %d", ErrOutOfRange, s.SharedBytes, maxShared)
	}
	return grid, block, nil
}

// Kernel is a __global__ function. It is valid until its Module is closed.
type Kernel struct {
	module *Module
	fn     *cudrv.Function
}

// Name returns the kernel's name.
func (k *Kernel) Name() string { return k.fn.Name }

// MaxThreads returns the most threads that a block of this kernel can have.
func (k *Kernel) MaxThreads() int { return k.fn.MaxThreads }

// Launch queues the kernel on s and returns; a fault while it runs shows in [Stream.Synchronize].
//
// An argument is an [Arg], a bool, a number whose type names its size (int32 or float64, but not
// int), a uintptr that holds a device address, or an array or struct of such plain values, laid out
// as in C. Their count and sizes must match the kernel's, or nothing is queued. The driver knows no
// more than sizes, so an int32 passed for a float goes unnoticed.
func (k *Kernel) Launch(s *Stream, shape Shape, args ...any) error {
	if err := k.launch(s, shape, args, false); err != nil {
		return fmt.Errorf("launch %s: %w", k.fn.Name, err)
	}
	return nil
}

func (k *Kernel) launch(s *Stream, shape Shape, args []any, cooperative bool) error {
	if s == nil {
		return errors.New("the stream is nil; make one with Device.NewStream")
	}
	if err := k.module.dev.owns("stream", s.dev); err != nil {
		return err
	}
	grid, block, err := shape.dimensions(k.fn.MaxThreads, k.fn.MaxShared)
	if err != nil {
		return err
	}
	packed, err := packArgs(s.dev, k.fn.Params, args)
	if err != nil {
		return err
	}
	if err := k.module.life.enter("module"); err != nil {
		return err
	}
	defer k.module.life.leave()
	if err := s.life.enter("stream"); err != nil {
		return err
	}
	defer s.life.leave()
	if cooperative {
		return s.raw.LaunchCooperative(k.fn, grid, block, shape.SharedBytes, packed)
	}
	return s.raw.Launch(k.fn, grid, block, shape.SharedBytes, packed)
}
