// Package bench measures warprail beside its baselines, and checks every payload as it does.
// docs/benchmarks.md gives the method and the output format.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/settings"
)

// waitLimit bounds each wait, unless the environment sets a timeout.
const waitLimit = 30 * time.Second

// benchmark is one entry of the suite.
type benchmark struct {
	name  string
	sizes []int  // the default
	fixed bool   // no other size is possible
	grids string // the default; empty if the kernel's shape is fixed
	// maxCount is the most operations that one repeat of a size can have.
	maxCount func(size int) int
	run      func(ctx context.Context, p *plan) error
}

var benchmarks = []benchmark{
	{"queue", []int{8}, true, "8x256,32x256,full", func(int) int { return maxCommands }, runQueue},
	{"put", []int{4 << 10, 1 << 20, 16 << 20}, false, "16x256", fitting, runPut},
	{"rate", []int{8}, true, "full", func(int) int { return rateWords }, runRate},
	{"pingpong", []int{8, 4 << 10, 64 << 10}, false, "", fitting, runPingpong},
	{"write", transferSizes, false, "", fitting, runTransfers},
	{"sendrecv", transferSizes, false, "", fitting, runTransfers},
}

var transferSizes = []int{8, 4 << 10, 64 << 10, 1 << 20}

func fitting(size int) int { return maxBytes / size }

// Names lists the benchmarks.
func Names() []string {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	return names
}

// Run runs the named benchmark, and hands emit each row as soon as it is measured. Under a
// launcher every rank calls Run, and only rank 0 gets rows. Wrong data is an error, never a row.
func Run(ctx context.Context, name string, o Options, emit func(Row) error) error {
	p, err := newPlan(name, o)
	if err != nil {
		return err
	}
	if strings.TrimSpace(os.Getenv(settings.EnvTimeout)) == "" {
		p.timeout = waitLimit
	}
	p.emit = func(r Row) error {
		r.Version, r.Bench, r.Repeats = formatVersion, p.name, p.repeats
		r.Ratio, r.Verified = r.Value/r.BaselineValue, true
		return emit(r)
	}
	for _, p.setup = range p.setups {
		if err := p.run(ctx, p); err != nil {
			return fmt.Errorf("bench %s: %w", p.name, cmp.Or(context.Cause(ctx), err))
		}
	}
	return nil
}
