package bench

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
)

// oneSided run on every transport.
var oneSided = []request{
	{"get", Options{Sizes: "13,300K", Count: 3}, []string{"round-trip 8 us", "bandwidth 13 GB/s", "bandwidth 307200 GB/s"}},
	{"get", Options{Test: "bandwidth", Sizes: "13", Count: 3}, []string{"bandwidth 13 GB/s"}},
	{"atomic", Options{Test: "round-trip", Count: 20}, []string{"round-trip 8 us"}},
	{"atomic", Options{Test: "rate", Count: 500}, []string{"rate 8 M/s"}},
}

// ipcRequests has each test by itself, so that each must notice wrong data. copies is how many
// baselines a bandwidth has.
func ipcRequests(grids string, copies int) []request {
	o := Options{Transport: "ipc", Sizes: "70001", Count: 3, Grids: grids}
	var all []request
	for _, o.Test = range []string{testPuts, testGets} {
		all = append(all, request{"ipc", o, slices.Repeat([]string{o.Test + " 70001 GB/s"}, copies)})
	}
	for _, o.Test = range []string{testRoundTrip, testPutQuiet} {
		all = append(all, request{"ipc", o, []string{o.Test + " 8 us"}})
	}
	return all
}

func checkMapped(t *testing.T, initiator, memory string) {
	for _, c := range slices.Concat(fabricRequests, oneSided) {
		c.o.Transport = "ipc"
		c.check(t, initiator, memory)
	}
}

func TestHostGetsAndAtomics(t *testing.T) {
	needFabric(t)
	for _, c := range oneSided {
		c.check(t, "host", "host")
	}
}

func TestHostOnMappedPeers(t *testing.T) {
	checkMapped(t, "host", "host")
	for _, c := range ipcRequests("", 1) {
		c.check(t, "host", "host")
	}
}

func TestHostOnMappedDevice(t *testing.T) {
	needGPU(t)
	checkMapped(t, "host", "device")
	for _, c := range ipcRequests("", 1) {
		c.check(t, "host", "device")
	}
}

func TestKernelOnMappedPeers(t *testing.T) {
	needGPU(t)
	for memory, copies := range map[string]int{"host": 2, "device": 4} {
		checkMapped(t, "kernel", memory)
		for _, c := range ipcRequests("3x50,fullx64", copies) {
			c.check(t, "kernel", memory)
		}
	}
}

func TestAutoMapsPEsAndLeavesEndpointsOnTCP(t *testing.T) {
	needFabric(t)
	t.Setenv(config.EnvGPU, "none")
	for name, want := range map[string]string{"put": "ipc mapped", "ipc": "ipc mapped", "write": "fabric:tcp network", "sendrecv": "fabric:tcp network"} {
		rows, err := collect(t.Context(), name, Options{Transport: "auto", Sizes: "64", Count: 2, Repeats: 1})
		if err != nil || rows[0].Transport+" "+rows[0].Path != want {
			t.Errorf("%s: got %+v, %v; want %s", name, rows, err, want)
		}
	}
}

// The fake programs take a fixed time for each operation, and log their arguments.
func TestProgramPairGivesEachBuildItsOwnCount(t *testing.T) {
	var log strings.Builder
	pair, err := NewProgramPair(OpenSHMEMProgram, Options{Test: "Round-Trip", Repeats: 1, Notes: &log}, 2)
	if err != nil {
		t.Fatal(err)
	}
	const script = `echo "$0 $2" >&2; count=${2%,*}; printf '{"name": "%s", "seconds": [%se-%s]}\n' "$0" "${count##*,}" "$1"`
	pair.Ours, pair.Theirs = []string{"sh", "-c", script, "ours", "6"}, []string{"sh", "-c", script, "theirs", "4"}
	var rows []Row
	err = pair.Run(t.Context(), func(r Row) error { rows = append(rows, r); return nil })
	if err != nil || len(rows) != 1 {
		t.Fatalf("got %+v, %v", rows, err)
	}
	r := rows[0]
	if got := fmt.Sprintf("%s %.2f %s, %s %.2f, %d", r.Test, r.Value, r.Unit, r.Baseline, r.BaselineValue, r.Repeats); got != "round-trip 1.00 us, theirs 100.00, 2" {
		t.Errorf("got %s", got)
	}
	turn := `ours flag-round-trip,8,0,0,5000\d,1\ntheirs flag-round-trip,8,0,0,50\d,1\n`
	if !regexp.MustCompile(turn + turn + "$").MatchString(log.String()) {
		t.Errorf("the runs were:\n%s", &log)
	}
}

func TestExternalBaseline(t *testing.T) {
	t.Setenv(config.EnvTransport, "fabric:tcp") // which ipc passes over
	o := Options{Initiator: "host", Test: "put-bandwidth, Put-Quiet", Sizes: "1000", Count: 2, Repeats: 3}
	o.Baseline = `sh -c 'echo a warning; printf "{\"name\": \"%s\", \"seconds\": [9e-6, 1e-6, 4e-6]}\n" "$@"' sh`
	rows, err := collect(t.Context(), "ipc", o)
	if err != nil || len(rows) != 4 {
		t.Fatalf("got %+v, %v", rows, err)
	}
	for i, want := range []string{"put-bandwidth,1000,0,0,2,3 0.50 GB/s", "put-quiet,8,0,0,2,3 2.00 us"} {
		r := rows[2+i]
		if got := fmt.Sprintf("%s %.2f %s", r.Baseline, r.BaselineValue, r.Unit); got != want || r.Value != rows[i].Value || r.Ratio != r.Value/r.BaselineValue {
			t.Errorf("got %+v, want %s", r, want)
		}
	}
	o.Test = testPutQuiet
	for command, want := range map[string]string{
		"false": "exit status 1", "true": "0 results for 1 cases", `printf '{"name": "a", "seconds": [1]}%.0s'`: "seconds of 3 repeats",
	} {
		o.Baseline = command
		if rows, err := collect(t.Context(), "ipc", o); err == nil || !strings.Contains(err.Error(), want) || len(rows) != 1 {
			t.Errorf("%s: got %d rows and %v, want %q", command, len(rows), err, want)
		}
	}
}

func FuzzReadExternal(f *testing.F) {
	for _, text := range []string{`{"name": "a", "seconds": [1]}`, "note\n{\"name\": \"a\", \"seconds\": [0]}\r\n", "{"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, out []byte) {
		rows := []Row{{Bytes: 8, Count: 2, Repeats: 1}}
		if results, err := readExternal(out, rows); err == nil && (results[0].name == "" || !(results[0].median(gigabytes(8)) > 0)) {
			t.Errorf("%q gave %+v", out, results[0])
		}
	})
}
