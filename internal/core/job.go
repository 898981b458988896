package core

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

// Open joins the job that a launcher started, or is a job of one PE.
func Open(ctx context.Context, cfg Config, options Options) (*PE, error) {
	p, err := newPlan(ctx, cfg, options)
	if err != nil {
		return nil, fmt.Errorf("open a PE: %w", err)
	}
	started, err := launcher.Detect(p.env)
	if err != nil {
		return nil, fmt.Errorf("open a PE: %w", err)
	}
	return p.openAs(ctx, started, func(ctx context.Context) (bootstrap.Group, error) {
		return started.Join(ctx, launcher.Options{Interface: p.Interface, PeerTimeout: p.PeerTimeout, Logger: p.Logger})
	})
}

// RunOrJoin is Run, unless a launcher started this process. Then it calls body with the PE that Open gives.
func RunOrJoin(ctx context.Context, n int, cfg Config, options Options, body func(pe *PE) error) (err error) {
	p, err := newPlan(ctx, cfg, options)
	if err != nil {
		return fmt.Errorf("start a job: %w", err)
	}
	if started, err := launcher.Detect(p.env); err == nil && !started.Launched() {
		return Run(ctx, n, cfg, options, body)
	}
	pe, err := Open(ctx, cfg, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pe.Close()) }()
	if err := body(pe); err != nil {
		return err
	}
	return pe.teams.World().Barrier(ctx)
}

// Join opens the PE of that rank in a job whose PEs reach each other by allGather.
func Join(ctx context.Context, rank, size int, allGather func(ctx context.Context, mine []byte) ([][]byte, error), cfg Config, options Options) (*PE, error) {
	if allGather == nil {
		return nil, fmt.Errorf("open PE %d: the all-gather is nil", rank)
	}
	p, err := newPlan(ctx, cfg, options, config.JobVariables...)
	if err != nil {
		return nil, fmt.Errorf("open PE %d: %w", rank, err)
	}
	o := bootstrap.Options{Rank: rank, Size: size, Token: strings.TrimSpace(os.Getenv(config.EnvToken)), Interface: p.Interface, PeerTimeout: p.PeerTimeout, Logger: p.Logger}
	return p.openAs(ctx, launcher.Job{Name: "the caller", Rank: rank, Size: size}, func(ctx context.Context) (bootstrap.Group, error) {
		return bootstrap.JoinOver(ctx, o, allGather)
	})
}

// OpenInGroup opens the PE of a job that the caller has joined. If it fails, it has left the group.
func OpenInGroup(ctx context.Context, group bootstrap.Group, started launcher.Job, cfg Config, options Options) (*PE, error) {
	p, err := newPlan(ctx, cfg, options, config.JobVariables...)
	if err != nil {
		return nil, errors.Join(err, group.Leave(nil))
	}
	return p.openAs(ctx, started, func(context.Context) (bootstrap.Group, error) { return group, nil })
}

// openAs joins a job, and opens its PE.
func (p *plan) openAs(ctx context.Context, started launcher.Job, join func(context.Context) (bootstrap.Group, error)) (*PE, error) {
	ctx, cancel := withTimeout(ctx, p.Timeout)
	defer cancel()
	group, err := join(ctx)
	if err != nil {
		return nil, fmt.Errorf("open PE %d: %w", started.Rank, err)
	}
	pe := newPE(group)
	o := opener{plan: p, pe: pe}
	o.logStart(started)
	if err := o.open(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open PE %d: %w", started.Rank, err), pe.Close())
	}
	return pe, nil
}

// Run starts a job of n PEs in this process, calls body on a goroutine for each, and closes them. The first
// error ends the calls of all, and Run returns it.
func Run(ctx context.Context, n int, cfg Config, options Options, body func(pe *PE) error) error {
	if n < 1 || n > config.MaxPEs {
		return fmt.Errorf("run %d PEs: %w: a job has 1 to %d", n, errs.ErrOutOfRange, config.MaxPEs)
	}
	p, err := newPlan(ctx, cfg, options, config.JobVariables...)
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
		pe.keepMemory = p.mapsPeers()
		j.pes = append(j.pes, pe)
	}
	p.siblings = j.pes
	opening, cancel := withTimeout(j.ctx, p.Timeout)
	defer cancel()
	j.each(func(pe *PE) error { return (&opener{plan: p, pe: pe}).open(opening) })
	if j.first.Load() == nil {
		j.run(body)
	}
	j.close()
	if p.mapsPeers() { // only now is no PE using another's memory
		j.each((*PE).freeMemory)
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
	first  atomic.Pointer[error] // the first error of any PE

	returning sync.Mutex // held while the PEs hear that one has returned from its body
}

// each calls f for all PEs at once. An error cancels the job.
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
		stop := context.AfterFunc(j.ctx, func() { pe.engine.Errors.Interrupt(errs.Timeout(context.Cause(j.ctx))) })
		defer stop()
	}
	j.each(func(pe *PE) error {
		if err := body(pe); err != nil {
			return err
		}
		if err := pe.teams.DeliverStreamed(j.ctx); err != nil && !pe.heaps.Closed() {
			return err
		}
		// The PE still takes puts, but nobody should wait for it in a barrier.
		// All hear of the first to return before they hear of those that failed for want of it.
		j.returning.Lock()
		defer j.returning.Unlock()
		note := pe.events.exitNote()
		for _, other := range j.pes {
			other.events.markFinalized(pe.Rank(), note)
		}
		return nil
	})
}

// close closes every PE. Unless the job has failed, none leaves until all have delivered what they had
// queued, since a put to a PE that has left is lost. Each PE's delivery has its own time limit.
func (j *job) close() {
	var delivering atomic.Int64
	delivering.Store(int64(len(j.pes)))
	j.each(func(pe *PE) error {
		delivered := sync.OnceFunc(func() { delivering.Add(-1) })
		defer delivered() // a PE that is closed already, or has no network, never asks whether it may leave
		return pe.close(pe.keepMemory, func() bool {
			delivered()
			return delivering.Load() == 0 || j.ctx.Err() != nil
		})
	})
}
