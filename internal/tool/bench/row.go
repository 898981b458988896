package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
)

// formatVersion changes only if a field of Row goes, or changes its meaning.
const formatVersion = 1

// Row is one result. Its JSON form is public, and docs/benchmarks.md defines each field.
type Row struct {
	Version   int    `json:"version"`
	Bench     string `json:"bench"`
	Test      string `json:"test"`
	Initiator string `json:"initiator"`
	Transport string `json:"transport"`
	Path      string `json:"path"`
	Memory    string `json:"memory"`
	PEs       int    `json:"pes"`
	Rails     int    `json:"rails,omitempty"`
	Policy    string `json:"policy,omitempty"`
	Bytes     int    `json:"bytes"`
	Window    int    `json:"window,omitempty"`
	Grid      string `json:"grid,omitempty"`
	Pattern   string `json:"pattern,omitempty"`
	Slots     int    `json:"slots,omitempty"`
	Queue     string `json:"queue,omitempty"`
	GPU       string `json:"gpu,omitempty"`
	Count     int    `json:"count"`
	Repeats   int    `json:"repeats"`

	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
	Min   float64 `json:"min"`
	Max   float64 `json:"max"`

	// Stored rows may lack these.
	Samples []float64 `json:"samples,omitempty"` // each repeat's figure, in the order measured
	CILow   float64   `json:"ci_low,omitempty"`  // the 95% interval of Value; none from one repeat
	CIHigh  float64   `json:"ci_high,omitempty"`
	P50     float64   `json:"p50,omitempty"`    // the median of single operations, where each is timed
	P99     float64   `json:"p99,omitempty"`    // the slow end: 99% are this good or better
	P99Of   string    `json:"p99_of,omitempty"` // "operations" or "repeats"

	Collections int `json:"collections,omitempty"` // of Go's garbage, during the repeats of under-gc

	Baseline      string  `json:"baseline"`
	BaselineValue float64 `json:"baseline_value"`
	BaselineParts []Part  `json:"baseline_parts,omitempty"`
	Ratio         float64 `json:"ratio"`
	Verified      bool    `json:"verified"`

	Link    float64  `json:"link,omitempty"` // the speed of a PE's rails together, in GB/s, where it is known
	Threads *Threads `json:"threads,omitempty"`
	Host    *Host    `json:"host,omitempty"`

	*Collective
	*Layer
}

// Threads says where a row's threads ran. The lists are by rank, with -1 for one that was not pinned.
type Threads struct {
	Callers   []int  `json:"caller_cpus"`
	Proxies   int    `json:"proxies"` // proxy threads in each PE
	ProxyCPUs []int  `json:"proxy_cpus,omitempty"`
	Unpinned  string `json:"unpinned,omitempty"` // why a caller was not pinned
}

// Host describes rank 0's machine and software.
type Host struct {
	CPU      string            `json:"cpu"`
	Cores    int               `json:"cores"` // logical CPUs that the process may use
	Kernel   string            `json:"kernel"`
	GPUs     []string          `json:"gpus,omitempty"`
	Versions map[string]string `json:"versions"`           // of warprail, go, and each library that is there
	Settings map[string]string `json:"settings,omitempty"` // the variables that are set, but not the job's
}

// Part is one term of a baseline that is a sum.
type Part struct {
	Name  string  `json:"name"`
	Times int     `json:"times"`
	Value float64 `json:"value"`
}

// with fills in a row's figures.
func (r Row) with(u unit, ours sample, baseline string, theirs sample) Row {
	figures := ours.sorted(u)
	r.Count, r.Unit = ours.count, u.name
	r.Value, r.Min, r.Max = ours.median(u), figures[0], figures[len(figures)-1]
	r.Samples, r.P99, r.P99Of = ours.figures(u), ours.p99(u), "repeats"
	if len(figures) > 1 {
		r.CILow, r.CIHigh = interval(figures)
	}
	r.Baseline, r.BaselineValue = baseline, theirs.median(u)
	return r
}

// completed fills in what a row lacks once it has its figures and its data has been verified.
func (r Row) completed(bench string, repeats int, host *Host) Row {
	r.Version, r.Bench, r.Repeats = formatVersion, bench, repeats
	r.Ratio, r.Verified, r.Host = r.Value/r.BaselineValue, true, host
	return r
}

// Table returns a function that writes rows to w as they come, under a heading for each benchmark,
// transport, memory, number of rails and policy.
func Table(w io.Writer) func(Row) error {
	const columns = "%-28s %5s %9s %-4s %9s %7s %19s %9s  %s\n"
	const wide = "%-18s %6s %10s %9s %9s %5s %9s %-4s %7s %19s %9s  %s\n"
	heading := ""
	return func(r Row) error {
		var text strings.Builder
		if r.heading() != heading {
			if heading == "" && r.Host != nil {
				text.WriteString(r.Host.String())
			}
			if heading != "" || r.Host != nil {
				text.WriteString("\n")
			}
			heading = r.heading()
			if r.Collective != nil {
				fmt.Fprintf(&text, "%s\n"+wide, heading, "test", "size", "time us", "algbw", "busbw", "wrong", "baseline", "unit", "ratio", "95% interval", "p99", "baseline is")
			} else {
				fmt.Fprintf(&text, "%s\n"+columns, heading, "test", "bytes", "value", "unit", "baseline", "ratio", "95% interval", "p99", "baseline is")
			}
		}
		baseline := r.Baseline
		if len(r.BaselineParts) > 0 {
			var terms []string
			for _, part := range r.BaselineParts {
				terms = append(terms, strings.TrimPrefix(fmt.Sprintf("%d x %s", part.Times, figure(part.Value)), "1 x "))
			}
			baseline += " (" + strings.Join(terms, " + ") + ")"
		}
		test := strings.Join(strings.Fields(r.Test+" "+r.Pattern+" "+r.Grid), " ")
		size, ratio := config.FormatSize(uint64(r.Bytes)), fmt.Sprintf("%.2fx", r.Ratio)
		bounds, p99 := r.spread()
		if r.Collective != nil {
			fmt.Fprintf(&text, wide, strings.TrimSpace(test+" "+r.Buffers), size, figure(r.Time), figure(r.AlgBW), figure(r.BusBW),
				fmt.Sprint(r.Wrong), figure(r.BaselineValue), r.Unit, ratio, bounds, p99, baseline)
		} else {
			fmt.Fprintf(&text, columns, test, size, figure(r.Value), r.Unit, figure(r.BaselineValue), ratio, bounds, p99, baseline)
		}
		_, err := io.WriteString(w, text.String())
		return err
	}
}

// spread gives the table's interval and p99. A p99 that is only over repeats is in brackets.
func (r Row) spread() (bounds, p99 string) {
	bounds, p99 = "-", "-"
	if r.CIHigh != 0 {
		bounds = figure(r.CILow) + ".." + figure(r.CIHigh)
	}
	switch r.P99Of {
	case "operations":
		p99 = figure(r.P99)
	case "repeats":
		p99 = "(" + figure(r.P99) + ")"
	}
	return bounds, p99
}

func (r Row) heading() string {
	where := fmt.Sprintf("%d PEs, %s, %s memory (%s)", r.PEs, r.Transport, r.Memory, r.Path)
	if r.Rails > 1 {
		where += fmt.Sprintf(", %d rails (%s)", r.Rails, r.Policy)
	}
	if r.Queue != "" {
		where += ", " + r.Queue + " queue"
	}
	switch r.Path {
	case "model":
		where = fmt.Sprintf("a goroutine's model of a ring of %d slots", r.Slots)
	case "ring":
		where = fmt.Sprintf("a %s ring of %d slots", r.Queue, r.Slots)
	}
	if r.GPU != "" {
		where += ", " + r.GPU
	}
	if r.Link != 0 {
		where += fmt.Sprintf(", a link of %s GB/s", figure(r.Link))
	}
	heading := fmt.Sprintf("%s: %s-initiated, %s; medians of %d, data verified", r.Bench, r.Initiator, where, r.Repeats)
	if r.Threads != nil {
		heading += "\nthreads: " + r.Threads.String()
	}
	return heading
}

// String says it in words.
func (t *Threads) String() string {
	text := fmt.Sprint("callers on CPUs ", t.Callers)
	if t.Unpinned != "" {
		text = "callers not pinned (" + t.Unpinned + ")"
	}
	switch {
	case t.Proxies == 0:
		return text + "; no proxy"
	case !slices.ContainsFunc(t.ProxyCPUs, func(cpu int) bool { return cpu >= 0 }):
		return fmt.Sprintf("%s; %d proxy a PE, not pinned", text, t.Proxies)
	}
	return fmt.Sprintf("%s; %d proxy a PE, on CPUs %v", text, t.Proxies, t.ProxyCPUs)
}

// figure writes x to three or more significant digits, without an exponent.
func figure(x float64) string {
	decimals := 0
	for bound := 100.0; x != 0 && x < bound && decimals < 7; bound /= 10 {
		decimals++
	}
	return fmt.Sprintf("%.*f", decimals, x)
}
