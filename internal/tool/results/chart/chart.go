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
}

// Draw returns a picture of the files' rows.
func Draw(files []*results.File, o Options) ([]byte, error) {
	scale := cmp.Or(strings.ToLower(strings.TrimSpace(o.Scale)), "auto")
	if !slices.Contains([]string{"auto", "linear", "log"}, scale) {
		return nil, fmt.Errorf("unknown scale %q: use linear, log or auto", o.Scale)
	}
	panels, err := arrange(files)
	if err != nil {
		return nil, err
	}
	var pg page
	pg.paragraph(o.Title, 14)
	for _, p := range panels {
		if o.NoBaselines {
			for i := range p.series {
				p.series[i].baselines = nil
			}
		}
		pg.paragraph(p.title, 11)
		pg.axes(p.axes(scale), "size (bytes)", quantity(p.unit))
		pg.legend(p.series)
	}
	pg.paragraph(caption(panels), 8)

	var canvas vg.CanvasWriterTo = vgsvg.New(pageWidth, pg.height())
	if o.PNG {
		canvas = vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(pageWidth, pg.height()), vgimg.UseDPI(144))}
	}
	c := draw.New(canvas)
	if !o.PNG { // for pages with a dark theme
		c.SetColor(color.White)
		c.Fill(c.Path())
	}
	pg.draw(c)
	var out bytes.Buffer
	if _, err := canvas.WriteTo(&out); err != nil || o.PNG {
		return out.Bytes(), err
	}
	// The font is not embedded, so name others with its widths.
	return bytes.ReplaceAll(out.Bytes(), []byte(`"font-family:Liberation Sans;font-variant:normal;font-weight:normal;font-style:normal;`),
		[]byte(`"font-family:Liberation Sans,Arial,Helvetica,sans-serif;`)), nil
}

// caption explains the marks, and names the hardware.
func caption(panels []panel) string {
	var hardware []string
	var bars, dashed bool
	for _, p := range panels {
		for _, s := range p.series {
			bars = bars || slices.ContainsFunc(s.points, func(pt point) bool { return pt.low > 0 })
			dashed = dashed || len(s.baselines) > 0
			if h := clip(s.row.Hardware); h != "" && !slices.Contains(hardware, h) {
				hardware = append(hardware, h)
			}
		}
	}
	text := "Points are medians."
	if bars {
		text += " Bars are 95% intervals."
	}
	if dashed {
		text += " Dashed lines are baselines from the same run."
	}
	if len(hardware) > 0 {
		text += " Hardware: " + strings.Join(hardware, "; ") + "."
	}
	return text
}
