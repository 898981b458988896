package results

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/warprail/warprail/internal/bench"
)

// ErrRegression means that a figure is significantly worse.
var ErrRegression = errors.New("regression")

const (
	significance = 0.05
	leastSamples = 4 // on each side; with fewer, no ranking reaches the significance
)

type verdict string

const (
	same    verdict = "same"
	better  verdict = "better"
	worse   verdict = "worse"
	changed verdict = "changed" // in a unit that we do not know
)

// rule is how a change is told from noise.
type rule struct{ name, meaning string }

var (
	bySamples   = rule{"samples", fmt.Sprintf("the Mann-Whitney test on the repeats gives p < %g", significance)}
	byIntervals = rule{"intervals", "too few samples are stored, so the 95% intervals must not overlap"}
	byRanges    = rule{"ranges", "samples and intervals are lacking, so the ranges from min to max must not overlap"}
	byValues    = rule{"values", "one repeat each shows no noise, so the threshold alone decides"}
)

type pair struct {
	a, b    bench.Row
	rule    rule
	p       float64 // by samples
	verdict verdict
}

func (p pair) percent() float64 { return 100 * (p.b.Value - p.a.Value) / p.a.Value }

// Comparison is what changed from one file to another.
type Comparison struct {
	// Warnings say why the files may not be comparable.
	Warnings []string

	names     [2]string
	threshold float64
	pairs     []pair
	only      [2][]bench.Row
	notes     []string
}

// Compare pairs the rows that measure the same thing. A change of less than threshold percent
// counts as none. It is an error if no rows pair.
func Compare(a, b File, threshold float64) (*Comparison, error) {
	c := &Comparison{names: [2]string{Printable(a.Name), Printable(b.Name)}, threshold: threshold}
	before, after := c.pool(a), c.pool(b)
	unpaired := map[string]bench.Row{}
	for _, r := range after {
		unpaired[key(r)] = r
	}
	for _, r := range before {
		k := key(r)
		if other, ok := unpaired[k]; ok {
			c.pairs = append(c.pairs, judge(r, other, threshold))
			delete(unpaired, k)
		} else {
			c.only[0] = append(c.only[0], r)
		}
	}
	c.only[1] = slices.DeleteFunc(after, func(r bench.Row) bool { _, ok := unpaired[key(r)]; return !ok })
	if len(c.pairs) == 0 {
		return nil, fmt.Errorf("no row is in both files\n  %s has %s\n  %s has %s", c.names[0], example(c.only[0]), c.names[1], example(c.only[1]))
	}
	c.compareHosts(a.Rows, b.Rows)
	return c, nil
}

func example(rows []bench.Row) string {
	if len(rows) == 0 {
		return "none that the filters choose"
	}
	return "rows such as " + describeRow(rows[0])
}

func (c *Comparison) pool(f File) (rows []bench.Row) {
	repeated, mixed := 0, false
	for _, like := range Group(f.Rows, key) {
		row, runs := Pool(like)
		rows = append(rows, row)
		if runs > 1 {
			repeated++
			mixed = mixed || len(Group(like, Settings)) > 1 || len(Group(like, Hardware)) > 1
		}
	}
	if repeated > 0 {
		c.notes = append(c.notes, fmt.Sprintf("%s has several runs of %s, which are pooled", Printable(f.Name), count(repeated, "row")))
	}
	if mixed {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the pooled runs in %s differ in hardware or settings", Printable(f.Name)))
	}
	return rows
}

func judge(a, b bench.Row, threshold float64) pair {
	p := pair{a: a, b: b, verdict: same}
	var significant bool
	switch {
	case min(len(a.Samples), len(b.Samples)) >= leastSamples:
		p.rule, p.p = bySamples, mannWhitney(a.Samples, b.Samples)
		significant = p.p < significance
	case a.CILow > 0 && b.CILow > 0:
		p.rule, significant = byIntervals, a.CIHigh < b.CILow || b.CIHigh < a.CILow
	case a.Min == a.Max && b.Min == b.Max:
		p.rule, significant = byValues, a.Value != b.Value
	default:
		p.rule, significant = byRanges, a.Max < b.Min || b.Max < a.Min
	}
	switch sign := Direction(a.Unit); {
	case !significant || a.Value == b.Value || math.Abs(p.percent()) < threshold:
	case sign == 0:
		p.verdict = changed
	case (sign > 0) == (b.Value > a.Value):
		p.verdict = better
	default:
		p.verdict = worse
	}
	return p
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

// mannWhitney returns the two-sided p-value that a and b come from one distribution, by the normal
// approximation. It goes by ranks, like a median, since timings have long tails.
func mannWhitney(a, b []float64) float64 {
	b = slices.Sorted(slices.Values(b))
	var u float64
	for _, x := range a {
		below, upTo := sort.SearchFloat64s(b, x), sort.SearchFloat64s(b, math.Nextafter(x, math.Inf(1)))
		u += float64(below+upTo) / 2
	}
	m, n := float64(len(a)), float64(len(b))
	chance := distuv.Normal{Sigma: math.Sqrt(m * n * (m + n + 1) / 12)}
	return min(1, 2*chance.Survival(math.Abs(u-m*n/2)-0.5))
}

// compareHosts warns of other hardware, and notes other software and settings.
func (c *Comparison) compareHosts(a, b []bench.Row) {
	before, after := facts(a), facts(b)
	hosts := before["CPU"] != "" && after["CPU"] != ""
	for i, f := range []map[string]string{before, after} {
		if f["CPU"] == "" {
			c.notes = append(c.notes, c.names[i]+" does not record its CPU, versions or settings")
		}
	}
	names := maps.Clone(before)
	maps.Copy(names, after)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		x, y := before[name], after[name]
		if x == y || ((x == "" || y == "") && (!hosts || name == "GPU")) {
			continue
		}
		text := Printable(fmt.Sprintf("%s is %s in %s, and %s in %s", name, cmp.Or(x, "absent"), c.names[0], cmp.Or(y, "absent"), c.names[1]))
		if slices.Contains([]string{"CPU", "GPU", "the number of cores", "the list of GPUs"}, name) {
			c.Warnings = append(c.Warnings, "the hardware differs: "+text)
		} else {
			c.notes = append(c.notes, text)
		}
	}
}

// facts returns what rows record about their hosts. Where they disagree, it has every value.
func facts(rows []bench.Row) map[string]string {
	values := map[string][]string{}
	add := func(name, value string) {
		if value != "" {
			values[name] = append(values[name], value)
		}
	}
	for _, r := range rows {
		add("GPU", r.GPU)
		if h := r.Host; h != nil {
			add("CPU", h.CPU)
			add("the number of cores", fmt.Sprint(h.Cores))
			add("the list of GPUs", strings.Join(h.GPUs, ", "))
			add("the kernel", h.Kernel)
			for name, version := range h.Versions {
				add(name, version)
			}
			for name, value := range h.Settings {
				add(name, value)
			}
		}
	}
	joined := map[string]string{}
	for name, all := range values {
		slices.Sort(all)
		joined[name] = strings.Join(slices.Compact(all), " or ")
	}
	return joined
}

// Regression returns an error that wraps ErrRegression if any row is worse.
func (c *Comparison) Regression() error {
	if n := c.count(worse); n > 0 {
		return fmt.Errorf("%w in %s, by %g%% or more", ErrRegression, count(n, "row"), c.threshold)
	}
	return nil
}

func (c *Comparison) count(v verdict) (n int) {
	for _, p := range c.pairs {
		if p.verdict == v {
			n++
		}
	}
	return n
}
