package chart

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/results"
)

func rowsOver(transport string, sizes ...int) (rows []bench.Row) {
	for _, size := range sizes {
		value := 1 + math.Log2(float64(size+1))
		rows = append(rows, bench.Row{Bench: "put", Test: "bandwidth", Transport: transport, Path: "by " + transport, PEs: 2, Bytes: size,
			Unit: "GB/s", Value: value, CILow: value - 0.5, CIHigh: value + 0.5, Baseline: "a copy", BaselineValue: 2 * value})
	}
	return rows
}

func file(name string, rows ...[]bench.Row) *results.File {
	f := &results.File{Name: name}
	for _, r := range slices.Concat(rows...) {
		f.Add(&r)
	}
	return f
}

func arranged(files []*results.File) ([]panel, error) {
	all, err := allSeries(files)
	if err != nil {
		return nil, err
	}
	return arrange(all)
}

// drawn returns an SVG, which must be well formed, and its texts.
func drawn(t *testing.T, o Options, files ...*results.File) (svg string, texts []string) {
	t.Helper()
	picture, err := Draw(files, o)
	if err != nil {
		t.Fatal(err)
	}
	if bytes.Contains(picture, []byte("NaN")) || bytes.Contains(picture, []byte("Inf")) {
		t.Errorf("a coordinate is not finite:\n%s", picture)
	}
	for decoder := xml.NewDecoder(bytes.NewReader(picture)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return string(picture), texts
		} else if err != nil {
			t.Fatal(err)
		}
		switch token := token.(type) {
		case xml.StartElement:
			if !slices.Contains([]string{"svg", "g", "path", "text"}, token.Name.Local) {
				t.Errorf("the picture has a %s", token.Name.Local)
			}
		case xml.CharData:
			if text := strings.TrimSpace(string(token)); text != "" {
				texts = append(texts, text)
			}
		}
	}
}

func TestStoredResults(t *testing.T) {
	files, err := results.Load([]string{"../testdata/first-fields.jsonl"}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	svg, texts := drawn(t, Options{}, files...)
	for _, want := range []string{"8", "4K", "1M", "size (bytes)", "bandwidth (GB/s)", "latency (µs)", "rate (million operations/s)",
		"Go's copy", "raw fi_write, the last delivered, window 128 / 16 / 4", "a bare barrier"} {
		if !slices.Contains(texts, want) {
			t.Errorf("no %q in %q", want, texts)
		}
	}
	if !strings.Contains(svg, "stroke-dasharray") || !strings.Contains(svg, "sans-serif") || strings.Contains(svg, "intervals") || len(svg) > 50<<10 {
		t.Errorf("want dashes, a fallback font, no intervals and under 50 KiB, got %d bytes:\n%s", len(svg), svg)
	}
	if svg, _ := drawn(t, Options{NoBaselines: true}, files...); strings.Contains(svg, "stroke-dasharray") {
		t.Error("baselines are drawn all the same")
	}
}

func TestLegendGivesOnlyWhatDiffers(t *testing.T) {
	ipc, tcp, more, tuned := rowsOver("ipc", 8), rowsOver("fabric:tcp", 8), rowsOver("fabric:tcp", 8), rowsOver("ipc", 8)
	more[0].PEs, tuned[0].Host = 4, &bench.Host{Settings: map[string]string{"WARPRAIL_SPIN": "1"}}
	for want, files := range map[string][]*results.File{
		"put, bandwidth, ipc, by ipc, 2 PEs: warprail":                 {file("a", ipc, ipc)},
		"put, bandwidth, 2 PEs: ipc|fabric:tcp":                        {file("a", ipc), file("b", tcp)},
		"put, bandwidth: ipc, 2 PEs|fabric:tcp, 4 PEs":                 {file("a", ipc, more)},
		"put, bandwidth, ipc, by ipc, 2 PEs: a|b":                      {file("a", ipc), file("b", ipc)},
		"put, bandwidth, ipc, by ipc, 2 PEs: warprail|WARPRAIL_SPIN=1": {file("a", ipc, tuned)},
	} {
		panels, err := arranged(files)
		if err != nil || len(panels) != 1 {
			t.Fatal(panels, err)
		}
		var labels []string
		for _, s := range panels[0].series {
			labels = append(labels, s.label)
		}
		if got := panels[0].title + ": " + strings.Join(labels, "|"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOneCurveBesideTwoBaselines(t *testing.T) {
	rows := rowsOver("ipc", 7, 1, 7, 1)
	rows[2].Baseline, rows[2].BaselineValue, rows[3].Baseline, rows[3].BaselineValue = "a kernel", 30, "a kernel", 10
	all, err := allSeries([]*results.File{file("a", rows)})
	if err != nil || len(all) != 1 {
		t.Fatal(all, err)
	}
	s := all[0]
	if want := []point{{1, 2, 1.5, 2.5}, {7, 4, 3.5, 4.5}}; !slices.Equal(s.points, want) {
		t.Errorf("points are %v", s.points)
	}
	if want := []curve{{"a copy", []point{{1, 4, 0, 0}, {7, 8, 0, 0}}}, {"a kernel", []point{{1, 10, 0, 0}, {7, 30, 0, 0}}}}; !reflect.DeepEqual(s.baselines, want) {
		t.Errorf("baselines are %v", s.baselines)
	}
}

func TestTextStaysText(t *testing.T) {
	const text = `</text><script>$\x$ & "a"`
	rows := rowsOver(text, 8)
	rows[0].Baseline, rows[0].Unit = text+"\x00\xff\n!", "<b>"
	_, texts := drawn(t, Options{Title: text + "."}, file(text+"?", rows), file(strings.Repeat("long", 5000), rows))
	for _, want := range []string{text + ".", text + "?", text + "\ufffd\ufffd !", "<b>"} {
		if !slices.Contains(texts, want) {
			t.Errorf("no %q in %q", want, texts)
		}
	}
	for _, line := range texts {
		if style(8).Width(line) > textWidth {
			t.Errorf("%q is wider than the page", line)
		}
	}
}

func TestSizeTicks(t *testing.T) {
	for want, sizes := range map[string][]int{
		"0": {0}, "1500": {1500}, "8 4K 1M": {8, 4096, 1 << 20}, "1000 1100": {1000, 1001, 1100},
		"8 32 128 512 2K 8K 32K 128K 512K 2M 8M": {8, 9, 1 << 24},
	} {
		var labels []string
		for _, tick := range sizeTicks(sizes, maxLabels) {
			labels = append(labels, tick.Label)
		}
		if got := strings.Join(labels, " "); got != want {
			t.Errorf("%v are labelled %s", sizes, got)
		}
	}
}

func TestExtremesHaveAnAxis(t *testing.T) {
	for _, scale := range []string{"linear", " Log"} {
		for _, values := range [][2]float64{{1e-15, 1e15}, {3, 3}, {1e-15, 1e-15}, {7.9, 8}, {1e15, 1e15}} {
			rows := rowsOver("ipc", 1, math.MaxInt)
			for i, v := range values {
				rows[i].Value, rows[i].BaselineValue, rows[i].CILow, rows[i].CIHigh = v, 0, 1e-15, 1e15
			}
			if _, texts := drawn(t, Options{Scale: scale}, file("a", rows)); len(texts) < 8 || len(texts) > 25 {
				t.Errorf("%v on a %s scale has the labels %q", values, scale, texts)
			}
		}
	}
}

func TestCrowds(t *testing.T) {
	crowd := func(n int, edit func(*bench.Row, int)) []*results.File {
		rows := rowsOver("ipc", slices.Repeat([]int{8}, n)...)
		for i := range rows {
			edit(&rows[i], i)
		}
		return []*results.File{file("a", rows)}
	}
	if panels, err := arranged(crowd(12, func(r *bench.Row, i int) { r.Bench, r.PEs = fmt.Sprint(i%3), i })); err != nil || len(panels) != 3 {
		t.Errorf("12 series of 3 benchmarks give %d panels, %v", len(panels), err)
	}
	for want, files := range map[string][]*results.File{
		"nothing to plot": {file("a")},
		"33 series":       crowd(33, func(r *bench.Row, i int) { r.PEs = i }),
		"41 panels":       crowd(41, func(r *bench.Row, i int) { r.Test = fmt.Sprint(i) }),
		"1280 series":     crowd(1281, func(r *bench.Row, i int) { r.PEs = i }),
		"32 baselines":    crowd(33, func(r *bench.Row, i int) { r.Baseline = fmt.Sprint(i) }),
		"1000 names":      crowd(1001, func(r *bench.Row, i int) { r.Baseline, r.Value = fmt.Sprint("a ", i), float64(i+1) }),
		"100000 points":   crowd(51_000, func(r *bench.Row, i int) { r.PEs, r.Bytes = i/1000, 1+i%1000 }),
		"1000 sizes":      crowd(1001, func(r *bench.Row, i int) { r.Bytes += i }),
	} {
		if _, err := Draw(files, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
