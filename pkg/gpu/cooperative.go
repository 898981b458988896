package gpu

import (
	"cmp"
	"fmt"
)

// MaxGrid returns how many blocks of that shape the GPU holds at once when it runs nothing else.
// The shape's grid is ignored.
func (k *Kernel) MaxGrid(shape Shape) (int, error) {
	perSM, err := k.occupancy(shape)
	if err != nil {
		return 0, fmt.Errorf("find the largest grid of %s: %w", k.fn.Name, err)
	}
	return perSM * k.module.dev.info.SMs, nil
}

func (k *Kernel) occupancy(shape Shape) (blocksPerSM int, err error) {
	shape.Grid, shape.GridY, shape.GridZ = 1, 1, 1
	_, block, err := shape.dimensions(k.fn.MaxThreads, k.fn.MaxShared)
	if err != nil {
		return 0, err
	}
	if err := k.module.life.enter("module"); err != nil {
		return 0, err
	}
	defer k.module.life.leave()
	return k.module.dev.ctx.Occupancy(k.fn, int(block[0]*block[1]*block[2]), shape.SharedBytes)
}

// LaunchCooperative is [Kernel.Launch] for a kernel whose blocks wait for each other. They all run
// at once, and a grid that the GPU cannot hold is refused with ErrOutOfRange.
//
// That covers one launch. Kernels that also wait for each other, as those of PEs that share a GPU
// do, must fit together: keep the sum of their grids within [Kernel.MaxGrid].
func (k *Kernel) LaunchCooperative(s *Stream, shape Shape, args ...any) error {
	perSM, err := k.occupancy(shape)
	if err == nil {
		err = shape.fits(perSM, k.module.dev.info.SMs)
	}
	if err == nil {
		err = k.launch(s, shape, args, true)
	}
	if err != nil {
		return fmt.Errorf("launch %s: %w", k.fn.Name, err)
	}
	return nil
}

// fits reports an error if the GPU cannot hold the grid at once. An invalid grid is left for
// dimensions to refuse.
func (s Shape) fits(blocksPerSM, sms int) error {
	blocks := float64(s.Grid) * float64(cmp.Or(s.GridY, 1)) * float64(cmp.Or(s.GridZ, 1))
	if blocks <= float64(blocksPerSM*sms) {
		return nil
	}
	return fmt.Errorf("%w: %.0f blocks cannot run at once; the largest grid is %d, which is %d on each of %d SMs",
		ErrOutOfRange, blocks, blocksPerSM*sms, blocksPerSM, sms)
}
