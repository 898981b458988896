package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/supervisor"
)

// scripts stands in for the programs. Each is the shell's code for one case, $c, and may call took MICROSECONDS.
type scripts struct {
	programs   map[string]string
	start      string // code that runs before a program says its name
	recoveries int
}

func (s *scripts) Build(_ context.Context, program string) (Launcher, error) {
	body, ok := s.programs[program]
	if !ok {
		return nil, fmt.Errorf("%w: it is not installed", errs.ErrNotSupported)
	}
	script := `took() { echo "{\"count\": 10, \"seconds\": [$1e-5, $1e-5]}"; }
		` + s.start + `
		test -s "$1/shared" && shift 3 && echo "{\"name\": \"$0\"}"
		for c; do ` + body + "\ndone"
	return func(setup Setup) (supervisor.Job, error) {
		return supervisor.Job{Size: 1, Command: []string{"sh", "-c", script, program}, Env: []string{"VARIANT=" + setup.Variant}}, nil
	}, nil
}

func (s *scripts) Recover() error {
	s.recoveries++
	return nil
}

// sweep runs on 4 PEs by default, and checks that the report has a line for each pattern, in that order, and no other.
func (s *scripts) sweep(ctx context.Context, t *testing.T, o Options, patterns ...string) (rows []bench.Row, failure error) {
	t.Helper()
	o.PEs = cmp.Or(o.PEs, "4")
	report, failure := mustPlan(t, o).Run(ctx, s, nil, func(r bench.Row) error {
		rows = append(rows, r)
		return nil
	})
	var text strings.Builder
	if err := errors.Join(report.WriteRanking(&text), report.WriteOmissions(&text)); err != nil {
		t.Fatal(err)
	}
	got := regexp.MustCompile(`(?m)^(Microseconds.*|ratio .*|target .*|test +access pattern(\n[a-z-]+  .+)*|)\n`).ReplaceAllString(text.String(), "")
	got = regexp.MustCompile(` +`).ReplaceAllString(got, " ")
	if want := "^" + strings.Join(append(patterns, "$"), "\n"); !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("got %v, and\n%swant\n%s", failure, got, want)
	}
	return rows, failure
}

func TestRatiosAreRankedBesideTheirTargets(t *testing.T) {
	s := scripts{programs: map[string]string{COnDevice: "took 4", PyTorch: "took 8", Plain: `case $c in *,8) took 2;; *) took 1;; esac`}}
	rows, err := s.sweep(t.Context(), t, Options{Tests: AllReduce, Interfaces: Graph, Buffers: Heap, Transports: ipc, Sizes: "8,1M"},
		"4.00x 1.10x missed allreduce 1M graph device heap ipc 4 4.00 1.00 plain",
		"2.00x - allreduce 8 .* plain",
		"0.50x 0.55x met allreduce 8 .* pytorch",
		"0.50x 1.00x met allreduce 1M .* pytorch",
		"mapped all-reduce up to 16K, in a graph pytorch 0.55x 1 of 1 0.50x .*",
		"mapped all-reduce from 1M pytorch .*",
		`mapped all-reduce from 1M plain 1.10x 0 of 1 4.00x allreduce of 1M \(graph, device heap\) on 4 PEs, ipc`,
		"left out: nvshmem: not supported: it is not installed")
	if err != nil || len(rows) != 4 {
		t.Fatalf("%d rows, %v", len(rows), err)
	}
	if r := rows[3]; r.Version != 1 || r.Bench != Bench || r.Interface != Graph || r.Buffers != Heap || r.Count != 10 || r.Repeats != 2 ||
		!r.Verified || fmt.Sprintf("%.0f %.0f", r.AlgBW, r.BusBW) != "262 393" {
		t.Errorf("got %+v, %+v", r, r.Collective)
	}
}

func TestAGridsCallsStandBesideRatesAndOtherCalls(t *testing.T) {
	s := scripts{programs: map[string]string{COnDevice: `case $c in add*) took 1024;; g,*) took 65536;; warp-put,*) took 512;; *) took 1024;; esac`}}
	rows, err := s.sweep(t.Context(), t, Options{Tests: "add,g,warp-get", Interfaces: Kernel, Transports: tcp, PEs: "2"},
		`10.00x 1.00x missed g 8 kernel .* 1.00 \(1.00+ M/s\) 0.100 warprail's target of 10 M/s`,
		`2.00x 1.50x missed warp-get 14K .* 4.00 \(3.58 GB/s\) 2.00 warprail warp-put`,
		`0.47x 1.00x met add 8 .* \(64.0 M/s\) .*`,
		"a grid's TCP adds 30 M/s 1.00x 1 of 1 .*", "a grid's TCP fetches 10 M/s 1.00x 0 of 1 .*", "warps' TCP gets, .*")
	if err != nil || len(rows) != 3 || rows[0].Pattern != "scattered" || rows[0].Grid != "16x512" || rows[0].Count != 10*passCalls {
		t.Errorf("got %+v, %v", rows, err)
	}
}

func TestGoMissesItsTargetAlsoWhenCIsSlow(t *testing.T) {
	s := scripts{programs: map[string]string{GoOnHost: "took 2", COnHost: `case $c in *,8) took 8;; *) took 3;; esac`}}
	_, err := s.sweep(t.Context(), t, Options{Tests: Put, Interfaces: Go, Transports: ipc, PEs: "2", Sizes: "8,64", Peers: C},
		"0.67x 2.00x met put 64 .* warprail from C", "0.25x 2.00x missed put 8 .*", "Go's and C's .* 1 of 2 4.00x put of 8 .*")
	if err != nil {
		t.Error(err)
	}
}

func TestTheBestOfNCCLsSettingsCountsAtEachSize(t *testing.T) {
	s := scripts{programs: map[string]string{COnDevice: "took 6", NCCL: `case $VARIANT,$c in default,*,8) took 2;; 2x2,*,64) took 3;; *) took 9;; esac`}}
	_, err := s.sweep(t.Context(), t, Options{Tests: Broadcast, Interfaces: Kernel, Transports: tcp, Sizes: "8,64"},
		"3.00x - broadcast 8 .* nccl, default sockets, in a graph",
		"2.00x - broadcast 64 .* nccl, 2x2 sockets, in a graph")
	if err != nil {
		t.Error(err)
	}
}

func TestAFailureCostsOnlyItsOwnRows(t *testing.T) {
	for cause, fault := range map[string]string{
		`.*status 3.* \(it last said "no luck"\)`: "echo no luck >&2; exit 3",
		"it made no progress .*":                  "exec sleep 60",
		"it printed the bad message .*":           `echo '{"count": 1, "seconds": [0]}'`,
		"it ended without a result":               "exit 0",
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			s := scripts{programs: map[string]string{GoOnHost: "took 4", OpenMPI: "case $c in allreduce*,64) " + fault + ";; *) took 2;; esac"}}
			o := Options{Tests: "allreduce,broadcast", Interfaces: Go, Memories: Host, Buffers: Heap, Transports: ipc, Sizes: "8,64,1K", Peers: OpenMPI, Timeout: 3 * time.Second}
			_, err := s.sweep(t.Context(), t, o,
				"2.00x - allreduce 8 .*", "2.00x - broadcast 8 .*", "2.00x - broadcast 64 .*", "2.00x - broadcast 1K .*",
				"- - allreduce 64 .* 4.00 - none", "- - allreduce 1K .* none",
				`failed: ipc, 4 PEs: openmpi: allreduce of 64 \(c, host private\): `+cause+"; larger sizes not tried: 1")
			if err == nil || s.recoveries != 1 {
				t.Errorf("got %v after %d recoveries", err, s.recoveries)
			}
		})
	}
}

func TestAnInterfaceThatKeepsCrashingIsGivenUp(t *testing.T) {
	s := scripts{programs: map[string]string{COnDevice: "case $c in *graph*) exit 1;; *) took 1;; esac"}}
	_, err := s.sweep(t.Context(), t, Options{Tests: "barrier,p,round-trip", Interfaces: "graph,kernel", Transports: ipc, Sizes: "8", Peers: "none"},
		"- - barrier 0 kernel .*", "- - p 8 kernel .*", "- - round-trip 8 kernel .*",
		"failed: .* barrier of 0 .*", "failed: .* p of 8 .*; other cases of the interface not tried: 1")
	if err == nil {
		t.Error("there was no error")
	}
}

func TestWrongDataGivesNoRow(t *testing.T) {
	s := scripts{programs: map[string]string{GoOnHost: `case $c in *,8) echo '{"error": "wrong data"}';; *) echo {}; took 1;; esac`}}
	rows, err := s.sweep(t.Context(), t, Options{Tests: RoundTrip, Interfaces: Go, Memories: Host, Transports: ipc, Sizes: "8,64", Peers: "none"},
		"- - round-trip 64 .*", "failed: .* round-trip of 8 .*: wrong data")
	if err == nil || len(rows) != 1 || s.recoveries != 0 {
		t.Errorf("got %d rows and %v, after %d recoveries", len(rows), err, s.recoveries)
	}
}

func TestWhatWasNamedMustRun(t *testing.T) {
	s := scripts{programs: map[string]string{GoOnHost: "took 1"}, start: "exit 9"}
	_, err := s.sweep(t.Context(), t, Options{Tests: Barrier, Interfaces: Go, Transports: ipc, Peers: OpenMPI},
		"failed: openmpi: not supported: .*", "failed: ipc, 4 PEs: Go, host memory: did not start: .*status 9.*")
	if err == nil {
		t.Error("there was no error")
	}
}

// cancelling ends a context when a program says something.
type cancelling context.CancelFunc

func (c cancelling) Write(text []byte) (int, error) {
	if string(text) == "stop\n" {
		c()
	}
	return len(text), nil
}

func TestAnInterruptKeepsTheRowsSoFar(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := scripts{programs: map[string]string{GoOnHost: "took 1; echo stop; exec sleep 60"}}
	rows, err := s.sweep(ctx, t, Options{Tests: RoundTrip, Interfaces: Go, Memories: Host, Peers: "none", Notes: cancelling(cancel)}, "- - round-trip 8 .* ipc .*")
	if !errors.Is(err, context.Canceled) || len(rows) != 1 {
		t.Errorf("got %d rows, %v", len(rows), err)
	}
}
