package sweep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench"
)

// Bench is the benchmark's name in the sweep's rows.
const Bench = "versus"

// run is a sweep under way.
type run struct {
	*Plan
	builder   Builder
	launchers map[string]Launcher // of the programs that were built
	report    Report
	done      int // setups
}

// Run builds the programs and runs them, one at a time. It hands emit the rows of each setup when that is
// complete, or interrupted. A failure of a program or a case stops no other, and is listed in the report.
func (p *Plan) Run(ctx context.Context, b Builder, host *bench.Host, emit func(bench.Row) error) (Report, error) {
	r := &run{Plan: p, builder: b, report: Report{host: host}}
	r.build(ctx)
	for _, s := range p.setups() {
		if ctx.Err() != nil {
			break
		}
		for _, e := range r.measure(ctx, s) {
			r.report.entries = append(r.report.entries, e)
			if err := emit(e.Row); err != nil {
				return r.report, err
			}
		}
		r.done++
	}
	switch {
	case ctx.Err() != nil:
		return r.report, context.Cause(ctx)
	case len(r.report.failures) > 0:
		return r.report, fmt.Errorf("%d of the sweep's programs or cases failed", len(r.report.failures))
	case len(r.report.entries) == 0:
		return r.report, errors.New("this host can run none of the chosen cases")
	}
	return r.report, nil
}

// build makes all programs that have a case, side by side.
func (r *run) build(ctx context.Context) {
	programs := slices.DeleteFunc(r.programs(), func(program string) bool {
		return !slices.ContainsFunc(r.setups(), func(s Setup) bool { return len(r.casesOf(program, s, r.cases(s))) > 0 })
	})
	r.show("building the programs")
	start := time.Now()
	launchers, failures := make([]Launcher, len(programs)), make([]error, len(programs))
	var builds sync.WaitGroup
	for i, program := range programs {
		builds.Go(func() { launchers[i], failures[i] = r.builder.Build(ctx, program) })
	}
	builds.Wait()
	if ctx.Err() != nil {
		return
	}
	r.launchers = map[string]Launcher{}
	for i, program := range programs {
		switch err := failures[i]; {
		case err == nil:
			r.launchers[program] = launchers[i]
		case errors.Is(err, errs.ErrNotSupported) && !r.required(program):
			r.report.leftOut = append(r.report.leftOut, fmt.Sprintf("%s: %v", program, err))
		default:
			r.fail(program, err)
		}
	}
	note(r.options.Notes, "%d programs ready in %.1f s", len(r.launchers), time.Since(start).Seconds())
}

func (r *run) show(step string) {
	if r.options.Progress != nil {
		r.options.Progress(bench.Progress{Done: r.done, Steps: len(r.setups()), Test: step})
	}
}

func (r *run) fail(what string, err error) {
	r.report.failures = append(r.report.failures, fmt.Sprintf("%s: %v", what, err))
}

// measure runs all programs in one setup, and pairs their results.
func (r *run) measure(ctx context.Context, s Setup) (entries []entry) {
	cases := slices.DeleteFunc(r.cases(s), func(c Case) bool { return r.launchers[programOf(c)] == nil })
	results := map[string]map[Case]result{}
	for _, program := range r.programs() {
		if r.launchers[program] != nil {
			results[program] = r.bestOfVariants(ctx, program, s, r.casesOf(program, s, cases))
		}
	}
	for _, c := range cases {
		entries = append(entries, r.entriesOf(s, c, results)...)
	}
	return entries
}

// entriesOf sets a case beside each of its baselines. results are by program.
func (r *run) entriesOf(s Setup, c Case, results map[string]map[Case]result) (entries []entry) {
	ours, measured := results[programOf(c)][c]
	if !measured {
		return nil
	}
	beside := func(peer, name string, theirs bench.Timing) {
		row := rowOf(s, c, r.report.host).Timed(ours.Timing, name, theirs, r.report.host)
		entries = append(entries, entry{row, c, targetOf(s, c, peer)})
	}
	for _, peer := range r.peers {
		other, has := counterpart(peer, s.Transport, c)
		if theirs, measured := results[measurer(peer, other)][other]; has && measured {
			beside(peer, baselineName(peer, theirs.name, c, other), theirs.Timing)
		}
	}
	if t := targetOf(s, c, fixedRate); t != nil {
		beside(fixedRate, Ours+"'s target of "+t.rate, bench.Timing{Count: 1, Seconds: []float64{t.microseconds / 1e6}})
	}
	if len(entries) == 0 {
		beside("", "", bench.Timing{})
	}
	return entries
}

// bestOfVariants measures the cases with each of a program's settings, and keeps the fastest result of each case.
func (r *run) bestOfVariants(ctx context.Context, program string, s Setup, cases []Case) map[Case]result {
	best := map[Case]result{}
	for _, v := range r.variants(program, cases) {
		if ctx.Err() != nil || len(v.cases) == 0 {
			continue
		}
		s.Variant = v.setting
		step := fmt.Sprintf("%s, %d PEs: %s%s", s.Transport, s.PEs, program, v.label)
		r.show(step)
		start := time.Now()
		m := measurement{options: r.options, launcher: r.launchers[program], setup: s, pending: slices.Clone(v.cases), results: map[Case]result{}}
		m.run(ctx, r.builder.Recover)
		note(r.options.Notes, "%s: %d of %d cases in %.1f s", step, len(m.results), len(v.cases), time.Since(start).Seconds())
		for _, err := range m.failures {
			r.fail(step, err)
		}
		for c, found := range m.results {
			found.name += v.label
			if earlier, ok := best[c]; !ok || found.Microseconds() < earlier.Microseconds() {
				best[c] = found
			}
		}
	}
	return best
}

// rowOf says what a case measures, in the fields of a result file.
func rowOf(s Setup, c Case, host *bench.Host) bench.Row {
	row := bench.Row{Bench: Bench, Test: c.Test, Initiator: "host", Interface: c.Interface, Transport: s.Transport,
		Path: "mapped", Memory: c.Memory, PEs: s.PEs, Bytes: c.Bytes, Pattern: c.operation().pattern}
	switch {
	case c.Test == P, c.callsInPass() > 1:
		row.Initiator, row.Grid = "kernel", "16x512"
	case among(c.Test, WarpRoundTrip, AfterIdle):
		row.Initiator, row.Grid = "kernel", "1x32"
	case c.Interface == Kernel:
		row.Initiator, row.Grid = "kernel", "1x512"
	}
	switch {
	case s.Transport == tcp && c.Memory == Device:
		row.Path = "staged"
	case s.Transport == tcp:
		row.Path = "network"
	}
	if c.Memory == Device && host != nil && len(host.GPUs) > 0 {
		row.GPU = host.GPUs[0]
	}
	if c.hasOperands() || c.Test == Send {
		row.Collective = &bench.Collective{Buffers: c.Buffers}
	}
	return row
}
