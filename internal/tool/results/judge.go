package results

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"

	"gonum.org/v1/gonum/stat/distuv"
)

const (
	significance = 0.05
	leastSamples = 4 // on each side; with fewer, no ranking reaches the significance
)

type change uint8

const (
	same change = iota
	better
	worse
	changed // in a unit that we do not know
)

func (v change) String() string { return [...]string{"same", "better", "worse", "changed"}[v] }

// rule is how a change is told from noise.
type rule uint8

const (
	bySamples rule = iota
	byIntervals
	byRanges
	byValues
)

var rules = [...]struct{ name, meaning string }{
	bySamples:   {"samples", fmt.Sprintf("the Mann-Whitney test on the repeats gives p < %g", significance)},
	byIntervals: {"intervals", "too few samples are stored, so the 95% intervals must not overlap"},
	byRanges:    {"ranges", "samples and intervals are lacking, so the ranges from min to max must not overlap"},
	byValues:    {"values", "one repeat each shows no noise, so the threshold alone decides"},
}

func (r rule) String() string { return rules[r].name }

// judgement says whether a measurement has changed.
type judgement struct {
	p      float32 // by samples
	rule   rule
	change change
}

func percentChange(a, b Pooled) float64 { return 100 * (b.Value - a.Value) / a.Value }

func judge(a, b Pooled, threshold float64) (j judgement) {
	var significant bool
	switch {
	case min(a.sampleCount, b.sampleCount) >= leastSamples:
		p := mannWhitney(a.allSamples(), b.allSamples())
		j.rule, j.p, significant = bySamples, float32(p), p < significance
	case a.CILow > 0 && b.CILow > 0:
		j.rule, significant = byIntervals, a.CIHigh < b.CILow || b.CIHigh < a.CILow
	case a.Min == a.Max && b.Min == b.Max:
		j.rule, significant = byValues, a.Value != b.Value
	default:
		j.rule, significant = byRanges, a.Max < b.Min || b.Max < a.Min
	}
	switch sign := Direction(a.Unit); {
	case !significant || a.Value == b.Value || math.Abs(percentChange(a, b)) < threshold:
	case sign == 0:
		j.change = changed
	case (sign > 0) == (b.Value > a.Value):
		j.change = better
	default:
		j.change = worse
	}
	return j
}

// Direction is 1 for a unit in which more is better, -1 for a time, and 0 for any other.
func Direction(unit string) int {
	switch {
	case strings.HasSuffix(unit, "/s"):
		return 1
	case slices.Contains([]string{"ns", "us", "ms", "s"}, unit):
		return -1
	}
	return 0
}

// A sample can take 2 bytes in a file and takes 8 to sort, so more than leastBlock are sorted in parts.
const (
	leastBlock = 1 << 18
	mostBlocks = 3
)

// mannWhitney returns the two-sided p-value that a and b come from one distribution, by the normal
// approximation. It goes by ranks, like a median, since timings have long tails.
func mannWhitney(a, b samples) float64 {
	if b.n > a.n { // the test is symmetric, and only b is sorted
		a, b = b, a
	}
	// U counts the pairs in which a's sample is the greater, so it is a sum over any blocks of b.
	var u float64
	block := make([]float64, 0, min(b.n, max(leastBlock, b.n/mostBlocks+1)))
	left := b.n
	for y := range b.all {
		block = append(block, y)
		left--
		if len(block) < cap(block) && left > 0 {
			continue
		}
		slices.Sort(block)
		for x := range a.all {
			below, upTo := sort.SearchFloat64s(block, x), sort.SearchFloat64s(block, math.Nextafter(x, math.Inf(1)))
			u += float64(below+upTo) / 2
		}
		block = block[:0]
	}
	m, n := float64(a.n), float64(b.n)
	chance := distuv.Normal{Sigma: math.Sqrt(m * n * (m + n + 1) / 12)}
	return min(1, 2*chance.Survival(math.Abs(u-m*n/2)-0.5))
}
