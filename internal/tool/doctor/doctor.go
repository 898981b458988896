// Package doctor checks each host of a job, and tests the path between each pair of its PEs.
// docs/troubleshooting.md describes the checks and the report.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/shmem"
)

// DefaultTimeout leaves time to start the driver on a host with many GPUs.
const DefaultTimeout = time.Minute

// ErrUnhealthy says that the report, which some process of the job has emitted, holds a failure.
var ErrUnhealthy = errors.New("the doctor found a failure")

// Options say what to examine.
type Options struct {
	PEs       int           // zero for the launcher's, or else one for each GPU and at least two
	Transport string        // empty for the environment's
	Timeout   time.Duration // bounds each wait
	// Command starts a PE when there is no launcher. It must call Run with the same transport and
	// timeout, and write the report to stdout as JSON.
	Command []string
}

// Run examines the launcher's job, or else one that it starts. One process of a job calls emit, once:
// the lowest rank that is alive. Run unsets the variables that have bad values.
func Run(ctx context.Context, o Options, emit func(*Report) error) error {
	if _, err := backend.Parse(o.Transport); err != nil {
		return err
	}
	if o.Timeout <= 0 {
		return fmt.Errorf("the timeout is %v, and must be above zero", o.Timeout)
	}
	o.Timeout = min(o.Timeout, 24*time.Hour)
	job, err := detect()
	switch {
	case err != nil:
		return publish(failedReport(0, finding(Failure, "launcher", err.Error(), "start the doctor as docs/launching.md says, or alone without those variables")), emit)
	case !job.Launched():
		return launchJob(ctx, o, emit)
	case o.PEs != 0 && o.PEs != job.Size:
		return fmt.Errorf("%w: --pes is %d, but %s started %d", errs.ErrMismatch, o.PEs, job.Name, job.Size)
	}

	x := &checker{timeout: o.Timeout, processFindings: append(dropBadSettings(), probeBinding(job)...), probe: probeHost, open: shmem.Open}
	x.env, err = config.Load()
	if err != nil {
		return err
	}
	x.transport, err = backend.Parse(cmp.Or(o.Transport, x.env.Transport))
	if err != nil {
		return err
	}
	x.host, err = os.Hostname()
	if err != nil {
		return err
	}
	joining, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	x.group, err = job.Join(joining, launcher.Options{Interface: x.env.Interface, PeerTimeout: peerTimeout(o.Timeout), Logger: logger(x.env)})
	switch {
	case err == nil:
		return x.run(ctx, emit)
	case job.Rank != 0:
		return fmt.Errorf("rank %d cannot join the job: %w", job.Rank, err)
	}
	return publish(failedReport(job.Size, append(x.processFindings, finding(Failure, "launcher", "the job did not come together: "+err.Error(),
		"see that every rank starts, with the same token, and reaches rank 0; name the network in "+config.EnvInterface))...), emit)
}

// peerTimeout is the silence after which a PE is taken for lost. It is shorter than any wait for that PE.
func peerTimeout(timeout time.Duration) time.Duration { return timeout / 4 }

// logger is silent unless WARPRAIL_LOG is set, since the report already has each warning, once.
func logger(env config.Settings) *slog.Logger {
	if strings.TrimSpace(os.Getenv(config.EnvLog)) == "" {
		return slog.New(slog.DiscardHandler)
	}
	return env.Logger()
}

func publish(r *Report, emit func(*Report) error) error {
	if err := emit(r); err != nil || r.Healthy {
		return err
	}
	return ErrUnhealthy
}

// The notes with which the PE that has emitted the report leaves the group. The others exit accordingly.
const healthy, unhealthy = "healthy", "unhealthy"

// run takes this PE through its checks and the report, and leaves the group.
func (x *checker) run(ctx context.Context, emit func(*Report) error) (err error) {
	health := ""
	defer func() { err = cmp.Or(err, x.group.Leave([]byte(health))) }()
	x.group.Serve(x.store.serve)
	x.hosts, x.steps = make(chan []string, 1), make(chan string)
	working, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		x.runChecks(working)
	}()

	// A call into a driver may never return, so the checks run on another goroutine, under a watchdog.
	// This PE emits the report once its checks have ended and every lower rank has gone.
	step, limit := "starting", 2*x.timeout
	watchdog := time.NewTimer(limit)
	defer watchdog.Stop()
	gone := make([]bool, x.group.Size())
	for ended := false; !ended || slices.Contains(gone[:x.group.Rank()], false); {
		select {
		case step = <-x.steps:
			watchdog.Reset(limit)
		case <-finished:
			ended, finished = true, nil
			x.store.finish()
			watchdog.Stop()
		case <-watchdog.C:
			x.recordStop(fmt.Errorf("stuck in %s for %v", step, limit))
			cancel(errs.ErrTimeout)
			ended = true
			x.store.finish()
		case d := <-x.group.Departures():
			health = string(d.Note)
			switch health {
			case healthy:
				return nil
			case unhealthy:
				return ErrUnhealthy
			}
			gone[d.Rank] = true
			cancel(&errs.PeerError{Rank: d.Rank, Err: errs.ErrPeerLost})
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}

	report := x.gatherReport(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	health = unhealthy
	err = publish(report, emit)
	if err == nil {
		health = healthy
	}
	return err
}

// gatherReport waits until every PE's result is complete, which that PE's watchdog ensures, and
// assembles the report.
func (x *checker) gatherReport(ctx context.Context) *Report {
	for ctx.Err() == nil {
		if _, done := query(ctx, x.group, x.timeout, queryComplete); done {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	all, hosts := collectResults(ctx, x.group, x.timeout), make([]string, x.group.Size())
	select {
	case hosts = <-x.hosts:
	default:
	}
	for rank, l := range all {
		if l != nil {
			hosts[rank] = l.Host
		}
	}
	return assemble(all, hosts)
}
