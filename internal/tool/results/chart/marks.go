package chart

import (
	"image/color"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

var (
	palette = []color.NRGBA{
		{0, 105, 180, 255}, {215, 90, 0, 255}, {0, 150, 105, 255}, {195, 80, 155, 255}, {70, 70, 70, 255},
		{205, 160, 0, 255}, {70, 175, 225, 255}, {110, 65, 175, 255}, {130, 75, 40, 255},
	}
	// With a count that shares no factor with the palette's, each series has its own pair.
	glyphs = []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}, draw.RingGlyph{}, draw.CrossGlyph{}}
	dashes = [][]vg.Length{{5, 3}, {1.5, 2}, {7, 2, 1.5, 2}}
	faint  = color.Gray{Y: 228}
)

// look is how one series is drawn, in the panel and in the legend.
type look struct {
	line  draw.LineStyle
	glyph draw.GlyphStyle
}

func lookOf(i int) look {
	ink := palette[i%len(palette)]
	return look{draw.LineStyle{Color: ink, Width: 1.5}, draw.GlyphStyle{Color: ink, Radius: 2.75, Shape: glyphs[i%len(glyphs)]}}
}

func (l look) baseline(i int) draw.LineStyle {
	return draw.LineStyle{Color: l.line.Color, Width: 1, Dashes: dashes[i%len(dashes)]}
}

// marks draws a series, its intervals and its baselines.
type marks struct {
	series
	shift float64 // along the size axis
}

// Plot implements plot.Plotter.
func (m marks) Plot(c draw.Canvas, p *plot.Plot) {
	x, y := p.Transforms(&c)
	at := func(bytes int, value float64) vg.Point {
		return vg.Point{X: x(position(bytes) + m.shift), Y: y(min(max(value, p.Y.Min), p.Y.Max))}
	}
	path := func(points []point) (path []vg.Point) {
		for _, pt := range points {
			path = append(path, at(pt.bytes, pt.value))
		}
		return path
	}
	across := func(style draw.LineStyle, middle vg.Point, half vg.Length) {
		c.StrokeLine2(style, middle.X-half, middle.Y, middle.X+half, middle.Y)
	}
	for i, b := range m.baselines {
		if line := path(b.points); len(line) == 1 {
			across(m.look.baseline(i), line[0], 10.5)
		} else {
			c.StrokeLines(m.look.baseline(i), line)
		}
	}
	bar := draw.LineStyle{Color: m.look.line.Color, Width: 0.6}
	for _, pt := range m.points {
		if pt.low == 0 {
			continue
		}
		c.StrokeLines(bar, []vg.Point{at(pt.bytes, pt.low), at(pt.bytes, pt.high)})
		for _, end := range []float64{pt.low, pt.high} {
			if end >= p.Y.Min && end <= p.Y.Max {
				across(bar, at(pt.bytes, end), 2.5)
			}
		}
	}
	line := path(m.points)
	c.StrokeLines(m.look.line, line)
	for _, pt := range line {
		c.DrawGlyphNoClip(m.look.glyph, pt)
	}
}
