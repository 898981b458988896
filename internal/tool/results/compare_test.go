package results

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/tool/bench"
)

func measured(unit string, samples ...float64) bench.Row {
	return bench.Row{Version: 1, Bench: "put", Test: "bandwidth", Transport: "ipc", Bytes: 4096, Unit: unit,
		Value: Median(slices.Clone(samples)), Min: slices.Min(samples), Max: slices.Max(samples), Samples: samples, Repeats: len(samples)}
}

func samplesOf(values []float64) samples { return samples{slices.Values(values), len(values)} }

func compare(t rapid.TB, a, b []bench.Row, threshold float64) *Comparison {
	c, err := Compare(fileOf("a", a), fileOf("b", b), threshold)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestVerdicts(t *testing.T) {
	old := func(r bench.Row) bench.Row { r.Samples = nil; return r }
	within := func(r bench.Row, low, high float64) bench.Row { r.CILow, r.CIHigh = low, high; return r }
	low, high := []float64{10, 11, 12, 13, 20.5}, []float64{20, 21, 22, 23, 24}
	for i, c := range []struct {
		a, b bench.Row
		want change
		rule rule
	}{
		{measured("GB/s", low...), measured("GB/s", high...), better, bySamples},
		{measured("M/s", high...), measured("M/s", low...), worse, bySamples},
		{measured("us", low...), measured("us", high...), worse, bySamples},
		{measured("us", high...), measured("us", low...), better, bySamples},
		{measured("J", low...), measured("J", high...), changed, bySamples},
		{measured("us", 1, 3, 5, 7, 9), measured("us", 2, 4, 8, 10, 12), same, bySamples},
		{measured("us", 100, 100.1, 100.2, 100.3), measured("us", 104, 104.1, 104.2, 104.3), same, bySamples},
		{measured("us", 100, 100.1, 100.2, 100.3), measured("us", 106, 106.1, 106.2, 106.3), worse, bySamples},
		{within(old(measured("us", low...)), 11, 13), within(measured("us", high...), 21, 23), worse, byIntervals},
		{within(measured("us", 1, 2, 3), 1, 5), within(measured("us", 4, 5, 6), 4, 6), same, byIntervals},
		{old(measured("us", low...)), within(measured("us", high...), 21, 23), same, byRanges},
		{old(measured("us", low[:4]...)), measured("us", high...), worse, byRanges},
		{measured("us", 100), measured("us", 105), worse, byValues},
		{measured("us", 100), measured("us", 104), same, byValues},
	} {
		got := compare(t, []bench.Row{c.a}, []bench.Row{c.b}, 5)
		if p := got.pairs[0]; p.change != c.want || p.rule != c.rule || errors.Is(got.Regression(), ErrRegression) != (c.want == worse) {
			t.Errorf("case %d is %s by %s, want %s by %s", i, p.change, p.rule, c.want, c.rule)
		}
	}
}

// Without a change every ranking is as likely as any other, and at most 5% may be called one.
func TestFalseAlarmsAreRare(t *testing.T) {
	for _, n := range [][2]int{{4, 4}, {4, 5}, {5, 5}, {6, 6}, {4, 9}} {
		var falsePositives, rankings float64
		for mask := range 1 << (n[0] + n[1]) {
			var sides [2][]float64
			for rank := range n[0] + n[1] {
				sides[mask>>rank&1] = append(sides[mask>>rank&1], float64(rank))
			}
			if len(sides[0]) == n[0] {
				rankings++
				if mannWhitney(samplesOf(sides[0]), samplesOf(sides[1])) < significance {
					falsePositives++
				}
			}
		}
		if share := falsePositives / rankings; share > significance || share < significance/2 {
			t.Errorf("%v samples: %g of %g rankings are significant", n, falsePositives, rankings)
		}
	}
}

func TestComparisonIsSymmetric(t *testing.T) {
	samples := rapid.SliceOfN(rapid.Map(rapid.IntRange(1, 12), func(n int) float64 { return math.Exp2(float64(n)) }), 1, 8)
	rapid.Check(t, func(t *rapid.T) {
		a, b := []bench.Row{measured("us", samples.Draw(t, "a")...)}, []bench.Row{measured("us", samples.Draw(t, "b")...)}
		there, back := compare(t, a, b, 0), compare(t, b, a, 0)
		if there.count(worse) != back.count(better) || there.count(better) != back.count(worse) || compare(t, a, a, 0).count(same) != 1 {
			t.Fatalf("%s one way, and %s the other", there.pairs[0].change, back.pairs[0].change)
		}
	})
}

func TestRunsArePooled(t *testing.T) {
	first, again, second := measured("us", 1, 2, 3), measured("us", 1, 2, 3), measured("us", 5, 6, 7)
	again.Baseline, first.CILow, first.CIHigh = "another", 1, 3
	pool := func(rows ...bench.Row) Pooled {
		f := fileOf("f", rows)
		return slices.Collect(f.Groups(f.positions()))[0].Pool()
	}
	if r := pool(first, again); r.Runs != 1 || r.sampleCount != 3 || r.CIHigh != 3 {
		t.Errorf("one run beside two baselines gives %+v", r)
	}
	if r := pool(first, again, second); r.Runs != 2 || r.Value != 4 || r.Min != 1 || r.Max != 7 || r.sampleCount != 6 || r.CIHigh != 0 {
		t.Errorf("two runs give %+v", r)
	}
}

func TestReport(t *testing.T) {
	on := func(r bench.Row, transport string, bytes int, host *bench.Host) bench.Row {
		r.Transport, r.Bytes, r.Host = transport, bytes, host
		return r
	}
	one := &bench.Host{CPU: "Zen", Cores: 8, Versions: map[string]string{"go": "1.26", "libfabric": "2.1"}}
	two := &bench.Host{CPU: "Xeon\x1b[2J", Cores: 8, Versions: map[string]string{"go": "1.26", "libfabric": "2.2"}, Settings: map[string]string{"WARPRAIL_SPIN": "1"}}
	slow, fast := measured("GB/s", 1, 1.5, 2, 2.5, 3), measured("GB/s", 6, 7, 8, 9, 10)
	c := compare(t,
		[]bench.Row{on(fast, "ipc", 8, one), on(slow, "verbs", 4096, one), on(slow, "ipc", 64, one), on(slow, "ipc", 1024, one), on(slow, "ipc", 2048, one)},
		[]bench.Row{on(slow, "ipc", 64, two), on(fast, "verbs", 4096, two), on(slow, "ipc", 8, two), on(slow, "fabric:tcp", 8, two)}, 5)
	var got strings.Builder
	if err := c.Write(&got, false); err != nil {
		t.Fatal(err)
	}
	const want = `A: a
B: b
note: WARPRAIL_SPIN is absent in a, and 1 in b
note: libfabric is 2.1 in a, and 2.2 in b

put, bandwidth
  size  A     B     unit  change   verdict  by
  8     8.00  2.00  GB/s  -75.0%   worse    samples, p=0.012  ipc
  4K    2.00  8.00  GB/s  +300.0%  better   samples, p=0.012  verbs

only in a:
  put, bandwidth, ipc: 1K, 2K

only in b:
  put, bandwidth, fabric:tcp: 8

3 rows in both: 1 worse, 1 better, 1 within noise or 5%
by samples (3 rows): the Mann-Whitney test on the repeats gives p < 0.05
`
	if got.String() != want {
		t.Errorf("got\n%s", &got)
	}
	if want := []string{"the hardware differs: CPU is Zen in a, and Xeon\ufffd[2J in b"}; !slices.Equal(c.Warnings, want) {
		t.Errorf("warnings are %q", c.Warnings)
	}

	h100, h200 := slow, on(slow, "ipc", 4096, one)
	h100.GPU, h200.GPU = "H100", "H200"
	c = compare(t, []bench.Row{h100}, []bench.Row{h200}, 5)
	if !slices.Equal(c.Warnings, []string{"the hardware differs: GPU is H100 in a, and H200 in b"}) || len(c.notes) != 1 {
		t.Errorf("beside a row without a host, warnings are %q and notes %q", c.Warnings, c.notes)
	}
}

func TestFilter(t *testing.T) {
	for want, filter := range map[int]Filter{
		14: {}, 9: {"bench": "PUT, pingpong"}, 2: {"transport": "fabric:tcp", "bytes": "4 KiB"}, 1: {"bytes": "0", "pes": "2"}, 8: {"unit": "gb/s"},
	} {
		if got, err := Load([]string{stored}, nil, filter); err != nil || got[0].Len() != want {
			t.Errorf("%v gives %v, %v; want %d rows", filter, got, err, want)
		}
	}
	_, err := Load([]string{stored}, nil, Filter{"bench": "put", "transport": "verbs"})
	if want := `no row has transport "verbs"; the rows to choose from have fabric:tcp, ipc`; err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}
