package chart

import (
	"cmp"
	"fmt"
	"image/color"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
	"github.com/warprail/warprail/internal/tool/results"
)

// The rows of bench versus all are too many to draw as times. They get one page of ratios, with a panel
// for each operation, transport and memory, and a line for each interface and kind of buffers.

const (
	ratioUnit    = "ratio"
	ratioColumns = 4
)

func hasBaseline(s series) bool { return len(s.baselines) > 0 }

// isSweep reports whether all series are of bench versus all.
func isSweep(all []series) bool {
	other := func(s series) bool {
		return s.row.Trait("bench") != sweep.Bench || !slices.Contains(sweep.Interfaces, s.row.Trait("interface"))
	}
	return !slices.ContainsFunc(all, other)
}

// comparedOf chooses what the page shows, since all of a sweep would not fit: the series beside other
// libraries, but for a kernel's point-to-point tests. If there are none, it is all that have a baseline.
func comparedOf(all []series) (compared []series) {
	for _, s := range all {
		s.baselines = slices.DeleteFunc(slices.Clone(s.baselines), func(b curve) bool { return strings.HasPrefix(b.label, sweep.Ours) })
		if hasBaseline(s) && (s.row.Trait("interface") != sweep.Kernel || s.row.Trait("pattern") == "") {
			compared = append(compared, s)
		}
	}
	if compared != nil {
		return compared
	}
	return slices.DeleteFunc(slices.Clone(all), func(s series) bool { return !hasBaseline(s) })
}

func ratioPage(all []series, scale, title string) (*page, error) {
	compared := comparedOf(all)
	panels := ratioPanels(compared)
	if len(panels) > maxPanels {
		return nil, fmt.Errorf("%d panels, where a picture holds %d: %s", len(panels), maxPanels, advice)
	}
	pg := pageOfColumns(min(max(len(panels), 2), ratioColumns))
	pg.paragraph(title, 14)
	pg.sharedKey(panels)
	pg.grid(panels, scale, false)
	counts := distinct(compared, func(s series) string { return s.row.Trait("pes") })
	text := "warprail is ahead below the line at 1. A point is the ratio of medians"
	if len(counts) > 1 {
		text = "warprail is ahead below the line at 1. A point is the worst ratio of medians"
	}
	pg.paragraph(text+" on "+strings.Join(counts, ", ")+" PEs. Rows with no peer named above are left out."+hardwareOf(all), 8)
	return pg, nil
}

// ratioPanels takes series that all have a baseline.
func ratioPanels(all []series) (panels []panel) {
	severalFiles := len(distinct(all, func(s series) string { return s.file })) > 1
	slices.SortStableFunc(all, func(a, b series) int {
		return cmp.Compare(slices.Index(sweep.Tests, a.row.Trait("test")), slices.Index(sweep.Tests, b.row.Trait("test")))
	})
	titleOf := func(s series) string {
		title := fmt.Sprintf("%s: %s, %s memory", s.row.Trait("test"), s.row.Trait("transport"), s.row.Trait("memory"))
		if severalFiles {
			title += ", " + s.file
		}
		return title
	}
	shared := &bounds{1, 1}
	for _, members := range results.Group(all, titleOf) {
		p := panel{title: titleOf(members[0]) + "; beside " + strings.Join(peersOf(members), ", "), unit: ratioUnit, ratios: shared}
		for _, line := range results.Group(members, lineName) {
			s := series{curve: curve{lineName(line[0]), worstRatios(line)}, look: ratioLook(line[0]), row: line[0].row}
			for _, pt := range s.points {
				*shared = bounds{min(shared.low, pt.value), max(shared.high, pt.value)}
			}
			p.series = append(p.series, s)
		}
		panels = append(panels, p)
	}
	return panels
}

// worstRatios divides each figure by that of its fastest baseline, and keeps the greatest ratio at each size.
func worstRatios(all []series) (worst []point) {
	var ratios []point
	for _, s := range all {
		ours := map[int]float64{}
		for _, pt := range s.points {
			ours[pt.bytes] = pt.value
		}
		for _, b := range s.baselines {
			for _, pt := range b.points {
				ratios = append(ratios, point{bytes: pt.bytes, value: ours[pt.bytes] / pt.value})
			}
		}
	}
	sortBySize(ratios)
	rounding := roundingOf(all)
	first := 0 // the least size of the last point
	for _, pt := range ratios {
		if len(worst) == 0 || pt.bytes-first >= rounding {
			worst, first = append(worst, pt), pt.bytes
		}
		last := &worst[len(worst)-1]
		last.value = max(last.value, pt.value)
	}
	return worst
}

// roundingOf bounds how far the series differ in a size that was asked of them all. A buffer with a block
// for each PE is rounded differently for each number of PEs.
func roundingOf(all []series) (bytes int) {
	counts := distinct(all, func(s series) string { return s.row.Trait("pes") })
	if len(counts) == 1 || !(sweep.Case{Test: all[0].row.Trait("test")}).Divided() {
		return 1
	}
	for _, count := range counts {
		pes, _ := strconv.Atoi(count) // 0 for a row that lacks it
		bytes = max(bytes, pes*sweep.ElementSize)
	}
	return bytes
}

func isPrivate(s series) bool { return s.row.Trait("buffers") == sweep.Private }

func lineName(s series) string {
	if isPrivate(s) {
		return s.row.Trait("interface") + ", private"
	}
	return s.row.Trait("interface")
}

// ratioLook gives each interface a colour, and dashes the lines of private buffers.
func ratioLook(s series) look {
	l := lookOf(slices.Index(sweep.Interfaces, s.row.Trait("interface")))
	l.line.Width, l.glyph.Radius, l.glyph.Shape = 1.25, 1.75, draw.CircleGlyph{}
	if isPrivate(s) {
		l.line, l.glyph.Shape = l.baseline(0), draw.RingGlyph{}
	}
	return l
}

// peersOf names the series' baselines, without their versions and settings.
func peersOf(all []series) []string {
	var baselines []curve
	for _, s := range all {
		baselines = append(baselines, s.baselines...)
	}
	return distinct(baselines, func(b curve) string {
		words := strings.Fields(b.label)
		version := slices.IndexFunc(words, func(word string) bool { return strings.ContainsAny(word, "0123456789") })
		if version > 0 {
			words = words[:version]
		}
		return strings.Join(words, " ")
	})
}

// distinct lists the items' texts, each once.
func distinct[T any](items []T, text func(T) string) (texts []string) {
	for _, same := range results.Group(items, text) {
		texts = append(texts, text(same[0]))
	}
	return texts
}

// sharedKey adds one legend for panels whose series of one name look the same.
func (p *page) sharedKey(panels []panel) {
	const entryWidth = 100
	var all []series
	for _, panel := range panels {
		all = append(all, panel.series...)
	}
	entries := results.Group(all, func(s series) string { return s.label })
	for row := range slices.Chunk(entries, int(p.width/entryWidth)) {
		p.add(leading*legendSize+2, func(c draw.Canvas) {
			for i, same := range row {
				keyEntry(c, vg.Point{X: c.Min.X + vg.Length(i)*entryWidth, Y: c.Max.Y}, same[0].look, []string{same[0].label}, legendSize)
			}
		})
	}
	p.used += cellGap / 2
}

// parity draws the line at the ratio 1.
type parity struct{}

// Plot implements plot.Plotter.
func (parity) Plot(c draw.Canvas, p *plot.Plot) {
	_, y := p.Transforms(&c)
	c.StrokeLine2(draw.LineStyle{Color: color.Black, Width: 0.8}, c.Min.X, y(1), c.Max.X, y(1))
}
