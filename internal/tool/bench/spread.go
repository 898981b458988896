package bench

import (
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// p99 is the figure that 99% of the repeats match or better: of fewer than 100, the worst.
func (s sample) p99(u unit) float64 {
	return u.of(stat.Quantile(0.99, stat.Empirical, s.sorted(seconds), nil))
}

// interval bounds the median of what gave these sorted figures, with 95% confidence or more, whatever
// their distribution. Fewer than six cannot reach that, and give their range: 94% for five.
func interval(figures []float64) (low, high float64) {
	n := len(figures)
	below := distuv.Binomial{N: float64(n), P: 0.5} // how many figures lie below the true median
	skip := 0
	for below.CDF(float64(skip+1)) <= 0.025 {
		skip++
	}
	return figures[skip], figures[n-1-skip]
}
