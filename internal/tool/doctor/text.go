package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/topology"
)

const (
	maxListed   = 4  // PEs whose pairs each get a line
	maxMatrix   = 16 // PEs whose pairs get a matrix
	maxBadPairs = 20 // lines for slow and failed pairs
)

// Text lays the report out for a terminal. A large job's pairs are summed up, unless all is set.
func (r *Report) Text(all bool) string {
	var b strings.Builder
	hosts := distinct(slices.DeleteFunc(slices.Clone(r.Hosts), func(name string) bool { return name == "" }))
	if len(hosts) > 0 {
		fmt.Fprintf(&b, "%s on %s\n\n", count(r.PEs, "PE"), names(hosts))
	}
	tally := map[Severity]int{}
	for _, f := range r.Findings {
		tally[f.Severity]++
		fmt.Fprintf(&b, "%-8s %-14s %s%s\n", f.Severity, f.Check, oneLine(f.Text), r.where(f, len(hosts)))
		if f.Remedy != "" {
			fmt.Fprintf(&b, "%23s remedy: %s\n", "", f.Remedy)
		}
	}
	r.writePairs(&b, all)
	verified := 0
	for _, p := range r.Pairs {
		if p.Verified {
			verified++
		}
	}
	health := "healthy"
	if !r.Healthy {
		health = "NOT healthy"
	}
	fmt.Fprintf(&b, "\n%s: %d of %s verified; %s, %s, %s\n", health, verified, count(r.PEs*rounds(r.PEs), "pair"),
		count(tally[Failure], "failure"), count(tally[Warning], "warning"), count(tally[Note], "note"))
	return b.String()
}

func oneLine(text string) string { return strings.ReplaceAll(text, "\n", "; ") }

func names(hosts []string) string {
	const shown = 4
	if len(hosts) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:shown], ", "), len(hosts)-shown)
	}
	return strings.Join(hosts, ", ")
}

// where is empty for a finding that holds everywhere.
func (r *Report) where(f Finding, hosts int) string {
	var parts []string
	if len(f.Ranks) > 0 && len(f.Ranks) < r.PEs {
		parts = append(parts, "PE "+topology.CPUs(f.Ranks).String())
	}
	if len(f.Hosts) > 0 && len(f.Hosts) < hosts {
		parts = append(parts, "on "+names(f.Hosts))
	}
	if parts == nil {
		return ""
	}
	return " [" + strings.Join(parts, " ") + "]"
}

func (r *Report) writePairs(b *strings.Builder, all bool) {
	if len(r.Pairs) == 0 {
		return
	}
	by := "from a kernel, between device heaps"
	if r.Initiator != "kernel" {
		by = "from Go, between host heaps (the PEs have no GPU, so no kernel was tried)"
	}
	fmt.Fprintf(b, "\nPuts of %s %s\n", config.FormatSize(uint64(r.Bytes)), by)
	listed := r.Pairs
	if !all && r.PEs > maxListed {
		letters := map[Kind]rune{}
		for i, group := range byKind(r.Pairs) {
			letters[group[0].Kind] = 'a' + rune(i)
			fmt.Fprintf(b, "  %c: %s: %s, median %s GB/s, from %s to %s\n", 'a'+i, group[0].Kind, count(len(group), "pair"),
				figure(group[len(group)/2].Speed), figure(group[0].Speed), figure(group[len(group)-1].Speed))
		}
		if r.PEs <= maxMatrix {
			r.writeMatrix(b, letters)
		} else {
			b.WriteString("  --all-pairs and --json give every pair\n")
		}
		listed = slices.DeleteFunc(slices.Clone(listed), func(p Pair) bool { return p.Verified && !p.Slow })
		if len(listed) > maxBadPairs {
			defer fmt.Fprintf(b, "  and %d more that are slow or failed\n", len(listed)-maxBadPairs)
			listed = listed[:maxBadPairs]
		}
	}
	for _, p := range listed {
		outcome := figure(p.Speed) + " GB/s"
		if !p.Verified {
			outcome = "FAILED: " + oneLine(p.Error)
		} else if p.Slow {
			outcome += "  SLOW"
		}
		fmt.Fprintf(b, "%4d -> %-4d %-34s %s\n", p.From, p.To, p.Kind, outcome)
	}
}

func (r *Report) writeMatrix(b *strings.Builder, letters map[Kind]rune) {
	cells := map[[2]int]string{}
	for _, p := range r.Pairs {
		cell := figure(p.Speed) + string(letters[p.Kind])
		if !p.Verified {
			cell = "FAILED"
		} else if p.Slow {
			cell = "*" + cell
		}
		cells[[2]int{p.From, p.To}] = cell
	}
	b.WriteString("  GB/s from the row's PE to the column's; * is slow\n    ")
	for to := range r.PEs {
		fmt.Fprintf(b, " %6d", to)
	}
	for from := range r.PEs {
		fmt.Fprintf(b, "\n%4d", from)
		for to := range r.PEs {
			cell, tried := cells[[2]int{from, to}]
			if !tried {
				cell = "-"
			}
			fmt.Fprintf(b, " %6s", cell)
		}
	}
	b.WriteString("\n")
}

func figure(x float64) string {
	switch {
	case x >= 100:
		return fmt.Sprintf("%.0f", x)
	case x >= 10:
		return fmt.Sprintf("%.1f", x)
	case x >= 0.1:
		return fmt.Sprintf("%.2f", x)
	}
	return fmt.Sprintf("%.2g", x)
}
