package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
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

func TestBenchArguments(t *testing.T) {
	for args, want := range map[string]string{
		"bench":                "name one benchmark: queue, put, rate, pingpong, write, sendrecv, get, atomic, ipc, barrier, allreduce, alltoall, stream",
		"bench put --pes 0":    "--pes cannot be 0",
		"bench put --sizes 2G": "use 1 byte to 1G",
	} {
		out, err := warprail(t, strings.Fields(args)...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: got %v, %q; want %q", args, err, out, want)
		}
	}
}
