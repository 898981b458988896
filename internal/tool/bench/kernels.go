package bench

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/tool/moeref"
	"github.com/warprail/warprail/pkg/gpu"
)

var (
	//go:embed kernels.cu
	commonSource string
	//go:embed bulk.cu
	bulkSource string
	//go:embed blocking.cu
	blockingSource string
	//go:embed words.cu
	wordsSource string
	//go:embed collective.cu
	collectiveSource string
	//go:embed operands.cu
	operandsSource string

	source = commonSource + bulkSource + blockingSource + wordsSource
)

var errKernel = errors.New("a call in the kernel failed")

// outcome is Outcome in kernels.cu.
type outcome struct{ NotStart, Stop, BlocksDone, Status, Wrong uint64 }

// kernels runs the kernels of the .cu files, one at a time.
type kernels struct {
	dev     *gpu.Device
	module  *gpu.Module
	stream  *gpu.Stream
	outcome *gpu.Buffer[outcome]
	flags   *gpu.HostBuffer[uint64]
}

// withKernels loads the kernels for the length of body. Without a GPU, body gets nil.
func withKernels(dev *gpu.Device, body func(*kernels) error) error {
	return withProgram(dev, source, body)
}

// program is the source of the benchmark's kernels.
func (p *plan) program() string {
	if p.name == "stream" {
		return commonSource + streamSource
	}
	if p.name == benchMoE {
		return moeref.Experts
	}
	if p.name == "paged" {
		return commonSource + bulkSource + pagedSource
	}
	if !p.collective() {
		return source
	}
	scopes := "" // each takes seconds to compile
	for _, g := range p.shapes {
		one := map[string]string{"_thread": "_thread, , 1", "_warp": "_warp, _warp, 32", "_block": "_block, _block, 1024"}[scopeOf(g)]
		if !strings.Contains(scopes, one) {
			scopes += " KERNEL(" + one + ")"
		}
	}
	return fmt.Sprintf("#define BENCH_%s\n#define IN_EACH_SCOPE(KERNEL)%s\n", p.name, scopes) + commonSource + bulkSource + operandsSource + collectiveSource
}

func withProgram(dev *gpu.Device, program string, body func(*kernels) error) (err error) {
	if dev == nil {
		return body(nil)
	}
	k := &kernels{dev: dev}
	k.module, err = dev.Compile(program)
	if err != nil {
		return err
	}
	defer release(&err, k.module.Close)
	k.stream, err = dev.NewStream()
	if err != nil {
		return err
	}
	defer release(&err, k.stream.Close)
	k.outcome, err = gpu.Alloc[outcome](dev, 1)
	if err != nil {
		return err
	}
	defer release(&err, k.outcome.Free)
	k.flags, err = gpu.AllocHost[uint64](dev, flagWords)
	if err != nil {
		return err
	}
	defer release(&err, k.flags.Free)
	return body(k)
}

// release calls free, and keeps its error unless there is an earlier one.
func release(err *error, free func() error) {
	failure := free()
	if *err == nil {
		*err = failure
	}
}

// grids gives each shape its size on this GPU. Without kernels it returns one zero grid, for the host.
func (k *kernels) grids(shapes []grid) []grid {
	if k == nil {
		return []grid{{}}
	}
	var grids []grid
	for _, g := range shapes {
		if g.blocks == 0 {
			g.blocks = k.dev.Info().SMs
		}
		grids = append(grids, g)
	}
	return grids
}

func (k *kernels) launch(s *gpu.Stream, name string, g grid, args ...any) error {
	kernel, err := k.module.Kernel(name)
	if err != nil {
		return err
	}
	return kernel.Launch(s, gpu.Shape{Grid: g.blocks, Block: g.threads}, args...)
}

// everywhere runs a kernel that is not timed, on a full grid.
func (k *kernels) everywhere(ctx context.Context, name string, args ...any) error {
	_, err := k.time(ctx, name, grid{k.dev.Info().SMs, 1024}, args...)
	return err
}

// time runs a kernel, whose first parameter it supplies, and returns the time by the GPU's clock.
func (k *kernels) time(ctx context.Context, name string, g grid, args ...any) (time.Duration, error) {
	if err := k.launch(k.stream, name, g, append([]any{k.outcome}, args...)...); err != nil {
		return 0, err
	}
	if err := k.stream.Synchronize(ctx); err != nil {
		return 0, err
	}
	var out [1]outcome
	if err := errors.Join(k.outcome.CopyOut(out[:], 0), k.outcome.CopyIn(0, []outcome{{}})); err != nil {
		return 0, err
	}
	switch o := out[0]; {
	case ring.Status(o.Status) == ring.Timeout:
		return 0, fmt.Errorf("%s: %w: %w", name, errKernel, errs.ErrTimeout)
	case o.Status != 0:
		return 0, fmt.Errorf("%s: %w with status %d", name, errKernel, o.Status)
	case o.Wrong != 0:
		return 0, fmt.Errorf("%w: %d checks failed in the kernel %s", errCorrupt, o.Wrong, name)
	default:
		return time.Duration(o.Stop - ^o.NotStart), nil
	}
}
