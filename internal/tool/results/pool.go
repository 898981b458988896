package results

import (
	"iter"
	"slices"
)

// Pooled is one row made of the rows that measure the same thing. A run may give its figure again
// beside another baseline, which counts once. Several runs have the median of their values, all their
// samples, their whole range, and no interval.
type Pooled struct {
	Row
	Runs int

	group       RowGroup
	sampleCount int // 0 unless every run has samples
}

// runs yields one row for each run, by ascending value.
func (g RowGroup) runs(yield func(Row) bool) {
	for i, at := range g.positions {
		repeated := i > 0 && g.file.record(at).sameRun(g.file.record(g.positions[i-1]))
		if !repeated && !yield(g.file.Row(at)) {
			return
		}
	}
}

// Pool makes one row of the group's.
func (g RowGroup) Pool() Pooled {
	p, sampled := Pooled{group: g}, true
	for r := range g.runs {
		low, high := r.extent()
		p.Runs++
		if p.Runs == 1 {
			p.Row, p.Min, p.Max = r, low, high
		}
		p.Min, p.Max = min(p.Min, low), max(p.Max, high)
		p.sampleCount += r.countSamples()
		sampled = sampled && r.samples != ""
	}
	if !sampled {
		p.sampleCount = 0
	}
	if p.Runs > 1 {
		p.Value, p.CILow, p.CIHigh = g.medianRun(p.Runs), 0, 0
	}
	return p
}

// medianRun returns the median value of the group's n runs.
func (g RowGroup) medianRun(n int) float64 {
	i, lower := 0, 0.0
	for r := range g.runs {
		if i == (n-1)/2 {
			lower = r.Value
		}
		if i == n/2 {
			return (lower + r.Value) / 2
		}
		i++
	}
	return lower
}

// samples is a sequence of figures that can be read many times, and its length.
type samples struct {
	all iter.Seq[float64]
	n   int
}

func (p Pooled) allSamples() samples {
	return samples{func(yield func(float64) bool) {
		for r := range p.group.runs {
			for x := range r.eachSample {
				if !yield(x) {
					return
				}
			}
		}
	}, p.sampleCount}
}

// extent returns the least and greatest figure that r records.
func (r Row) extent() (low, high float64) {
	if r.Min == 0 || r.Max == 0 {
		return r.Value, r.Value
	}
	return r.Min, r.Max
}

// Median sorts one or more values, and returns their median.
func Median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// Group sorts items into those of equal key, in the order in which the keys first appear.
func Group[T any, K comparable](items []T, key func(T) K) (groups [][]T) {
	place := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, ok := place[k]; !ok {
			place[k], groups = len(groups), append(groups, nil)
		}
		groups[place[k]] = append(groups[place[k]], item)
	}
	return groups
}
