package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/pkg/gpu"
)

// checkCollectives runs each benchmark on 3 PEs: as it is, and with senders that send wrong data.
func checkCollectives(t *testing.T, base Options) {
	for name, c := range map[string]struct {
		sizes string
		rows  []string
		bus   float64
	}{
		benchBarrier:   {"", []string{"0 us"}, 0},
		benchAllReduce: {"1,65543", []string{"8 us", "65536 GB/s"}, 4. / 3},
		benchAllToAll:  {"50,96K", []string{"48 us", "98304 GB/s"}, 2. / 3},
	} {
		t.Run(strings.Join([]string{name, base.Transport, base.Memory, base.Buffers, base.Grids}, "/"), func(t *testing.T) {
			o := base
			o.PEs, o.Sizes, o.Count, o.Repeats = 3, c.sizes, 2, 1
			if name == benchBarrier {
				o.Buffers = ""
			}
			rows, err := collect(t.Context(), name, o)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, r := range rows {
				got = append(got, fmt.Sprint(r.Bytes, " ", r.Unit))
				near := func(x, y float64) bool { return math.Abs(x-y) <= 1e-9*y }
				if r.Test != name || r.PEs != 3 || r.Transport != o.Transport || r.Memory != o.Memory || r.Initiator != o.Initiator ||
					r.Buffers != o.Buffers || r.Value != map[string]float64{"us": r.Time, "GB/s": r.AlgBW}[r.Unit] || !(r.BaselineValue > 0) ||
					!(r.Time > 0) || !near(r.AlgBW*r.Time*1e3, float64(r.Bytes)) || !near(r.BusBW, c.bus*r.AlgBW) {
					t.Errorf("bad row: %+v, %+v", r, r.Collective)
				}
			}
			if !slices.Equal(slices.Compact(got), c.rows) {
				t.Errorf("got rows %q, want %q", got, c.rows)
			}
			o.skew = 1
			rows, err = collect(t.Context(), name, o)
			if !errors.Is(err, errCorrupt) || len(rows) != 0 {
				t.Errorf("wrong data gave %d rows and %v", len(rows), err)
			}
		})
	}
}

func TestHostCollectives(t *testing.T) {
	checkCollectives(t, Options{Initiator: "host", Transport: "ipc", Memory: "host", Buffers: buffersHeap})
	needFabric(t)
	checkCollectives(t, Options{Initiator: "host", Transport: "fabric:tcp", Memory: "host", Buffers: buffersPrivate})
}

func TestCollectivesOnGPU(t *testing.T) {
	needGPU(t)
	needFabric(t)
	cases := []Options{
		{Initiator: "host", Transport: "ipc", Memory: "device", Buffers: buffersHeap},
		{Initiator: "host", Transport: "ipc", Memory: "device", Buffers: buffersPrivate},
		{Initiator: "kernel", Transport: "ipc", Memory: "device", Buffers: buffersHeap, Grids: "1x1,1x32,1x96"},
		{Initiator: "kernel", Transport: "ipc", Memory: "host", Buffers: buffersHeap},
		{Initiator: "kernel", Transport: "fabric:tcp", Memory: "device", Buffers: buffersHeap},
	}
	compileCollectives(t, cases)
	for _, o := range cases {
		checkCollectives(t, o)
	}
}

// compileCollectives leaves the cases' kernels in the cache. Each takes up to half a minute, so all compile at once.
func compileCollectives(t *testing.T, cases []Options) {
	programs := map[string]bool{}
	for _, o := range cases {
		for _, name := range []string{benchBarrier, benchAllReduce, benchAllToAll} {
			p, err := newPlan(name, Options{Initiator: o.Initiator, Grids: o.Grids})
			if err != nil {
				t.Fatal(err)
			}
			programs[p.program()] = true
		}
	}
	var all errgroup.Group
	for program := range programs {
		all.Go(func() error {
			dev, err := gpu.Open(0)
			if err != nil {
				return err
			}
			module, err := dev.Compile(program)
			if err != nil {
				return err
			}
			return module.Close()
		})
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestAllToAllRunsEachPolicy(t *testing.T) {
	needFabric(t)
	rows, err := collect(t.Context(), benchAllToAll,
		Options{Initiator: "host", Transport: "fabric:tcp", Rails: "2", Policy: "all", Sizes: "16", Count: 1, Repeats: 1})
	if err != nil || !slices.EqualFunc(rows, allPolicies, func(r Row, policy string) bool { return r.Policy == policy && r.Rails == 2 }) {
		t.Errorf("got %+v, %v", rows, err)
	}
}

func TestCollectiveBesideAnExternalBaseline(t *testing.T) {
	o := Options{Initiator: "host", Transport: "ipc", PEs: 3, Count: 2, Repeats: 1}
	o.Baseline = `printf '{"name": "%s", "seconds": [5e-6]}\n'`
	rows, err := collect(t.Context(), benchBarrier, o)
	if err != nil || len(rows) != 2 {
		t.Fatalf("got %+v, %v", rows, err)
	}
	var table strings.Builder
	line, err := json.Marshal(rows[1])
	if err := errors.Join(err, Table(&table)(rows[1])); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"size time us algbw busbw wrong", "0 0 0 2.50 us", ") barrier,0,0,0,2,1", `"time":`, `"algbw":0,"busbw":0,"wrong":0`,
	} {
		if got := strings.Join(strings.Fields(table.String()), " ") + string(line); !strings.Contains(got, want) {
			t.Errorf("%q is missing from %s", want, got)
		}
	}
}

func TestBadCollectiveRequests(t *testing.T) {
	t.Setenv(config.EnvGPU, "none")
	for want, c := range map[string]request{
		"leave out --sizes":     {name: benchBarrier, o: Options{Sizes: "8"}},
		"--buffers is only for": {name: benchBarrier, o: Options{Buffers: "heap"}},
		"one block of each PE":  {name: benchBarrier, o: Options{Grids: "full"}},
		`unknown buffers "any"`: {name: benchAllReduce, o: Options{Buffers: " Heap,any"}},
		"work on the heap":      {name: benchAllToAll, o: Options{Buffers: "private", Grids: "1x32"}},
		"2 or more PEs":         {name: benchAllToAll, o: Options{PEs: 1}},
		"--count at size 64":    {name: benchAllToAll, o: Options{PEs: 8, Sizes: "1", Count: 1 << 25}},
	} {
		if _, err := collect(t.Context(), c.name, c.o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", c, err, want)
		}
	}
}

func TestAddendsSumExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seed, pes := rapid.Uint64().Draw(t, "seed"), rapid.OneOf(rapid.IntRange(2, 70), rapid.Just(4096)).Draw(t, "pes")
		words, sum := make([]uint64, 1), [2]float32{}
		for rank := range pes {
			addends(seed, rank, rank+1)(words, 7)
			sum[0], sum[1] = sum[0]+recast[float32](words)[0], sum[1]+recast[float32](words)[1]
		}
		addends(seed, 0, pes)(words, 7)
		if [2]float32(recast[float32](words)) != sum {
			t.Fatalf("got %v, want %v", recast[float32](words), sum)
		}
	})
}
