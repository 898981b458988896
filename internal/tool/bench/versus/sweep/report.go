package sweep

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/warprail/warprail/internal/tool/bench"
)

// Report is the outcome of a sweep.
type Report struct {
	host     *bench.Host
	entries  []entry
	leftOut  []string // programs that this host lacks something for, with the reason
	failures []string
}

// entry is one of warprail's cases beside one peer, or beside none if no peer has measured it.
type entry struct {
	bench.Row
	of     Case
	target *target // may be nil
}

// WriteRanking writes the ratios, worst first, and then how each target stands.
func (r Report) WriteRanking(w io.Writer) error {
	if len(r.entries) == 0 {
		return nil
	}
	ranked := slices.SortedStableFunc(slices.Values(r.entries), func(a, b entry) int { return cmp.Compare(b.Ratio, a.Ratio) })
	lines := []string{"ratio\ttarget\ttest\tsize\tinterface\tmemory\tbuffers\ttransport\tPEs\twarprail\tpeer\tpeer is"}
	for _, e := range ranked {
		lines = append(lines, e.line())
	}
	text := "\nMicroseconds a call; medians, data verified. The ratio is warprail's time over the peer's.\n" + align(lines)
	if r.host != nil {
		text = r.host.String() + text
	}
	text += "\n" + align(append([]string{"test\taccess pattern"}, accessPatterns(ranked)...))
	if standings := standings(ranked); len(standings) > 0 {
		text += "\n" + align(append([]string{"target\tpeer\tratio\tmet\tworst\tin"}, standings...))
	}
	_, err := io.WriteString(w, text)
	return err
}

func (e entry) line() string {
	ratio, goal, theirs := "-", "-", "-"
	if e.Baseline != "" {
		ratio, theirs = fmt.Sprintf("%.2fx", e.Ratio), bench.Figure(e.BaselineValue)
	}
	if e.target != nil {
		goal = fmt.Sprintf("%.2fx missed", e.target.ratio)
		if e.met() {
			goal = fmt.Sprintf("%.2fx met", e.target.ratio)
		}
	}
	ours := bench.Figure(e.Value)
	switch {
	case e.of.onWarps():
		ours += " (" + bench.Figure(float64(e.Bytes)/e.Value/1e3) + " GB/s)"
	case e.of.OnWords():
		ours += " (" + bench.Figure(1/e.Value) + " M/s)"
	}
	return strings.Join([]string{ratio, goal, e.Test, e.of.size(), e.Interface, e.Memory, e.of.Buffers,
		e.Transport, fmt.Sprint(e.PEs), ours, theirs, cmp.Or(e.Baseline, "none")}, "\t")
}

// judged is the ratio that an entry's target bounds.
func (e entry) judged() float64 { return e.target.judged(e.Ratio) }

func (e entry) met() bool { return e.judged() <= e.target.ratio }

// accessPatterns gives a line for each test that some of the entries have.
func accessPatterns(entries []entry) (lines []string) {
	for _, o := range operations {
		if slices.ContainsFunc(entries, func(e entry) bool { return e.Test == o.name }) {
			lines = append(lines, o.name+"\t"+o.access)
		}
	}
	return lines
}

// standings gives a line for each target that some of the ranked entries have.
func standings(ranked []entry) (lines []string) {
	byTarget := map[*target][]entry{}
	for _, e := range ranked {
		byTarget[e.target] = append(byTarget[e.target], e)
	}
	for i, t := range targets {
		entries := byTarget[&targets[i]]
		if len(entries) == 0 {
			continue
		}
		met := 0
		for _, e := range entries {
			if e.met() {
				met++
			}
		}
		worst := slices.MaxFunc(entries, func(a, b entry) int { return cmp.Compare(a.judged(), b.judged()) })
		lines = append(lines, fmt.Sprintf("%s\t%s\t%.2fx\t%d of %d\t%.2fx\t%v on %d PEs, %s",
			t.what, cmp.Or(t.rate, t.peer), t.ratio, met, len(entries), worst.judged(), worst.of, worst.PEs, worst.Transport))
	}
	return lines
}

// align turns lines of cells between tabs into columns.
func align(lines []string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(table, strings.Join(lines, "\n")+"\n") // a Builder takes everything
	_ = table.Flush()
	return text.String()
}

// WriteOmissions writes what was left out or failed, and why.
func (r Report) WriteOmissions(w io.Writer) error {
	var text strings.Builder
	for _, reason := range r.leftOut {
		text.WriteString("left out: " + reason + "\n")
	}
	for _, reason := range r.failures {
		text.WriteString("failed: " + reason + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}
