package main

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/doctor"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/gpu"
)

// examine returns the only report that a command prints.
func examine(t *testing.T, env []string, args ...string) (r doctor.Report) {
	t.Helper()
	cmd := warprail(t, args...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = append(cmd.Env, env...), &stderr
	out, err := cmd.Output()
	if bad := json.Unmarshal(out, &r); bad != nil || r.Healthy != (err == nil) {
		t.Fatalf("%v, %v:\n%s\n%s", err, bad, out, &stderr)
	}
	return r
}

func wantPairs(t *testing.T, r doctor.Report, pairs int, transport string) {
	t.Helper()
	if len(r.Pairs) != pairs || slices.ContainsFunc(r.Pairs, func(p doctor.Pair) bool { return !p.Verified || p.Speed <= 0 || p.Transport != transport }) {
		t.Errorf("want %d verified pairs on %s, and got\n%s", pairs, transport, r.Text(true))
	}
}

func failures(r doctor.Report) []doctor.Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f doctor.Finding) bool { return f.Severity != doctor.Failure })
}

func self(t *testing.T) string {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDoctorAlone(t *testing.T) {
	r := examine(t, []string{"WARPRAIL_GPU=none", "WARPRAIL_HEAP_SIZE=plenty"}, "doctor", "--pes", "3", "--transport", " IPC", "--json")
	wantPairs(t, r, 6, "ipc")
	if f := failures(r); len(f) != 1 || !strings.Contains(f[0].Text, "WARPRAIL_HEAP_SIZE") || len(f[0].Ranks) != 3 || r.Initiator != "host" {
		t.Errorf("got\n%s", r.Text(true))
	}
}

func TestDoctorUnderRun(t *testing.T) {
	_, err := fabric.Version()
	testenv.Need(t, "fabric", err)
	r := examine(t, []string{"WARPRAIL_GPU=none"}, "run", "-n", "2", "--transport", "fabric:tcp", "--", self(t), "doctor", "--json")
	wantPairs(t, r, 2, "fabric:tcp")
	if !r.Healthy {
		t.Errorf("got\n%s", r.Text(true))
	}
}

func TestDoctorOnGPUs(t *testing.T) {
	_, err := gpu.Devices()
	testenv.Need(t, "gpu", err)
	testenv.NeedAllMapped(t)
	r := examine(t, nil, "doctor", "--pes", "3", "--json")
	wantPairs(t, r, 6, "ipc")
	if !r.Healthy || r.Initiator != "kernel" {
		t.Errorf("got\n%s", r.Text(true))
	}
}

// One rank is signalled when it logs that it has joined, which is before any put.
func TestDoctorNamesALostPE(t *testing.T) {
	const script = `[ "$WARPRAIL_RANK" = "$1" ] || exec "$0" doctor --json --timeout 12s
		WARPRAIL_LOG=info exec "$0" doctor --json --timeout 12s 2> >(grep -q "joined the job" && kill "-$2" $$; cat >/dev/null)`
	for signal, rank := range map[string]string{"KILL": "0", "STOP": "2"} {
		t.Run(signal, func(t *testing.T) {
			t.Parallel()
			r := examine(t, []string{"WARPRAIL_GPU=none"}, "run", "-n", "4", "--grace", map[string]string{"KILL": "30s", "STOP": "200ms"}[signal],
				"--", "bash", "-c", script, self(t), rank, signal)
			if f := failures(r); len(f) != 1 || !strings.HasPrefix(f[0].Text, "PE "+rank+" died, was stopped") || len(f[0].Hosts) != 1 {
				t.Errorf("got\n%s", r.Text(true))
			}
		})
	}
}

func TestDoctorArguments(t *testing.T) {
	for args, want := range map[string]string{
		"--pes=0": "cannot be 0", "--pes=5000": "1 to 4096", "--transport=pigeon": "unknown transport", "--timeout=0": "above zero",
	} {
		if out, err := warprail(t, "doctor", args).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: got %q, %v; want %q", args, out, err, want)
		}
	}
	r := examine(t, []string{"WARPRAIL_RANK=first"}, "doctor", "--json")
	if f := failures(r); len(f) != 1 || !strings.Contains(f[0].Text, "WARPRAIL_RANK") {
		t.Errorf("got\n%s", r.Text(true))
	}
}
