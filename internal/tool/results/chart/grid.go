package chart

import (
	"math"
	"slices"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/warprail/warprail/internal/tool/results"
)

// Lengths are in points.
const (
	maxStacked = 4 // panels at the full width of a page; more go in a grid
	cellWidth  = 250
	cellGap    = 16
	cellAxes   = 140 // the height of a cell's axes
	cellText   = 7.5
	cellLabels = 7 // along the size axis
)

// gridPage returns an empty page, as wide as makes a grid of that many panels about square.
func gridPage(panels int) *page {
	return pageOfColumns(int(math.Ceil(math.Sqrt(float64(panels)))))
}

func pageOfColumns(columns int) *page {
	return &page{width: vg.Length(columns)*(cellWidth+cellGap) - cellGap}
}

// byBenchmark puts the panels of each benchmark next to each other.
func byBenchmark(panels []panel) []panel {
	return slices.Concat(results.Group(panels, func(p panel) string { return p.series[0].row.Trait("bench") })...)
}

// grid adds the panels in rows that fill the page's width. With keys, each names its own series.
func (p *page) grid(panels []panel, scale string, keys bool) {
	for row := range slices.Chunk(panels, int((p.width+cellGap)/(cellWidth+cellGap))) {
		cells := make([]page, len(row))
		var titles, height vg.Length
		for i, panel := range row {
			cells[i].width = cellWidth
			cells[i].paragraph(panel.title, 9)
			titles = max(titles, cells[i].used)
		}
		for i, panel := range row {
			cells[i].used = titles // so that the axes line up
			cells[i].axes(panel.axes(scale, true), sizeLabel, quantity(panel.unit), cellAxes, cellText)
			if keys {
				cells[i].key(panel.series)
			}
			height = max(height, cells[i].used)
		}
		p.add(height+cellGap/2, func(c draw.Canvas) {
			for i := range cells {
				left := vg.Length(i) * (cellWidth + cellGap)
				cells[i].draw(draw.Crop(c, left, left+cellWidth-c.Size().X, 0, 0))
			}
		})
	}
}

// key is a cell's legend, which has no room for the names of baselines.
func (p *page) key(all []series) {
	for _, s := range all {
		lines := wrap(s.label, cellText, p.width-keyIndent)
		p.add(leading*cellText*vg.Length(len(lines)), func(c draw.Canvas) {
			keyEntry(c, vg.Point{X: c.Min.X, Y: c.Max.Y}, s.look, lines, cellText)
		})
	}
}

const keyIndent = swatch + 5

// keyEntry draws a sample of a line, and its name to the right.
func keyEntry(c draw.Canvas, corner vg.Point, l look, name []string, size vg.Length) {
	y := corner.Y - 0.6*size
	c.StrokeLine2(l.line, corner.X, y, corner.X+swatch, y)
	c.DrawGlyphNoClip(l.glyph, vg.Point{X: corner.X + swatch/2.0, Y: y})
	write(c, corner.Add(vg.Point{X: keyIndent}), name, size)
}
