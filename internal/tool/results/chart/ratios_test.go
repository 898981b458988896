package chart

import (
	"bytes"
	"fmt"
	"image/png"
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/results"
)

func versusRow(test string, pes, size int, peer string, ratio float64) bench.Row {
	return bench.Row{Bench: "versus", Test: test, Interface: "graph", Transport: "ipc", Memory: "device", PEs: pes, Bytes: size,
		Unit: "us", Value: 8, Baseline: peer, BaselineValue: 8 / ratio}
}

func TestTheSweepIsDrawnAsItsWorstRatios(t *testing.T) {
	f := file("a", []bench.Row{
		versusRow("alltoall", 4, 1024, "NVSHMEM 3.4.5", 2), versusRow("alltoall", 3, 1020, "NVSHMEM 3.4.5", 0.5),
		versusRow("allreduce", 4, 8, "NVSHMEM 3.4.5", 0.5), versusRow("allreduce", 4, 8, "PyTorch 2.11, one-shot", 4),
		versusRow("allreduce", 3, 8, "NVSHMEM 3.4.5", 1), versusRow("allreduce", 3, 12, "NVSHMEM 3.4.5", 0.25),
		versusRow("allreduce", 4, 8, "warprail from C", 9), versusRow("put", 2, 8, "warprail from C", 9),
	})
	all, err := allSeries([]*results.File{f})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, p := range ratioPanels(comparedOf(all)) {
		got = append(got, fmt.Sprint(p.title, " ", p.series[0].points, *p.ratios))
	}
	want := []string{
		"allreduce: ipc, device memory; beside NVSHMEM, PyTorch [{8 4 0 0} {12 0.25 0 0}] {0.25 4}",
		"alltoall: ipc, device memory; beside NVSHMEM [{1020 2 0 0}] {0.25 4}",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for label, o := range map[string]Options{quantity(ratioUnit): {}, quantity("us"): {Times: true}} {
		if _, texts := drawn(t, o, f); !slices.Contains(texts, label) {
			t.Errorf("%+v: no %q in %q", o, label, texts)
		}
	}
}

func TestManyPanelsShareOnePage(t *testing.T) {
	var rows []bench.Row
	for i := range 24 {
		for _, r := range slices.Concat(rowsOver("ipc", 8, 1<<20), rowsOver("fabric:tcp", 8, 1<<20)) {
			r.Bench = fmt.Sprint("bench", i)
			rows = append(rows, r)
		}
	}
	picture, err := Draw([]*results.File{file("a", rows)}, Options{PNG: true})
	if err != nil {
		t.Fatal(err)
	}
	if size, err := png.DecodeConfig(bytes.NewReader(picture)); err != nil || size.Height > size.Width || size.Width > 3000 {
		t.Errorf("got %d x %d pixels, %v", size.Width, size.Height, err)
	}
}
