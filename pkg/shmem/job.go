package shmem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

// Open joins the job that a launcher started (warprail run, mpirun, srun, hydra or torchrun), or is a
// job of one PE. A process may open more than once, if all do so in the same order. ctx governs only
// the opening.
func Open(ctx context.Context, cfg Config) (*PE, error) {
	p, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("open a PE: %w", err)
	}
	started, err := launcher.Detect(p.env)
	if err != nil {
		return nil, fmt.Errorf("open a PE: %w", err)
	}
	return p.openAs(ctx, started, func(ctx context.Context) (bootstrap.Group, error) {
		return started.Join(ctx, launcher.Options{Interface: p.Interface, Patience: p.PeerTimeout, Logger: p.Logger})
	})
}

// RunOrJoin is Run, unless a launcher started this process. Then it ignores n, calls body with the
// one PE that Open gives, and closes that: after a Barrier, if body succeeded.
func RunOrJoin(ctx context.Context, n int, cfg Config, body func(pe *PE) error) (err error) {
	p, err := cfg.resolve()
	if err != nil {
		return fmt.Errorf("start a job: %w", err)
	}
	if started, err := launcher.Detect(p.env); err == nil && !started.Launched() {
		return Run(ctx, n, cfg, body)
	}
	pe, err := Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pe.Close()) }()
	if err := body(pe); err != nil {
		return err
	}
	return pe.Barrier(ctx)
}

// Join opens the PE of that rank in a job of size PEs, which already have a way to talk, such as an
// MPI communicator. It ignores launchers. ctx governs only the opening.
//
// allGather must return every PE's part, by rank, and should give up when its context ends. Join calls
// it a few times, on the calling goroutine, and not after returning. The parts are all of one length,
// at most 384 bytes. They hold no secret, but whoever can alter them can join the job, unless
// WARPRAIL_TOKEN is set.
func Join(ctx context.Context, rank, size int, allGather func(ctx context.Context, mine []byte) ([][]byte, error), cfg Config) (*PE, error) {
	if allGather == nil {
		return nil, fmt.Errorf("open PE %d: the all-gather is nil", rank)
	}
	p, err := cfg.resolve(config.JobVariables...)
	if err != nil {
		return nil, fmt.Errorf("open PE %d: %w", rank, err)
	}
	o := bootstrap.Options{Rank: rank, Size: size, Token: strings.TrimSpace(os.Getenv(config.EnvToken)), Interface: p.Interface, Patience: p.PeerTimeout, Logger: p.Logger}
	return p.openAs(ctx, launcher.Job{Name: "the caller", Rank: rank, Size: size}, func(ctx context.Context) (bootstrap.Group, error) {
		return bootstrap.JoinOver(ctx, o, allGather)
	})
}

func (p plan) openAs(ctx context.Context, started launcher.Job, join func(context.Context) (bootstrap.Group, error)) (*PE, error) {
	ctx, cancel := p.bound(ctx)
	defer cancel()
	group, err := join(ctx)
	if err != nil {
		return nil, fmt.Errorf("open PE %d: %w", started.Rank, err)
	}
	pe := newPE(group)
	pe.logStart(p, started)
	if err := pe.open(ctx, p); err != nil {
		return nil, errors.Join(fmt.Errorf("open PE %d: %w", started.Rank, err), pe.Close())
	}
	return pe, nil
}

func (p plan) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, p.Timeout)
}

// Run starts a job of n PEs in this process, calls body on a goroutine for each, and closes them
// when every call has returned. The first error, or the end of ctx, ends the calls and the kernels'
// waits of all PEs; Run returns that error.
func Run(ctx context.Context, n int, cfg Config, body func(pe *PE) error) error {
	if n < 1 || n > config.MaxPEs {
		return fmt.Errorf("run %d PEs: %w: a job has 1 to %d", n, ErrOutOfRange, config.MaxPEs)
	}
	p, err := cfg.resolve(config.JobVariables...)
	if err != nil {
		return fmt.Errorf("run %d PEs: %w", n, err)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	j := &job{}
	j.ctx, j.cancel = context.WithCancelCause(ctx)
	defer j.cancel(nil)
	for _, group := range bootstrap.InProcess(n) {
		pe := newPE(group)
		pe.lent = p.maps()
		j.pes = append(j.pes, pe)
	}
	p.siblings = j.pes
	opening, cancel := p.bound(j.ctx)
	defer cancel()
	j.each(func(pe *PE) error { return pe.open(opening, p) })
	if j.first.Load() == nil {
		j.run(body)
	}
	j.each((*PE).Close)
	if p.maps() {
		j.each((*PE).free)
	}
	if err := j.first.Load(); err != nil {
		return *err
	}
	return nil
}

// job is the PEs of one Run.
type job struct {
	pes    []*PE
	ctx    context.Context
	cancel context.CancelCauseFunc
	first  atomic.Pointer[error]

	returning sync.Mutex
}

// each calls f for all PEs at once.
func (j *job) each(f func(pe *PE) error) {
	var calls sync.WaitGroup
	for _, pe := range j.pes {
		calls.Go(func() {
			err := errors.New("its goroutine exited")
			defer func() {
				if err != nil {
					err = fmt.Errorf("PE %d: %w", pe.Rank(), err)
					j.first.CompareAndSwap(nil, &err)
					j.cancel(fmt.Errorf("%w, as PE %d failed", context.Canceled, pe.Rank()))
				}
			}()
			err = f(pe)
		})
	}
	calls.Wait()
}

func (j *job) run(body func(pe *PE) error) {
	for _, pe := range j.pes {
		stop := context.AfterFunc(j.ctx, func() { pe.engine.Interrupt(errs.Timeout(context.Cause(j.ctx))) })
		defer stop()
	}
	j.each(func(pe *PE) error {
		if err := body(pe); err != nil {
			return err
		}
		// The PE still takes puts, but nobody should wait for it in a barrier.
		// All hear of the first to return before they hear of those that failed for want of it.
		j.returning.Lock()
		defer j.returning.Unlock()
		calls := pe.engine.LastCalls()
		for _, other := range j.pes {
			other.engine.Excuse(pe.Rank(), calls)
		}
		return nil
	})
}
