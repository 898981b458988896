// Package chart draws benchmark results against size. It alone imports gonum/plot, and only the
// command imports it.
package chart

import (
	"bytes"
	"cmp"
	"fmt"
	"image/color"
	"slices"
	"strings"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/warprail/warprail/internal/tool/results"
)

// Options says how to draw.
type Options struct {
	PNG         bool   // in place of SVG
	Title       string // above all panels
	Scale       string // of the figures: linear, log, or by default auto
	NoBaselines bool
	Times       bool // draw the rows of bench versus all as times, and not as ratios
}

// Draw returns a picture of the files' rows.
func Draw(files []*results.File, o Options) ([]byte, error) {
	scale := cmp.Or(strings.ToLower(strings.TrimSpace(o.Scale)), "auto")
	if !slices.Contains([]string{"auto", "linear", "log"}, scale) {
		return nil, fmt.Errorf("unknown scale %q: use linear, log or auto", o.Scale)
	}
	all, err := allSeries(files)
	if err != nil {
		return nil, err
	}
	pg, err := layOut(all, scale, o)
	if err != nil {
		return nil, err
	}

	width, height := pg.width+2*pageMargin, pg.used+2*pageMargin
	var canvas vg.CanvasWriterTo = vgsvg.New(width, height)
	if o.PNG {
		canvas = vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(width, height), vgimg.UseDPI(144))}
	}
	c := draw.New(canvas)
	if !o.PNG { // for pages with a dark theme
		c.SetColor(color.White)
		c.Fill(c.Path())
	}
	pg.draw(draw.Crop(c, pageMargin, -pageMargin, pageMargin, -pageMargin))
	var out bytes.Buffer
	if _, err := canvas.WriteTo(&out); err != nil || o.PNG {
		return out.Bytes(), err
	}
	// The font is not embedded, so name others with its widths.
	return bytes.ReplaceAll(out.Bytes(), []byte(`"font-family:Liberation Sans;font-variant:normal;font-weight:normal;font-style:normal;`),
		[]byte(`"font-family:Liberation Sans,Arial,Helvetica,sans-serif;`)), nil
}

// layOut puts a few panels below each other, and more of them in a grid.
func layOut(all []series, scale string, o Options) (*page, error) {
	if !o.Times && !o.NoBaselines && isSweep(all) && slices.ContainsFunc(all, hasBaseline) {
		return ratioPage(all, scale, o.Title)
	}
	if o.NoBaselines {
		for i := range all {
			all[i].baselines = nil
		}
	}
	panels, err := arrange(all)
	if err != nil {
		return nil, err
	}
	pg := &page{width: textWidth}
	if len(panels) > maxStacked {
		pg = gridPage(len(panels))
	}
	pg.paragraph(o.Title, 14)
	if len(panels) > maxStacked {
		pg.grid(byBenchmark(panels), scale, true)
	} else {
		for _, p := range panels {
			pg.paragraph(p.title, 11)
			pg.axes(p.axes(scale, false), sizeLabel, quantity(p.unit), axesHeight, 10)
			pg.legend(p.series)
		}
	}
	pg.paragraph(caption(panels), 8)
	return pg, nil
}

// caption explains the marks, and names the hardware.
func caption(panels []panel) string {
	var all []series
	var bars, dashed bool
	for _, p := range panels {
		for _, s := range p.series {
			bars = bars || slices.ContainsFunc(s.points, func(pt point) bool { return pt.low > 0 })
			dashed = dashed || len(s.baselines) > 0
		}
		all = append(all, p.series...)
	}
	text := "Points are medians."
	if bars {
		text += " Bars are 95% intervals."
	}
	if dashed {
		text += " Dashed lines are baselines from the same run."
	}
	return text + hardwareOf(all)
}

// hardwareOf is a sentence, after a space, or empty if the rows record no hardware.
func hardwareOf(all []series) string {
	var hardware []string
	for _, s := range all {
		if h := clip(s.row.Hardware); h != "" && !slices.Contains(hardware, h) {
			hardware = append(hardware, h)
		}
	}
	if len(hardware) == 0 {
		return ""
	}
	return " Hardware: " + strings.Join(hardware, "; ") + "."
}
