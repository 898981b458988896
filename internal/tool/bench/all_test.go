package bench

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warprail/warprail/internal/config"
)

func brief(t *testing.T) (Options, *strings.Builder) {
	needFabric(t)
	t.Setenv(config.EnvGPU, "none")
	notes := &strings.Builder{}
	return Options{Transport: "ipc,fabric:tcp", Sizes: "4K", Count: 8, Repeats: 1, Notes: notes}, notes
}

func TestAllRunsWhatItCanAndSaysWhatItSkipped(t *testing.T) {
	o, notes := brief(t)
	rows, err := collect(t.Context(), " ALL ", o)
	if err != nil {
		t.Fatal(err, notes)
	}
	for _, name := range Names() {
		ran := slices.ContainsFunc(rows, func(r Row) bool { return r.Bench == name })
		if needsGPU := name == "stream" || name == benchMoE; ran == needsGPU {
			t.Errorf("%s ran: %v", name, ran)
		}
	}
	for _, r := range rows {
		if r.Host == nil || r.Host.Settings[config.EnvGPU] != "none" || r.Threads == nil || len(r.Samples) != 1 || r.BaselineValue <= 0 {
			t.Errorf("an incomplete row: %+v", r)
		}
	}
	if text := notes.String(); !strings.Contains(text, "moe from kernels") || !strings.Contains(text, config.EnvGPU+" is none") {
		t.Errorf("the notes are %q", text)
	}
}

func TestAllGoesOnAfterWrongDataAndFails(t *testing.T) {
	o, notes := brief(t)
	o.Transport, o.skew = "ipc", 1
	rows, err := collect(t.Context(), All, o)
	if err == nil || !strings.Contains(err.Error(), "rate (") || !strings.Contains(err.Error(), "alltoall (") {
		t.Errorf("got %v", err)
	}
	if len(rows) > 0 || !strings.Contains(notes.String(), errCorrupt.Error()) {
		t.Errorf("%d rows, and the notes %q", len(rows), notes)
	}
}

func TestAllStopsWhenCancelled(t *testing.T) {
	o, _ := brief(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	rows := 0
	err := Run(ctx, All, o, func(Row) error {
		rows++
		if rows == 3 {
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || rows != 3 {
		t.Errorf("got %v after %d rows", err, rows)
	}
}

func TestRequestsThatAllAndMoERefuse(t *testing.T) {
	for _, c := range []struct {
		name string
		o    Options
		want string
	}{
		{All, Options{Grids: "1x1"}, "name one benchmark"},
		{benchMoE, Options{Sizes: "4K"}, "--sizes"},
		{benchMoE, Options{Layer: Layer{Format: "fp4"}}, "fp8"},
		{benchMoE, Options{PEs: 3}, "xperts"},
		{"put", Options{Layer: Layer{Tokens: 4}}, "only for the moe benchmark"},
	} {
		if _, err := collect(t.Context(), c.name, c.o); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %+v: got %v, want %q", c.name, c.o, err, c.want)
		}
	}
}

func TestRoundTripsUnderGarbageCollection(t *testing.T) {
	o, _ := brief(t)
	o.Transport, o.Test, o.Count = "fabric:tcp", testUnderGC, 50
	rows, err := collect(t.Context(), "pingpong", o)
	if err != nil || len(rows) != 1 {
		t.Fatal(rows, err)
	}
	if r := rows[0]; r.P99Of != "operations" || r.P50 <= 0 || r.P99 < r.P50 {
		t.Errorf("got %+v", r)
	}
}

func TestIntervalTakesTheRanksOfTheSignTest(t *testing.T) {
	for n, want := range map[int][2]float64{2: {1, 2}, 6: {1, 6}, 9: {2, 8}, 20: {6, 15}, 100: {40, 61}} {
		figures := make([]float64, n)
		for i := range figures {
			figures[i] = float64(i + 1)
		}
		if low, high := interval(figures); [2]float64{low, high} != want {
			t.Errorf("of %d: ranks %v and %v, want %v", n, low, high, want)
		}
	}
}

func TestLinkSpeed(t *testing.T) {
	class := fstest.MapFS{
		"infiniband/mlx5_0/ports/1/rate": {Data: []byte("400 Gb/sec (4X NDR)\n")},
		"net/eth0/speed":                 {Data: []byte("100000\n")},
		"net/ens3/speed":                 {Data: []byte("-1\n")},
	}
	for devices, want := range map[string]float64{"mlx5_0": 50, "mlx5_0:1 eth0": 62.5, "eth0 ens3": 0, "lo": 0} {
		if got := linkSpeed(class, strings.Fields(devices)); got != want {
			t.Errorf("%s: %v GB/s, want %v", devices, got, want)
		}
	}
}
