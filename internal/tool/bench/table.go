package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
)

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
				terms = append(terms, strings.TrimPrefix(fmt.Sprintf("%d x %s", part.Times, Figure(part.Value)), "1 x "))
			}
			baseline += " (" + strings.Join(terms, " + ") + ")"
		}
		test := strings.Join(strings.Fields(r.Test+" "+r.Pattern+" "+r.Grid), " ")
		size, ratio := config.FormatSize(uint64(r.Bytes)), fmt.Sprintf("%.2fx", r.Ratio)
		bounds, p99 := r.spread()
		if r.Collective != nil {
			fmt.Fprintf(&text, wide, strings.TrimSpace(test+" "+r.Buffers), size, Figure(r.Time), Figure(r.AlgBW), Figure(r.BusBW),
				fmt.Sprint(r.Wrong), Figure(r.BaselineValue), r.Unit, ratio, bounds, p99, baseline)
		} else {
			fmt.Fprintf(&text, columns, test, size, Figure(r.Value), r.Unit, Figure(r.BaselineValue), ratio, bounds, p99, baseline)
		}
		_, err := io.WriteString(w, text.String())
		return err
	}
}

// spread gives the table's interval and p99. A p99 that is only over repeats is in brackets.
func (r Row) spread() (bounds, p99 string) {
	bounds, p99 = "-", "-"
	if r.CIHigh != 0 {
		bounds = Figure(r.CILow) + ".." + Figure(r.CIHigh)
	}
	switch r.P99Of {
	case "operations":
		p99 = Figure(r.P99)
	case "repeats":
		p99 = "(" + Figure(r.P99) + ")"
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
		where += fmt.Sprintf(", a link of %s GB/s", Figure(r.Link))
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

// Figure writes x to three or more significant digits, without an exponent.
func Figure(x float64) string {
	decimals := 0
	for bound := 100.0; x != 0 && x < bound && decimals < 7; bound /= 10 {
		decimals++
	}
	return fmt.Sprintf("%.*f", decimals, x)
}
