package doctor

import (
	"cmp"
	"slices"
)

const (
	slowShare  = 0.6 // of a typical speed, under which a pair is slow
	maxRetests = 32
	attempts   = 5
)

// outlier is a pair that seemed slow, and the median pair of its kind.
type outlier struct{ From, To, TypicalFrom, TypicalTo int }

// retest is the speeds that a sender measured alone, for one outlier or for its typical pair.
type retest struct {
	Outlier outlier
	Typical bool
	Speeds  []float64
}

// byKind groups the verified pairs, each group from its slowest, in the order in which kinds appear.
func byKind(pairs []Pair) (groups [][]Pair) {
	index := map[Kind]int{}
	for _, p := range pairs {
		if !p.Verified {
			continue
		}
		if _, seen := index[p.Kind]; !seen {
			index[p.Kind], groups = len(groups), append(groups, nil)
		}
		groups[index[p.Kind]] = append(groups[index[p.Kind]], p)
	}
	for _, group := range groups {
		slices.SortStableFunc(group, func(a, b Pair) int { return cmp.Compare(a.Speed, b.Speed) })
	}
	return groups
}

// findOutliers lists the pairs that are far below the median of their kind, the furthest first.
func findOutliers(pairs []Pair) (all []outlier) {
	share := map[outlier]float64{}
	for _, group := range byKind(pairs) {
		typical := group[len(group)/2]
		for _, p := range group {
			if s := (outlier{p.From, p.To, typical.From, typical.To}); p.Speed < slowShare*typical.Speed {
				all, share[s] = append(all, s), p.Speed/typical.Speed
			}
		}
	}
	slices.SortStableFunc(all, func(a, b outlier) int { return cmp.Compare(share[a], share[b]) })
	return all
}

// confirmed reports whether an outlier's best attempt is far below the typical pair's worst. Noise
// widens both ranges, so it makes a false warning less likely.
func confirmed(own, typical []float64) bool {
	return len(own) == attempts && len(typical) == attempts && slices.Max(own) < slowShare*slices.Min(typical)
}
