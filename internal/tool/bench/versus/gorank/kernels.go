package gorank

import (
	"context"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// kernels fill and check device memory. They last as long as the process.
type kernels struct {
	stream          *gpu.Stream
	loader, checker *gpu.Kernel
	wrong           *gpu.Buffer[uint32]
}

func newKernels(pe *shmem.PE, source string) (*kernels, error) {
	dev, err := pe.GPU()
	if err != nil {
		return nil, err
	}
	module, err := dev.Compile(source)
	if err != nil {
		return nil, err
	}
	k := &kernels{}
	if k.loader, err = module.Kernel("load_operands"); err != nil {
		return nil, err
	}
	if k.checker, err = module.Kernel("check_target"); err != nil {
		return nil, err
	}
	if k.wrong, err = gpu.Alloc[uint32](dev, 1); err != nil {
		return nil, err
	}
	k.stream, err = dev.NewStream()
	return k, err
}

// run launches a kernel over a recipe's elements, and waits for it.
func (k *kernels) run(ctx context.Context, kernel *gpu.Kernel, r recipe, target, other gpu.Arg) error {
	const threads, maxBlocks = 512, 512
	shape := gpu.Shape{Grid: min(int(r.Elements)/threads+1, maxBlocks), Block: threads}
	if err := kernel.Launch(k.stream, shape, r, target, other); err != nil {
		return err
	}
	return k.stream.Synchronize(ctx)
}

func (k *kernels) load(ctx context.Context, r recipe, o operands) error {
	return k.run(ctx, k.loader, r, o.target.arg(), o.source.arg())
}

func (k *kernels) countWrong(ctx context.Context, r recipe, target buffer) (int, error) {
	wrong := []uint32{0}
	if err := k.wrong.CopyIn(0, wrong); err != nil {
		return 0, err
	}
	if err := k.run(ctx, k.checker, r, target.arg(), k.wrong); err != nil {
		return 0, err
	}
	err := k.wrong.CopyOut(wrong, 0)
	return int(wrong[0]), err
}
