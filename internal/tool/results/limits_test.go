package results

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/tool/bench"
)

func TestFileOverTheLimitIsRefusedBeforeAnyIsRead(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(large, []byte(goodJSON), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(large, maxFileSize+1); err != nil {
		t.Fatal(err)
	}
	_, err := Load([]string{"-", large}, strings.NewReader("damaged"), nil)
	if err == nil || !strings.Contains(err.Error(), "large: a result file holds at most 256 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestRowLimit(t *testing.T) {
	row := fullRow()
	for format, write := range map[string]func(rapid.TB, ...bench.Row) string{"f:2:": asJSON, "f:3:": asCSV} {
		row.Baseline = strings.Repeat("x", maxLine-2000)
		if got := mustRead(t, write(t, row, row, row)); len(got) != 3 || !reflect.DeepEqual(got[2], row) {
			t.Errorf("%s long rows give %d rows", format, len(got))
		}
		row.Baseline = strings.Repeat("x", 2*maxLine)
		if _, err := read("f", strings.NewReader(write(t, fullRow(), row))); err == nil || !strings.Contains(err.Error(), format+" a row holds at most 1 MiB") {
			t.Errorf("got %v, want a refusal at %s", err, format)
		}
	}
}

func TestLargeFilesWithEveryLineEnd(t *testing.T) {
	n := 2 * maxLine / len(asJSON(t, fullRow()))
	for _, text := range []string{asJSON(t, slices.Repeat([]bench.Row{fullRow()}, n)...), asCSV(t, slices.Repeat([]bench.Row{fullRow()}, 2*n)...)} {
		want := strings.Count(text, "dispatch")
		for _, end := range []string{"\n", "\r\n", "\r"} {
			files, err := Load([]string{"-"}, strings.NewReader(strings.ReplaceAll(text, "\n", end)), nil)
			if err != nil || files[0].Len() != want {
				t.Errorf("lines that end with %q give %v, want %d rows", end, err, want)
			}
		}
	}
}

func TestRecordsGiveBackTheirRows(t *testing.T) {
	figure := rapid.Float64Range(leastFigure, mostFigure)
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.String().Draw(t, "piece"), rapid.SampledFrom([]int{1, 1, 100, 10_000}).Draw(t, "times"))
	})
	rapid.Check(t, func(t *rapid.T) {
		rows := rapid.SliceOf(rapid.Custom(func(t *rapid.T) bench.Row {
			return bench.Row{Bench: "put", Test: "t" + text.Draw(t, "test"), Unit: text.Draw(t, "unit"), Bytes: rapid.IntMin(0).Draw(t, "bytes"),
				Value: figure.Draw(t, "value"), Min: figure.Draw(t, "min"), CIHigh: figure.Draw(t, "high"),
				Samples: rapid.SliceOf(figure).Draw(t, "samples"), Baseline: text.Draw(t, "baseline"), GPU: text.Draw(t, "gpu")}
		})).Draw(t, "rows")
		got := slices.Collect(fileOf("f", rows).Rows)
		if len(got) != len(rows) {
			t.Fatalf("%d rows came back", len(got))
		}
		for i, r := range rows {
			want := Row{Position: got[i].Position, TraitKey: got[i].TraitKey, samples: got[i].samples, Unit: r.Unit, Bytes: r.Bytes,
				Value: r.Value, Min: r.Min, CIHigh: r.CIHigh, Baseline: r.Baseline, Hardware: r.GPU}
			if got[i] != want || got[i].Trait("test") != r.Test || !slices.Equal(slices.Collect(got[i].eachSample), r.Samples) {
				t.Fatalf("row %d came back as %+v", i, got[i])
			}
		}
	})
}

// Against 0 to n-1, the same numbers plus d win n(n+1)/2 + (d-1)n - d(d-1)/2 pairs and tie n-d.
func TestMannWhitneyInBlocks(t *testing.T) {
	const n, d = leastBlock + 1000, 300
	a, b := make([]float64, n), make([]float64, n)
	for i := range a {
		a[i], b[i] = float64(i+d), float64(i)
	}
	u := float64(n*(n+1)/2+(d-1)*n-d*(d-1)/2) + (n-d)/2.0
	want := math.Erfc((u - n*n/2.0 - 0.5) / math.Sqrt(n*n*(2*n+1)/6.0))
	if got := mannWhitney(samplesOf(a), samplesOf(b)); math.Abs(got-want) > 1e-9 {
		t.Errorf("p is %g, want %g", got, want)
	}
}

func TestNotesOnHostsAreBounded(t *testing.T) {
	var rows []bench.Row
	for i := range 2 * maxFacts {
		r := measured("us", 1)
		r.Host = &bench.Host{CPU: "Zen", Settings: map[string]string{"SEED": fmt.Sprint(i), fmt.Sprint("NAME", i): "1"}}
		rows = append(rows, r)
	}
	notes := strings.Join(compare(t, rows, rows[:1], 5).notes, "\n")
	if !strings.Contains(notes, " or others in a, and 0 in b") || !strings.Contains(notes, "a records over 128 kinds") {
		t.Errorf("the notes are\n%s", notes)
	}
}

func TestTraitsOfOne(t *testing.T) {
	r := fileOf("f", []bench.Row{{Bench: "moe", PEs: 1, Rails: 2, Window: 1, Layer: &bench.Layer{TopK: 1}}}).Row(0)
	if got := Words(r.Traits()); got != "moe, 1 PE, 2 rails, window 1, top 1" {
		t.Errorf("got %q", got)
	}
}
