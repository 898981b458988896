package chart

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/tool/results"
)

// family identifies a baseline's curve. A baseline's name may change with the size, as in "raw
// fi_write, window 16", but not its first word. A run that gives its figure again does so for
// another baseline, and nth counts those with the same first word.
type family struct {
	word string
	nth  int
}

// baseline is a curve in the making.
type baseline struct {
	points []point
	names  map[string]results.Position // of the first row that has each
	first  results.Position
	values []float64 // at the size that is being added
}

// baselineSet gathers the baselines of one series.
type baselineSet struct{ families map[family]*baseline }

// add takes the rows of one size.
func (set *baselineSet) add(g results.RowGroup) error {
	var value float64
	bytes, first := 0, true
	names := map[string][]string{} // beside value, by first word
	for r := range g.Rows {
		if r.BaselineValue == 0 {
			continue
		}
		if r.Value != value {
			clear(names)
		}
		value, bytes = r.Value, r.Bytes
		word, _, _ := strings.Cut(r.Baseline, " ")
		if !slices.Contains(names[word], r.Baseline) {
			names[word] = append(names[word], r.Baseline)
		}
		b, err := set.noteName(family{word, slices.Index(names[word], r.Baseline)}, r)
		if err != nil {
			return err
		}
		if first { // most rows are of one baseline, and a growing slice is in memory twice
			b.values, first = make([]float64, 0, g.Len()), false
		}
		b.values = append(b.values, r.BaselineValue)
	}
	for _, b := range set.families {
		if len(b.values) > 0 {
			b.points, b.values = append(b.points, point{bytes: bytes, value: results.Median(b.values)}), nil
		}
	}
	return nil
}

// noteName returns the family's baseline, which now lists r's name for it.
func (set *baselineSet) noteName(f family, r results.Row) (*baseline, error) {
	if set.families == nil {
		set.families = map[family]*baseline{}
	}
	b := set.families[f]
	if b == nil {
		if len(set.families) == maxBaselines {
			return nil, fmt.Errorf("more than %d baselines of a series", maxBaselines)
		}
		b = &baseline{names: map[string]results.Position{}, first: r.Position}
		set.families[f] = b
	}
	b.first = min(b.first, r.Position)
	if at, known := b.names[r.Baseline]; !known || r.Position < at {
		b.names[r.Baseline] = r.Position
	}
	if len(b.names) > maxSizes {
		return nil, fmt.Errorf("more than %d names for a baseline of a series", maxSizes)
	}
	return b, nil
}

// curves returns the baselines in the order of the file.
func (set *baselineSet) curves() (curves []curve) {
	for _, b := range slices.SortedFunc(maps.Values(set.families), func(a, b *baseline) int { return cmp.Compare(a.first, b.first) }) {
		names := slices.SortedFunc(maps.Keys(b.names), func(x, y string) int { return cmp.Compare(b.names[x], b.names[y]) })
		sortBySize(b.points)
		curves = append(curves, curve{baselineName(names), b.points})
	}
	return curves
}

// baselineName lists names, with the words that they all start with given once.
func baselineName(names []string) string {
	for i, name := range names {
		names[i] = clip(cmp.Or(name, "baseline"))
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
	return strings.Clone(clip(prefix + strings.Join(names, " / ")))
}
