package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/moe"
	"github.com/warprail/warprail/pkg/shmem"
)

// compile builds the steps' kernels side by side before anything is timed, and keeps them loaded
// until unload. A program that fails here fails again in its own step, which reports it.
func (s *suite) compile(ctx context.Context, steps []step) (unload func() error, err error) {
	var programs []string
	for _, step := range steps {
		if program := step.plan.program(); step.initiator == "kernel" && !slices.Contains(programs, program) {
			programs = append(programs, program)
		}
	}
	modules := make([]*gpu.Module, len(programs))
	unload = func() (err error) {
		for _, module := range modules {
			if module != nil {
				release(&err, module.Close)
			}
		}
		return err
	}
	if len(programs) == 0 {
		return unload, nil
	}
	dev, err := s.ownGPU()
	if err != nil {
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		var all errgroup.Group
		all.SetLimit(idle.Cores())
		if slices.ContainsFunc(steps, func(step step) bool { return step.name == benchMoE }) {
			all.Go(func() error { return compileExchange(ctx) })
		}
		for i, program := range programs {
			all.Go(func() (err error) {
				modules[i], err = dev.Compile(program)
				return err
			})
		}
		_ = all.Wait()
	}()
	for tick := time.Tick(time.Second); ; {
		s.show(Progress{Test: "compiling kernels"})
		select {
		case <-tick:
		case <-done:
			return unload, nil
		case <-ctx.Done(): // a compiler cannot be stopped, and the process is about to end
			return nil, context.Cause(ctx)
		}
	}
}

// compileExchange leaves pkg/moe's own kernels in the cache, by making the least exchange.
func compileExchange(ctx context.Context) error {
	layer := DefaultLayer
	layer.Tokens, layer.Experts = 1, layer.TopK
	return shmem.Run(ctx, 1, shmem.Config{Transport: backend.IPC}, func(pe *shmem.PE) error {
		x, err := moe.New(ctx, pe, layer.config())
		if err != nil {
			return err
		}
		return x.Close(ctx)
	})
}

// ownGPU opens the GPU that a PE of this local rank would.
func (m *member) ownGPU() (*gpu.Device, error) {
	all, missing := UsableGPUs(m.env)
	ordinal, err := config.ParseGPU(m.env.GPU)
	if err := errors.Join(missing, err); err != nil {
		return nil, err
	}
	if ordinal == config.GPUAuto {
		ordinal = m.group.LocalRank() % len(all)
	}
	return gpu.Open(ordinal)
}
