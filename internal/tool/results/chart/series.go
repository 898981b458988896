package chart

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/tool/results"
)

const (
	maxSeries    = 32 // in a panel
	maxPanels    = 40
	maxSizes     = 1000    // in a series
	maxBaselines = 32      // of a series
	maxPoints    = 100_000 // in a picture, with those of baselines
)

const advice = "choose fewer rows, as with --bench, --test, --transport or --pes"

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
	look      look
	file      string
	row       results.Row // the first
}

// panel is one pair of axes.
type panel struct {
	title, unit string
	series      []series
	ratios      *bounds // set if the figures are ratios, whose panels share one axis
}

// bounds are the least and the greatest of some figures.
type bounds struct{ low, high float64 }

// arrange gives each unit a panel. One with more series than colours is split by benchmark, and then by test.
// One that is still too full, as those of bench versus all are, is split by transport and memory.
func arrange(all []series) ([]panel, error) {
	// A logarithmic axis has no place for the 0 bytes of a barrier.
	groups := results.Group(all, func(s series) string { return fmt.Sprint(s.row.Bytes == 0, s.row.Unit) })
	for _, field := range []string{"bench", "test"} {
		groups = split(groups, field, len(palette))
	}
	limit := maxSeries
	if isSweep(all) {
		limit = len(palette)
	}
	for _, field := range []string{"transport", "memory"} {
		groups = split(groups, field, limit)
	}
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
		for j := range g {
			g[j].look = lookOf(j)
		}
		panels[i] = panel{title: label(g), unit: g[0].row.Unit, series: g}
	}
	return panels, nil
}

// split divides each group that has more than limit series by one of their traits.
func split(groups [][]series, field string, limit int) (finer [][]series) {
	for _, g := range groups {
		if len(g) > limit {
			finer = append(finer, results.Group(g, func(s series) string { return s.row.Trait(field) })...)
		} else {
			finer = append(finer, g)
		}
	}
	return finer
}

// allSeries stops as soon as there are more series or points than a picture holds.
func allSeries(files []*results.File) (all []series, err error) {
	points := 0
	for _, f := range files {
		members, err := splitSeries(f, maxPanels*maxSeries-len(all))
		if err != nil {
			return nil, err
		}
		for _, positions := range members {
			s, err := newSeries(f, positions)
			if err != nil {
				return nil, err
			}
			points += len(s.points)
			for _, c := range s.baselines {
				points += len(c.points)
			}
			if points > maxPoints {
				return nil, fmt.Errorf("more than %d points, which is what a picture holds: %s", maxPoints, advice)
			}
			all = append(all, s)
		}
	}
	return all, nil
}

// splitSeries returns the rows of each of f's series, of which there may be up to room.
func splitSeries(f *results.File, room int) (members [][]results.Position, err error) {
	type identity struct {
		traits, unit, settings, hardware string
		sizeless                         bool
	}
	identify := func(r results.Row) identity {
		return identity{r.TraitKey, r.Unit, r.Settings, r.Hardware, r.Bytes == 0}
	}
	// The rows are counted first, since a growing slice is in memory twice.
	numbers := map[identity]int{}
	var counts []int
	for r := range f.Rows {
		i, known := numbers[identify(r)]
		if !known {
			i = len(counts)
			if i == room {
				return nil, fmt.Errorf("more than %d series, where a picture holds %d panels of %d: %s", maxPanels*maxSeries, maxPanels, maxSeries, advice)
			}
			numbers[identify(r)], counts = i, append(counts, 0)
		}
		counts[i]++
	}
	for _, n := range counts {
		members = append(members, make([]results.Position, 0, n))
	}
	for r := range f.Rows {
		i := numbers[identify(r)]
		members[i] = append(members[i], r.Position)
	}
	return members, nil
}

// newSeries reorders positions, which are those of a series' rows in the order of the file.
func newSeries(f *results.File, positions []results.Position) (series, error) {
	s := series{file: f.Name, row: f.Row(positions[0])}
	var baselines baselineSet
	for g := range f.Groups(positions) {
		if len(s.points) == maxSizes {
			return s, fmt.Errorf("%s has more than %d sizes in a series", f.Name, maxSizes)
		}
		r := g.Pool()
		s.points = append(s.points, point{r.Bytes, r.Value, r.CILow, r.CIHigh})
		if err := baselines.add(g); err != nil {
			return s, fmt.Errorf("%s has %w", f.Name, err)
		}
	}
	sortBySize(s.points)
	s.baselines = baselines.curves()
	return s, nil
}

func sortBySize(points []point) {
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(a.bytes, b.bytes) })
}

// label names each series by what sets it apart, and returns what they all share.
func label(all []series) (title string) {
	lists := make([][]results.Trait, len(all))
	for i, s := range all {
		lists[i] = s.row.Traits()
	}
	common, own := results.Split(lists)
	count := func() int { return len(results.Group(own, results.Words)) }
	// These mostly follow from the rest, so they are given only where they tell more series apart.
	for i := range own {
		own[i] = slices.DeleteFunc(own[i], func(t results.Trait) bool { return t.Field == "path" })
	}
	for _, extra := range []func(series) string{
		func(s series) string { return s.row.Trait("path") },
		func(s series) string { return s.file },
		func(s series) string { return s.row.Settings },
		func(s series) string { return s.row.Hardware },
	} {
		before, without := count(), slices.Clone(own)
		for i, s := range all {
			own[i] = append(slices.Clip(own[i]), results.Trait{Words: extra(s)})
		}
		if count() == before {
			own = without
		}
	}
	for i := range all {
		all[i].label = cmp.Or(results.Words(own[i]), "warprail")
	}
	return results.Words(common)
}
