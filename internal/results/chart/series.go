package chart

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/bench"
	"github.com/warprail/warprail/internal/results"
)

const (
	maxSeries = 32 // in a panel
	maxPanels = 40
	maxSizes  = 1000 // in a series
)

// point is a figure at one size. Low and high are 0 if it has no interval.
type point struct {
	bytes            int
	value, low, high float64
}

type curve struct {
	label  string
	points []point // by size
}

// series is the rows of one file that differ only in size.
type series struct {
	curve
	baselines []curve
	file      string
	row       bench.Row // the first
}

// panel is one pair of axes.
type panel struct {
	title, unit string
	series      []series
}

// arrange gives each unit a panel. One with more series than colours is split by benchmark, and then by test.
func arrange(files []results.File) ([]panel, error) {
	var all []series
	for _, f := range files {
		for _, rows := range results.Group(f.Rows, func(r bench.Row) string {
			return fmt.Sprintf("%q %q %t %q %q", results.Traits(r), r.Unit, r.Bytes == 0, results.Settings(r), results.Hardware(r))
		}) {
			all = append(all, newSeries(f.Name, rows))
			if len(all[len(all)-1].points) > maxSizes {
				return nil, fmt.Errorf("%s has more than %d sizes in a series", f.Name, maxSizes)
			}
		}
	}
	// A logarithmic axis has no place for the 0 bytes of a barrier.
	groups := results.Group(all, func(s series) string { return fmt.Sprint(s.row.Bytes == 0, s.row.Unit) })
	for _, by := range []func(series) string{func(s series) string { return s.row.Bench }, func(s series) string { return s.row.Test }} {
		var finer [][]series
		for _, g := range groups {
			if len(g) > len(palette) {
				finer = append(finer, results.Group(g, by)...)
			} else {
				finer = append(finer, g)
			}
		}
		groups = finer
	}
	const advice = "choose fewer rows, as with --bench, --test or --transport"
	switch {
	case len(groups) == 0:
		return nil, errors.New("nothing to plot")
	case len(groups) > maxPanels:
		return nil, fmt.Errorf("%d panels, where a picture holds %d: %s", len(groups), maxPanels, advice)
	}
	panels := make([]panel, len(groups))
	for i, g := range groups {
		if len(g) > maxSeries {
			return nil, fmt.Errorf("%d series in one panel, which holds %d: %s", len(g), maxSeries, advice)
		}
		panels[i] = panel{label(g), g[0].row.Unit, g}
	}
	return panels, nil
}

func newSeries(file string, rows []bench.Row) series {
	s := series{file: file, row: rows[0]}
	for _, like := range bySize(rows) {
		r, _ := results.Pool(like)
		s.points = append(s.points, point{r.Bytes, r.Value, r.CILow, r.CIHigh})
	}
	// A baseline's name may change with the size, as in "raw fi_write, window 16", but not its first
	// word. A run that gives its figure again does so for another baseline.
	type figure struct {
		word  string
		bytes int
		value float64
	}
	seen := map[figure][]string{}
	rows = slices.DeleteFunc(slices.Clone(rows), func(r bench.Row) bool { return r.BaselineValue == 0 })
	for _, family := range results.Group(rows, func(r bench.Row) string {
		word, _, _ := strings.Cut(r.Baseline, " ")
		f := figure{word, r.Bytes, r.Value}
		if !slices.Contains(seen[f], r.Baseline) {
			seen[f] = append(seen[f], r.Baseline)
		}
		return fmt.Sprint(slices.Index(seen[f], r.Baseline), " ", word)
	}) {
		c := curve{label: baselineName(family)}
		for _, like := range bySize(family) {
			values := make([]float64, len(like))
			for i, r := range like {
				values[i] = r.BaselineValue
			}
			c.points = append(c.points, point{bytes: like[0].Bytes, value: results.Median(values)})
		}
		s.baselines = append(s.baselines, c)
	}
	return s
}

func bySize(rows []bench.Row) [][]bench.Row {
	groups := results.Group(rows, func(r bench.Row) int { return r.Bytes })
	slices.SortFunc(groups, func(a, b []bench.Row) int { return cmp.Compare(a[0].Bytes, b[0].Bytes) })
	return groups
}

// baselineName lists the rows' baselines, with the words that they all start with given once.
func baselineName(rows []bench.Row) string {
	var names []string
	for _, like := range results.Group(rows, func(r bench.Row) string { return r.Baseline }) {
		names = append(names, cmp.Or(like[0].Baseline, "baseline"))
	}
	prefix := ""
	for word := range strings.SplitAfterSeq(names[0], " ") {
		if !strings.HasSuffix(word, " ") || slices.ContainsFunc(names, func(n string) bool { return !strings.HasPrefix(n, prefix+word) }) {
			break
		}
		prefix += word
	}
	for i := range names {
		names[i] = names[i][len(prefix):]
	}
	return prefix + strings.Join(names, " / ")
}

// label names each series by what sets it apart, and returns what they all share.
func label(all []series) (title string) {
	lists := make([][]results.Trait, len(all))
	for i, s := range all {
		lists[i] = results.Traits(s.row)
	}
	common, own := results.Split(lists)
	distinct := func() int { return len(results.Group(own, results.Words)) }
	// These mostly follow from the rest, so they are given only where they tell more series apart.
	for i := range own {
		own[i] = slices.DeleteFunc(own[i], func(t results.Trait) bool { return t.Field == "path" })
	}
	for _, extra := range []func(series) string{
		func(s series) string { return s.row.Path },
		func(s series) string { return s.file },
		func(s series) string { return results.Settings(s.row) },
		func(s series) string { return results.Hardware(s.row) },
	} {
		before, without := distinct(), slices.Clone(own)
		for i, s := range all {
			own[i] = append(slices.Clip(own[i]), results.Trait{Words: extra(s)})
		}
		if distinct() == before {
			own = without
		}
	}
	for i := range all {
		all[i].label = cmp.Or(results.Words(own[i]), "warprail")
	}
	return results.Words(common)
}
