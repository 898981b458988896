package sweep

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/warprail/warprail/internal/config"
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
	of   Case
	peer string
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
	if standings := standings(ranked); len(standings) > 0 {
		text += "\n" + align(append([]string{"target\tpeer\tratio\tmet\tworst\tin"}, standings...))
	}
	_, err := io.WriteString(w, text)
	return err
}

func (e entry) line() string {
	ratio, goal, theirs := "-", "-", "-"
	if e.peer != "" {
		ratio, theirs = fmt.Sprintf("%.2fx", e.Ratio), bench.Figure(e.BaselineValue)
	}
	if t := targetOf(e.of, e.peer); t != nil {
		goal = fmt.Sprintf("%.2fx met", t.ratio)
		if e.Ratio > t.ratio {
			goal = fmt.Sprintf("%.2fx missed", t.ratio)
		}
	}
	return strings.Join([]string{ratio, goal, e.Test, config.FormatSize(uint64(e.Bytes)), e.Interface, e.Memory, e.of.Buffers,
		e.Transport, fmt.Sprint(e.PEs), bench.Figure(e.Value), theirs, cmp.Or(e.Baseline, "none")}, "\t")
}

// standings gives a line for each target that some of the ranked entries have.
func standings(ranked []entry) (lines []string) {
	byTarget := map[*target][]entry{}
	for _, e := range ranked {
		t := targetOf(e.of, e.peer)
		byTarget[t] = append(byTarget[t], e)
	}
	for i, t := range targets {
		entries := byTarget[&targets[i]]
		if len(entries) == 0 {
			continue
		}
		met := 0
		for _, e := range entries {
			if e.Ratio <= t.ratio {
				met++
			}
		}
		worst := entries[0]
		lines = append(lines, fmt.Sprintf("%s\t%s\t%.2fx\t%d of %d\t%.2fx\t%v on %d PEs", t.what, t.peer, t.ratio, met, len(entries), worst.Ratio, worst.of, worst.PEs))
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
