package moe

import (
	_ "embed"
	"errors"
	"fmt"

	"github.com/warprail/warprail/pkg/gpu"
)

//go:embed kernels.cu
var source string

// threads is kThreads in kernels.cu.
const threads = 512

// program is kernels.cu, loaded.
type program struct {
	launch func(kernel string, s *gpu.Stream, blocks int, args ...any) error
	close  func() error
}

// load is replaced by tests that have no GPU.
var load = func(dev *gpu.Device) (program, error) {
	module, err := dev.Compile(source)
	if err != nil {
		return program{}, fmt.Errorf("compile the kernels, which need CUB's headers beside NVRTC (the CUDA toolkit, conda's cuda-cccl, or pip's nvidia-cuda-cccl): %w", err)
	}
	kernels := map[string]*gpu.Kernel{}
	for _, name := range []string{"dispatch", "combine"} {
		kernels[name], err = module.Kernel(name)
		if err != nil {
			return program{}, errors.Join(err, module.Close())
		}
	}
	return program{func(kernel string, s *gpu.Stream, blocks int, args ...any) error {
		return kernels[kernel].Launch(s, gpu.Shape{Grid: blocks, Block: threads}, args...)
	}, module.Close}, nil
}
