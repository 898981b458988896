// Package console runs a benchmark for someone at a terminal: it prints the rows in the chosen format
// under a progress line, profiles the run, and ends it cleanly at a signal.
package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"

	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/results"
	"github.com/warprail/warprail/internal/tool/supervisor"
)

// Console says how a run is shown. The zero value prints a table.
type Console struct {
	JSON, CSV bool
	Profile   string // the file for a Go CPU profile; under a launcher, its rank is appended
}

// Benchmark measures what the options ask for, and hands emit each row.
type Benchmark func(ctx context.Context, o bench.Options, emit func(bench.Row) error) error

// Run calls run with the options' Notes and Progress set, and prints its rows to stdout.
func (c Console) Run(ctx context.Context, stdout, stderr io.Writer, o bench.Options, run Benchmark) (err error) {
	line := newProgress()
	if line != nil {
		o.Progress = line.show
		defer line.clear()
	}
	o.Notes = line.under(stderr)
	out := line.under(stdout)
	emit := bench.Table(out)
	switch {
	case c.JSON && c.CSV:
		return errors.New("choose one of --json and --csv")
	case c.JSON:
		emit = func(r bench.Row) error { return json.NewEncoder(out).Encode(r) }
	case c.CSV:
		emit = results.CSV(out)
	}
	if c.Profile != "" {
		stop, failure := startProfile(c.Profile)
		if failure != nil {
			return fmt.Errorf("--cpuprofile: %w", failure)
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	return UntilSignal(ctx, func(ctx context.Context) error { return run(ctx, o, emit) })
}

// UntilSignal ends run's context at an interrupt or SIGTERM, and then gives the shell's status for
// that signal. A second one ends the process at once.
func UntilSignal(ctx context.Context, run func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		select {
		case sig := <-signals:
			cancel(&supervisor.ExitError{Status: 128 + int(sig.(syscall.Signal)), Reason: "interrupted; the rows so far are complete"})
		case <-ctx.Done():
		}
	}()
	err := run(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func startProfile(path string) (stop func() error, err error) {
	env, err := config.Load()
	if err != nil {
		return nil, err
	}
	job, err := launcher.Detect(env)
	if err != nil {
		return nil, err
	}
	if job.Launched() {
		path = fmt.Sprintf("%s.%d", path, job.Rank)
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
