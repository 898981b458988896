package results

import (
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/warprail/warprail/internal/bench"
	"github.com/warprail/warprail/internal/settings"
)

var padding = regexp.MustCompile(` +\n`) // after the last column of a table

// Write prints the rows that changed, or all pairs; the rows that only one file has; and a summary.
func (c *Comparison) Write(w io.Writer, all bool) error {
	var text strings.Builder
	fmt.Fprintf(&text, "A: %s\nB: %s\n", c.names[0], c.names[1])
	for _, note := range c.notes {
		fmt.Fprintf(&text, "note: %s\n", note)
	}
	shown := slices.DeleteFunc(slices.Clone(c.pairs), func(p pair) bool { return !all && p.verdict == same })
	for _, pairs := range Group(shown, func(p pair) string { return p.a.Bench }) {
		if err := writePairs(&text, pairs); err != nil {
			return err
		}
	}
	for i, rows := range c.only {
		if len(rows) > 0 {
			fmt.Fprintf(&text, "\nonly in %s:\n", c.names[i])
		}
		for _, like := range Group(rows, func(r bench.Row) string { return Words(Traits(r)) }) {
			fmt.Fprintf(&text, "  %s", describeRow(like[0]))
			for _, r := range like[1:] {
				fmt.Fprintf(&text, ", %s", size(r))
			}
			text.WriteString("\n")
		}
	}
	fmt.Fprintf(&text, "\n%s in both: %d worse, %d better, ", count(len(c.pairs), "row"), c.count(worse), c.count(better))
	if n := c.count(changed); n > 0 {
		fmt.Fprintf(&text, "%d changed in an unknown unit, ", n)
	}
	fmt.Fprintf(&text, "%d within noise or %g%%\n", c.count(same), c.threshold)
	for _, pairs := range Group(c.pairs, func(p pair) rule { return p.rule }) {
		fmt.Fprintf(&text, "by %s (%s): %s\n", pairs[0].rule.name, count(len(pairs), "row"), pairs[0].rule.meaning)
	}
	_, err := io.WriteString(w, padding.ReplaceAllString(text.String(), "\n"))
	return err
}

// writePairs prints a table under what its rows have in common.
func writePairs(w io.Writer, pairs []pair) error {
	lists := make([][]Trait, len(pairs))
	for i, p := range pairs {
		lists[i] = Traits(p.a)
	}
	common, own := Split(lists)
	lines := []string{"", Words(common), "  size\tA\tB\tunit\tchange\tverdict\tby\t"}
	for i, p := range pairs {
		by := p.rule.name
		if p.rule == bySamples {
			by += fmt.Sprintf(", p=%.3f", max(p.p, 0.001))
		}
		lines = append(lines, fmt.Sprintf("  %s\t%s\t%s\t%s\t%+.1f%%\t%s\t%s\t%s",
			size(p.a), figure(p.a.Value), figure(p.b.Value), Printable(p.a.Unit), p.percent(), p.verdict, by, Words(own[i])))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, strings.Join(lines, "\n")+"\n"); err != nil {
		return err
	}
	return table.Flush()
}

func describeRow(r bench.Row) string { return Words(Traits(r)) + ": " + size(r) }

func size(r bench.Row) string { return settings.FormatSize(uint64(r.Bytes)) }

// figure writes a positive x to three or more significant digits, without an exponent.
func figure(x float64) string {
	return fmt.Sprintf("%.*f", max(0, 2-int(math.Floor(math.Log10(x)))), x)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
