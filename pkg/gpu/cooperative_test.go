package gpu

import (
	"fmt"
	"math"
	"testing"
)

func TestGridThatDoesNotFitIsRefused(t *testing.T) {
	must(t, Shape{Grid: 132, GridY: 2}.fits(2, 132))
	wantError(t, Shape{Grid: 53, GridZ: 5}.fits(2, 132), ErrOutOfRange, "265 blocks cannot run at once; the largest grid is 264")
	wantError(t, Shape{Grid: math.MaxInt, GridY: 2}.fits(2, 132), ErrOutOfRange, "the largest grid is 264")
}

const meetSource = `
// Counts the blocks that see all the others arrive.
extern "C" __global__ void meet(unsigned* counts) {
  if (threadIdx.x + threadIdx.y == 0) {
    atomicAdd(counts, 1);
    for (int i = 0; i < 1000000 && atomicAdd(counts, 0) < gridDim.x; ++i) __nanosleep(1000);
    if (atomicAdd(counts, 0) == gridDim.x) atomicAdd(counts + 1, 1);
  }
  __syncthreads();
}`

func TestGPUCooperativeLaunch(t *testing.T) {
	r := newRig(t)
	module, err := r.Compile(meetSource)
	must(t, err)
	kernel, err := module.Kernel("meet")
	must(t, err)
	for _, shape := range []Shape{{Block: 32, BlockY: 8}, {Block: 1024}, {Block: 32, SharedBytes: 60 << 10}} {
		shape.Grid, err = kernel.MaxGrid(shape)
		must(t, err)
		counts := newBuffer[uint32](r, 2)
		must(t, counts.CopyIn(0, []uint32{0, 0}))
		must(t, kernel.LaunchCooperative(r.stream, shape, counts))
		must(t, r.stream.Synchronize(t.Context()))
		wantContents(t, counts, uint32(shape.Grid), uint32(shape.Grid))
		shape.Grid++
		wantError(t, kernel.LaunchCooperative(r.stream, shape, counts), ErrOutOfRange, fmt.Sprint("the largest grid is ", shape.Grid-1))
	}
	_, err = kernel.MaxGrid(Shape{})
	wantError(t, err, ErrOutOfRange, "Block is 0")
	must(t, module.Close())
}
