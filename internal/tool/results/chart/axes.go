package chart

import (
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/results"
)

const (
	logSpan   = 50 // figures that differ by more get a logarithmic axis
	maxLabels = 12 // along an axis
)

// axes returns the panel's plot. A small one has smaller text, and fewer labels.
func (p panel) axes(scale string, small bool) *plot.Plot {
	fontSize, labels := vg.Length(9), maxLabels
	if small {
		fontSize, labels = cellText, cellLabels
	}
	pl := plot.New()
	for _, axis := range []*plot.Axis{&pl.X, &pl.Y} {
		axis.Tick.Label.Font, axis.Tick.Length, axis.Padding = sans(fontSize), fontSize/2, 0
	}
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = faint, faint
	pl.Add(grid)

	var sizes []int
	low, high := math.Inf(1), 0.0
	for _, s := range p.series {
		for _, c := range append([]curve{s.curve}, s.baselines...) {
			for _, pt := range c.points {
				sizes = append(sizes, pt.bytes)
				low, high = min(low, pt.value), max(high, pt.value)
			}
		}
	}
	logarithmic := scale == "log" || (scale == "auto" && high > logSpan*low)
	if p.ratios != nil {
		low, high, logarithmic = p.ratios.low, p.ratios.high, scale != "linear"
		pl.Add(parity{})
	}
	// A wide interval is cut off, so that it does not flatten the rest.
	floor, ceiling := low/2, high*1.5
	for _, s := range p.series {
		for _, pt := range s.points {
			if pt.low > 0 {
				low, high = min(low, max(pt.low, floor)), max(high, min(pt.high, ceiling))
			}
		}
	}
	pl.Y.Min, pl.Y.Max, pl.Y.Tick.Marker = 0, high*1.06, plot.TickerFunc(linearTicks)
	if logarithmic {
		pl.Y.Min, pl.Y.Max = low/1.6, high*1.6
		pl.Y.Scale, pl.Y.Tick.Marker = plot.LogScale{}, plot.TickerFunc(logTicks)
	}

	slices.Sort(sizes)
	sizes = slices.Compact(sizes)
	first, last := position(sizes[0]), position(sizes[len(sizes)-1])
	margin := max((last-first)/25, 0.1)
	if len(sizes) == 1 {
		margin = 0.5
	}
	pl.X.Min, pl.X.Max, pl.X.Tick.Marker = first-margin, last+margin, sizeTicks(sizes, labels)
	for i, s := range p.series {
		m := marks{series: s}
		if len(sizes) == 1 { // side by side
			m.shift = (float64(i)+0.5)/float64(len(p.series)) - 0.5
		}
		pl.Add(m)
	}
	return pl
}

// position is a size's place on the axis.
func position(bytes int) float64 { return math.Log2(float64(max(bytes, 1))) }

// sizeTicks labels the measured sizes if they are few and far enough apart, and else powers of two.
func sizeTicks(sizes []int, labels int) (ticks plot.ConstantTicks) {
	add := func(size uint64, at float64) {
		ticks = append(ticks, plot.Tick{Value: at, Label: config.FormatSize(size)})
	}
	first, last := position(sizes[0]), position(sizes[len(sizes)-1])
	spaced := true
	for i := 1; i < len(sizes); i++ {
		spaced = spaced && position(sizes[i])-position(sizes[i-1]) >= (last-first)/float64(labels)
	}
	switch {
	case spaced:
	case last-first < 2:
		sizes = []int{sizes[0], sizes[len(sizes)-1]}
	default:
		step := math.Ceil((last - first) / float64(labels))
		for power := math.Ceil(first); power <= last; power += step {
			add(1<<int(power), power)
		}
		return ticks
	}
	for _, size := range sizes {
		add(uint64(size), position(size))
	}
	return ticks
}

func linearTicks(_, high float64) (ticks []plot.Tick) {
	power := math.Pow10(int(math.Floor(math.Log10(high))) - 1)
	steps := []float64{2 * power, 5 * power, 10 * power, 20 * power}
	step := steps[slices.IndexFunc(steps, func(s float64) bool { return high/s < 8 })]
	for i := 0.0; i*step <= high; i++ {
		ticks = append(ticks, figureTick(i*step))
	}
	return ticks
}

// logTicks labels the powers of ten, and in a short range 2 and 5 times them.
func logTicks(low, high float64) (ticks []plot.Tick) {
	first, last := int(math.Floor(math.Log10(low))), int(math.Ceil(math.Log10(high)))
	factors := []float64{1}
	if high < 500*low {
		factors = []float64{1, 2, 5}
	}
	for power := first; power <= last; power += 1 + (last-first)/maxLabels {
		for _, factor := range factors {
			if x := factor * math.Pow10(power); x >= low && x <= high {
				ticks = append(ticks, figureTick(x))
			}
		}
	}
	return ticks
}

func figureTick(x float64) plot.Tick {
	return plot.Tick{Value: x, Label: strconv.FormatFloat(x, 'g', 6, 64)}
}

func quantity(unit string) string {
	switch unit {
	case "GB/s":
		return "bandwidth (GB/s)"
	case "M/s":
		return "rate (million operations/s)"
	case ratioUnit:
		return "time / fastest peer's"
	case "us":
		return "latency (µs)"
	}
	return results.Printable(unit)
}
