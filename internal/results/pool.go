package results

import (
	"slices"

	"github.com/warprail/warprail/internal/bench"
)

// Pool makes one row of rows that measure the same thing, and counts the runs among them: a run may
// give its figure again beside another baseline. Several runs have the median of their values, all
// their samples, their whole range, and no interval.
func Pool(rows []bench.Row) (pooled bench.Row, runs int) {
	pooled = rows[0]
	pooled.Samples, pooled.Repeats = nil, 0
	seen, sampled := map[[3]float64]bool{}, true
	var values []float64
	for _, r := range rows {
		figures := [3]float64{r.Value, r.Min, r.Max}
		if seen[figures] {
			continue
		}
		seen[figures] = true
		values = append(values, r.Value)
		low, high := extent(r)
		if len(values) == 1 {
			pooled.Min, pooled.Max = low, high
		}
		pooled.Min, pooled.Max = min(pooled.Min, low), max(pooled.Max, high)
		pooled.Samples, sampled = append(pooled.Samples, r.Samples...), sampled && len(r.Samples) > 0
		pooled.Repeats += r.Repeats
	}
	if len(values) > 1 {
		pooled.Value, pooled.CILow, pooled.CIHigh = Median(values), 0, 0
	}
	if !sampled {
		pooled.Samples = nil
	}
	return pooled, len(values)
}

// extent returns the least and greatest figure that r records.
func extent(r bench.Row) (low, high float64) {
	if r.Min == 0 || r.Max == 0 {
		return r.Value, r.Value
	}
	return r.Min, r.Max
}

// Median returns the median of one or more values.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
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
