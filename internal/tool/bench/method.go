package bench

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// repeatTime is how long a repeat should last.
const repeatTime = 50 * time.Millisecond

// trial does count operations on fresh data, checks them, and returns how long they took.
type trial func(count int) (time.Duration, error)

// counts is the range from which a repeat's count is chosen.
type counts struct{ least, most int }

// method is how trials become a figure.
type method struct {
	count   int // zero leaves it to warmUp
	repeats int
	length  time.Duration // of a repeat; zero for repeatTime
	meter   *meter
}

// limit narrows c to the count that the user asked for, if any.
func (m method) limit(c counts) counts {
	if m.count != 0 {
		return counts{m.count, m.count}
	}
	return c
}

// measure warms t up, and then times it.
func (m method) measure(t trial, c counts) (sample, error) {
	count, err := m.warmUp(t, c)
	if err != nil {
		return sample{}, err
	}
	return m.repeat(t, count)
}

// warmUp returns the count at which t takes about a repeat's length. PEs whose trials return the same
// times choose the same counts.
func (m method) warmUp(t trial, c counts) (int, error) {
	c = m.limit(c)
	count, length := c.least, cmp.Or(m.length, repeatTime)
	for long := 0; ; {
		elapsed, err := m.meter.run(t, count)
		switch {
		case err != nil || count == c.most:
			return count, err
		case elapsed < length*2/3:
			growth := min(length.Seconds()/elapsed.Seconds(), 64)
			count = min(int(float64(count)*growth)+1, c.most)
		case long == 0: // it may have been connecting, or off its core
			long++
		default:
			return count, nil
		}
	}
}

// repeat times the repeats of a trial that has been warmed up.
func (m method) repeat(t trial, count int) (sample, error) {
	s := sample{count: count}
	for range m.repeats {
		elapsed, err := m.meter.run(t, count)
		if err != nil {
			return sample{}, err
		}
		s.each = append(s.each, max(elapsed, 1).Seconds()/float64(count))
	}
	return s, nil
}

// alternate measures two trials at one count, by turns, so that both meet the same conditions.
func (m method) alternate(t [2]trial, c counts) (first, second sample, err error) {
	count, err := m.warmUp(t[0], c)
	if err == nil {
		_, err = t[1](count)
	}
	samples := [2]sample{{count: count}, {count: count}}
	for i := 0; err == nil && i < 2*m.repeats; i++ {
		var one sample
		one, err = method{repeats: 1, meter: m.meter}.repeat(t[i%2], count)
		samples[i%2].each = append(samples[i%2].each, one.each...)
	}
	return samples[0], samples[1], err
}

// sample holds the seconds that one operation took, in each repeat.
type sample struct {
	count int
	each  []float64
}

// namedSample is a baseline's sample, with the name that a row gives it.
type namedSample struct {
	name string
	sample
}

func (m method) measureBaseline(name string, t trial, c counts) (namedSample, error) {
	s, err := m.measure(m.meter.asBaseline(t), c)
	if err != nil {
		return namedSample{}, fmt.Errorf("%s: %w", name, err)
	}
	return namedSample{name, s}, nil
}

// unit turns the seconds that an operation takes into a figure.
type unit struct {
	name string
	of   func(seconds float64) float64
}

var (
	seconds      = unit{"s", func(s float64) float64 { return s }}
	microseconds = unit{"us", func(s float64) float64 { return s * 1e6 }}
	millions     = unit{"M/s", func(s float64) float64 { return 1e-6 / s }}
)

func gigabytes(size int) unit {
	return unit{"GB/s", func(s float64) float64 { return float64(size) * 1e-9 / s }}
}

func (s sample) figures(u unit) []float64 {
	figures := make([]float64, len(s.each))
	for i, each := range s.each {
		figures[i] = u.of(each)
	}
	return figures
}

func (s sample) sorted(u unit) []float64 { return slices.Sorted(slices.Values(s.figures(u))) }

func (s sample) median(u unit) float64 {
	figures := s.sorted(u)
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}
