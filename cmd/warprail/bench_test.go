package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func TestBenchAloneAndLaunched(t *testing.T) {
	_, err := fabric.Version()
	testenv.Need(t, "fabric", err)
	dir := t.TempDir()
	profile := filepath.Join(dir, "cpu")
	bench := []string{"bench", "put", "--transport", "fabric:tcp", "--initiator", "host", "--sizes", "4K",
		"--count", "4", "--repeats", "1", "--json", "--cpuprofile", profile}
	alone := warprail(t, append(bench, "--pes", "3")...)
	if err := os.Symlink(alone.Path, filepath.Join(dir, "warprail")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	launched := warprail(t, append([]string{"run", "-n", "3", "--", "warprail"}, bench...)...)

	for file, output := range map[string]func() ([]byte, error){profile: alone.CombinedOutput, profile + ".2": launched.CombinedOutput} {
		out, err := output()
		var row map[string]any
		if err != nil || bytes.Count(out, []byte("\n")) != 1 || json.Unmarshal(out, &row) != nil {
			t.Fatalf("want one row, got %v\n%s", err, out)
		}
		for key, want := range map[string]any{
			"version": 1.0, "bench": "put", "transport": "fabric:tcp", "path": "network", "memory": "host",
			"pes": 3.0, "bytes": 4096.0, "unit": "GB/s", "verified": true,
		} {
			if row[key] != want {
				t.Errorf("%s is %v, want %v", key, row[key], want)
			}
		}
		for _, key := range []string{"value", "baseline", "baseline_value"} {
			if row[key] == nil {
				t.Errorf("%s is missing from %s", key, out)
			}
		}
		if stat, err := os.Stat(file); err != nil || stat.Size() == 0 {
			t.Errorf("no profile in %s: %v", file, err)
		}
	}
}

// The real library, with the flags passed on to both sides.
func TestBenchVersusOpenMPI(t *testing.T) {
	if out, err := exec.Command("mpic++", "-E", "-include", "mpi.h", "-o", "/dev/null", "-xc++", "/dev/null").CombinedOutput(); err != nil {
		testenv.Need(t, "mpirun", fmt.Errorf("%w: no mpi.h: %w: %s", errs.ErrNotSupported, err, out))
	}
	cmd := warprail(t, strings.Fields("bench versus OpenMPI allreduce -n 3 --sizes=64 --buffers heap --count 4 --repeats 2 --json")...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = append(cmd.Env, "WARPRAIL_GPU=none"), &stderr
	out, err := cmd.Output()
	lines := bytes.Split(bytes.TrimSpace(out), []byte("\n"))
	var row bench.Row
	if err != nil || len(lines) != 2 || json.Unmarshal(lines[1], &row) != nil {
		t.Fatalf("want two rows, got %v\n%s%s", err, out, &stderr)
	}
	if !strings.HasPrefix(row.Baseline, "Open MPI") || row.PEs != 3 || row.Bytes != 64 || row.Count != 4 || !(row.BaselineValue > 0) {
		t.Errorf("got %s", lines[1])
	}
}

func TestBenchArguments(t *testing.T) {
	for args, want := range map[string]string{
		"bench":                          "name one benchmark: queue, put, rate, pingpong, write, sendrecv, get, atomic, ipc, barrier, allreduce, alltoall, stream",
		"bench versus":                   "name a library",
		"bench versus mpich":             "no comparison",
		"bench versus nvshmem --pes 4":   "on 2 PEs",
		"bench versus openmpi --turns 2": "only for c",
		"bench versus openmpi barrier --transport verbs": "ipc or fabric:tcp",
		"bench versus openmpi c --sizes 8":               "and not --sizes",
		"bench versus openmpi c --test get":              `unknown test "get"`,
		"bench versus openmpi c --turns 0":               "--turns is 0",
		"bench versus openmpi c":                         "make install",
		"bench versus all --pes 1":                       "use 2 to 48",
		"bench versus all nccl":                          `unknown command "nccl"`,
		"bench versus all --json --csv":                  "choose one of",
		"bench put --pes 0":                              "--pes cannot be 0",
		"bench put --sizes 2G":                           "use 1 byte to 1G",
	} {
		out, err := warprail(t, strings.Fields(args)...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: got %v, %q; want %q", args, err, out, want)
		}
	}
}
