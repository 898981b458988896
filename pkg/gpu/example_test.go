package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/warprail/warprail/pkg/gpu"
)

const source = `
extern "C" __global__ void scale(float* x, float factor) { x[threadIdx.x] *= factor; }`

// double multiplies up to 1024 numbers by two, on the first GPU.
func double(ctx context.Context, x []float32) (err error) {
	dev, err := gpu.Open(0)
	if err != nil {
		return err
	}
	module, err := dev.Compile(source)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, module.Close()) }()
	scale, err := module.Kernel("scale")
	if err != nil {
		return err
	}
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()
	buf, err := gpu.Alloc[float32](dev, len(x))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, buf.Free()) }()

	if err := buf.CopyIn(0, x); err != nil {
		return err
	}
	if err := scale.Launch(stream, gpu.Shape{Grid: 1, Block: len(x)}, buf, float32(2)); err != nil {
		return err
	}
	if err := stream.Synchronize(ctx); err != nil {
		return err
	}
	return buf.CopyOut(x, 0)
}

func Example() {
	x := []float32{1, 2, 3}
	if err := double(context.Background(), x); err != nil {
		log.Fatal(err)
	}
	fmt.Println(x)
}
