package results

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/warprail/warprail/internal/config"
)

// Write prints the rows that changed, or all pairs; the rows that only one file has; and a summary.
func (c *Comparison) Write(w io.Writer, all bool) error {
	out := printer{bufio.NewWriter(w)}
	out.printf("A: %s\nB: %s\n", c.names[0], c.names[1])
	for _, note := range c.notes {
		out.printf("note: %s\n", note)
	}
	for rest := c.pairs; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].section == rest[0].section {
			n++
		}
		section := rest[:n]
		c.writePairs(out, func(yield func(pair) bool) {
			for _, p := range section {
				if (all || p.change != same) && !yield(p) {
					return
				}
			}
		})
		rest = rest[n:]
	}
	for side := range c.only {
		c.writeOnly(out, side)
	}
	out.printf("\n%s in both: %d worse, %d better, ", count(len(c.pairs), "row"), c.count(worse), c.count(better))
	if n := c.count(changed); n > 0 {
		out.printf("%d changed in an unknown unit, ", n)
	}
	out.printf("%d within noise or %g%%\n", c.count(same), c.threshold)
	var judged [len(rules)]int
	for _, p := range c.pairs {
		judged[p.rule]++
	}
	for i, r := range rules {
		if judged[i] > 0 {
			out.printf("by %s (%s): %s\n", r.name, count(judged[i], "row"), r.meaning)
		}
	}
	return out.Flush()
}

// printer keeps the first error for Flush.
type printer struct{ *bufio.Writer }

func (p printer) printf(format string, args ...any) { _, _ = fmt.Fprintf(p, format, args...) }

// writeOnly lists the rows that only one file has, with a line for all sizes of a measurement.
func (c *Comparison) writeOnly(out printer, side int) {
	if len(c.only[side]) == 0 {
		return
	}
	out.printf("\nonly in %s:", c.names[side])
	for _, entry := range c.only[side] {
		if r := c.files[side].Row(entry.row); entry.row == entry.section {
			out.printf("\n  %s", describeRow(r))
		} else {
			out.printf(", %s", size(r))
		}
	}
	out.printf("\n")
}

// tableLine is the cells of a table that are aligned.
type tableLine [7]string

var tableHeader = tableLine{"size", "A", "B", "unit", "change", "verdict", "by"}

func (c *Comparison) tableLine(p pair) (line tableLine, traits []Trait) {
	a, b := c.pool(p)
	by := p.rule.String()
	if p.rule == bySamples {
		by += fmt.Sprintf(", p=%.3f", max(p.p, 0.001))
	}
	change := fmt.Sprintf("%+.1f%%", percentChange(a, b))
	return tableLine{size(a.Row), figure(a.Value), figure(b.Value), Printable(a.Unit), change, p.change.String(), by}, a.Traits()
}

// writePairs prints a table under what its rows have in common. It goes through the pairs twice,
// first for the widths, because text/tabwriter would hold the whole table in memory.
func (c *Comparison) writePairs(out printer, pairs iter.Seq[pair]) {
	var widths [len(tableHeader)]int
	widen := func(line tableLine) {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var common []Trait
	varies := make([]bool, len(traits))
	for p := range pairs {
		line, own := c.tableLine(p)
		widen(line)
		if common == nil {
			common = own
		}
		for i := range own {
			varies[i] = varies[i] || own[i] != common[i]
		}
	}
	if common == nil {
		return
	}
	widen(tableHeader)
	words := func(list []Trait, varying bool) string {
		for i := range list {
			if varies[i] != varying {
				list[i].Words = ""
			}
		}
		return Words(list)
	}
	var text []byte
	printLine := func(line tableLine, last string) {
		text = append(text[:0], "  "...)
		for i, cell := range line {
			text = append(append(text, cell...), strings.Repeat(" ", widths[i]+2-utf8.RuneCountInString(cell))...)
		}
		out.printf("%s\n", bytes.TrimRight(append(text, last...), " "))
	}
	out.printf("\n%s\n", words(common, false))
	printLine(tableHeader, "")
	for p := range pairs {
		line, own := c.tableLine(p)
		printLine(line, words(own, true))
	}
}

func describeRow(r Row) string { return Words(r.Traits()) + ": " + size(r) }

func size(r Row) string { return config.FormatSize(uint64(r.Bytes)) }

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
