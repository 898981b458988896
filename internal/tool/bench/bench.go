// Package bench measures warprail beside its baselines, and checks every payload as it does.
// docs/benchmarks.md gives the method and the output format.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/config"
)

// waitLimit bounds each wait, unless the environment sets a timeout.
const waitLimit = 30 * time.Second

// benchmark is one entry of the suite.
type benchmark struct {
	name  string
	sizes []int    // the default
	fixed bool     // no other size is possible
	grids string   // the default; empty if the kernel's shape is fixed
	tests []string // those that --test chooses from
	// maxCount is the most operations that one repeat of a size can have.
	maxCount func(size int) int
	run      func(ctx context.Context, p *plan) error
}

var benchmarks = []benchmark{
	{"queue", []int{8}, true, "8x256,32x256,full", nil, func(int) int { return maxCommands }, runQueue},
	{"put", []int{4 << 10, 1 << 20, 16 << 20}, false, "16x256", []string{testBandwidth, testBlocking, testBesideHost}, fitting, runPut},
	{"rate", []int{8}, true, "full", nil, func(int) int { return rateWords }, runRate},
	{"pingpong", []int{8, 4 << 10, 64 << 10}, false, "", []string{testRoundTrip, testUnderGC, testUnderLongGC, testBesideHost}, fitting, runPingpong},
	{"write", transferSizes, false, "", []string{testRoundTrip, testBandwidth}, fitting, runTransfers},
	{"sendrecv", transferSizes, false, "", []string{testRoundTrip, testBandwidth}, fitting, runTransfers},
	{"get", []int{4 << 10, 1 << 20, 16 << 20}, false, "16x256", []string{testRoundTrip, testBandwidth}, fitting8, runGet},
	{"atomic", []int{8}, true, "full", []string{testRoundTrip, testRate}, func(int) int { return rateWords }, runAtomic},
	{"ipc", []int{1 << 20}, false, ipcGrids, []string{testPuts, testGets, testRoundTrip, testPutQuiet}, fitting8, runIPC},
	{benchBarrier, []int{0}, true, "1x1,1x32,1x256", nil, fitting8, runCollective},
	{benchAllReduce, []int{8, 64 << 10, 16 << 20}, false, "1x512", nil, fitting8, runCollective},
	{benchAllToAll, []int{4 << 10, 1 << 20, 16 << 20}, false, "1x512", nil, fitting8, runCollective},
	{"stream", []int{8, 4 << 10, 64 << 10}, false, "", []string{byStream, byGraph, byKernel, afterIdleness}, streamCount, runStream},
	{"paged", []int{64 << 10}, false, "16x256,full", nil, fittingPages, runPaged},
	{benchMoE, []int{8}, true, "", []string{testWhole, testHalves}, func(int) int { return maxCalls }, runMoE},
}

var transferSizes = []int{8, 4 << 10, 64 << 10, 1 << 20}

func fitting(size int) int { return maxBytes / size }

// fitting8 is for a benchmark that also has tests of single words.
func fitting8(size int) int { return fitting(max(size, 8)) }

// Names lists the benchmarks.
func Names() []string {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	return names
}

// Run runs the named benchmark, or All, and hands emit each row as soon as it is measured. Under a
// launcher every rank calls Run, and only rank 0 gets rows. Wrong data is an error, never a row.
func Run(ctx context.Context, name string, o Options, emit func(Row) error) error {
	if strings.EqualFold(strings.TrimSpace(name), All) {
		return runAll(ctx, o, emit)
	}
	p, err := newPlan(name, o)
	if err != nil {
		return err
	}
	if err := p.measureAll(ctx, emit); err != nil {
		return fmt.Errorf("bench %s: %w", p.name, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// measureAll runs each setup, and then the comparisons that need them all.
func (p *plan) measureAll(ctx context.Context, emit func(Row) error) error {
	if strings.TrimSpace(os.Getenv(config.EnvTimeout)) == "" {
		p.timeout = waitLimit
	}
	var host *Host
	if p.env.Rank == 0 {
		host = DescribeHost(p.env)
	}
	var rows []Row
	p.out.emit = func(r Row) error {
		r = r.completed(p.name, p.repeats, host)
		if r.Threads == nil {
			r.Threads = &Threads{Callers: []int{-1}, Unpinned: "the queue benchmark leaves that to the system"}
		}
		rows = append(rows, r)
		return emit(r)
	}
	for _, p.setup = range p.setups {
		p.meter.begin("", p.sizes[0], Row{})
		err := p.run(ctx, p)
		if err != nil && p.queue != "" && p.queue != config.QueuePinned {
			err = p.leaveOut(fmt.Errorf("the %s queue: %w", p.queue, err))
		}
		if err != nil {
			return err
		}
	}
	measured := slices.Clone(rows)
	if p.hasPEs() {
		if err := p.besideEachOther(measured); err != nil {
			return err
		}
	}
	if p.external != "" && len(rows) > 0 { // the PEs have closed, so it has the machine to itself
		if err := p.besideExternal(ctx, measured); err != nil {
			return fmt.Errorf("--baseline: %w", err)
		}
	}
	return nil
}
