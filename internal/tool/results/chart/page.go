package chart

import (
	"image/color"
	"math"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/warprail/warprail/internal/tool/results"
)

// Lengths are in points.
const (
	pageWidth  = 600
	pageMargin = 14
	textWidth  = pageWidth - 2*pageMargin
	axesHeight = 250
	legendSize = 9
	swatch     = 21 // the sample of a line in a legend
	leading    = 1.35
	maxLines   = 4 // of one text
)

const sizeLabel = "size (bytes)"

// page stacks parts from the top, so that none covers another. The canvas is made to fit them.
type page struct {
	width vg.Length // within the margins
	used  vg.Length
	parts []func(draw.Canvas)
}

func (p *page) draw(c draw.Canvas) {
	for _, part := range p.parts {
		part(c)
	}
}

// add gives part a strip of the page.
func (p *page) add(height vg.Length, part func(draw.Canvas)) {
	above := p.used
	p.used += height
	p.parts = append(p.parts, func(c draw.Canvas) {
		part(draw.Crop(c, 0, 0, c.Size().Y-above-height, -above))
	})
}

func (p *page) paragraph(words string, size vg.Length) {
	if lines := wrap(words, size, p.width); len(lines) > 0 {
		p.add(leading*size*vg.Length(len(lines))+6, func(c draw.Canvas) { write(c, vg.Point{X: c.Min.X, Y: c.Max.Y}, lines, size) })
	}
}

// axes draws the labels itself: gonum/plot pads for them as if they stood at the value 0.5.
func (p *page) axes(pl *plot.Plot, x, y string, height, size vg.Length) {
	room := size + 7
	p.add(height, func(c draw.Canvas) {
		inner := draw.Crop(c, room, 0, room, 0)
		pl.Draw(inner)
		data := pl.DataCanvas(inner)
		label := style(size)
		label.XAlign = text.XCenter
		c.FillText(label, vg.Point{X: data.Center().X, Y: c.Min.Y + room - 3}, x)
		label.Rotation = math.Pi / 2
		c.FillText(label, vg.Point{X: c.Min.X, Y: data.Center().Y}, y)
	})
	p.used += 6
}

// legend gives each series a line, with its baselines to the right.
func (p *page) legend(all []series) {
	const gap, indent = 18, swatch + 5
	var left, right vg.Length
	for _, s := range all {
		left = max(left, style(legendSize).Width(s.label))
		for _, b := range s.baselines {
			right = max(right, style(legendSize).Width(results.Printable(b.label)))
		}
	}
	const room = textWidth - 2*indent - gap
	left = min(left, max(room-right, room/2)) + 1
	entry := func(c draw.Canvas, at vg.Point, line draw.LineStyle, lines []string) (middle vg.Point) {
		write(c, at.Add(vg.Point{X: indent}), lines, legendSize)
		middle = at.Add(vg.Point{X: swatch / 2.0, Y: -0.6 * legendSize})
		c.StrokeLine2(line, at.X, middle.Y, at.X+swatch, middle.Y)
		return middle
	}
	for _, s := range all {
		look, label := s.look, wrap(s.label, legendSize, left)
		var names [][]string
		for _, b := range s.baselines {
			names = append(names, wrap(b.label, legendSize, room-left+2))
		}
		p.add(leading*legendSize*vg.Length(max(len(label), len(slices.Concat(names...))))+1, func(c draw.Canvas) {
			at := vg.Point{X: c.Min.X, Y: c.Max.Y}
			c.DrawGlyphNoClip(look.glyph, entry(c, at, look.line, label))
			at.X += indent + left + gap
			for j, name := range names {
				entry(c, at, look.baseline(j), name)
				at.Y -= leading * legendSize * vg.Length(len(name))
			}
		})
	}
	p.used += 14
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func style(size vg.Length) text.Style {
	return text.Style{Color: color.Black, Font: sans(size), YAlign: text.YTop, Handler: plot.DefaultTextHandler}
}

func write(c draw.Canvas, corner vg.Point, lines []string, size vg.Length) {
	for _, line := range lines {
		c.FillText(style(size), corner, line)
		corner.Y -= leading * size
	}
}

// clip cuts off a text well beyond what maxLines can show of it.
func clip(words string) string { return words[:min(len(words), maxLines*textWidth*utf8.UTFMax)] }

// wrap breaks words into lines that fit width, at spaces where it can. It cuts what maxLines cannot hold.
func wrap(words string, size, width vg.Length) (lines []string) {
	rest := []rune(strings.TrimSpace(results.Printable(clip(words))))
	for len(rest) > 0 {
		fit := max(1, sort.Search(min(len(rest), int(width)), func(n int) bool { return style(size).Width(string(rest[:n+1])) > width }))
		line := string(rest[:fit])
		if fit < len(rest) {
			if len(lines) == maxLines-1 {
				return append(lines, string(rest[:max(fit-3, 0)])+"…")
			}
			if space := strings.LastIndexByte(line, ' '); space > 0 {
				line = line[:space+1]
			}
		}
		lines, rest = append(lines, strings.TrimSpace(line)), rest[len([]rune(line)):]
	}
	return lines
}
