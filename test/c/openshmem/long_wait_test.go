package openshmem

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func TestLongWaits(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/long_wait.c")
	run := func(t *testing.T, kind, awaited string, settings ...string) (r ctest.Result, log string) {
		path := filepath.Join(t.TempDir(), "log")
		r = ctest.Run(t, 2, append(settings, "WARPRAIL_HEAP_SIZE=16M"), program, kind, path, awaited)
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return r, string(text)
	}
	for _, c := range []struct{ kind, transport, state string }{
		{"init", "ipc", "joining the job"},
		{"word", "ipc", "wait for element 0 == 1"},
		{"barrier", "ipc", "barrier, waiting for PE 1"},
		{"lock", "ipc", "wait for the lock"},
		{"lock", "fabric:tcp", "wait for the lock"},
		{"reduce", "fabric:tcp", "all-reduce"},
		{"malloc", "ipc", "alloc"},
		{"finalize", "fabric:tcp", "barrier, waiting for PE 1"},
		{"open", "ipc", "opening PE 0, waiting for 1 more to open: [1]"},
		{"stream", "fabric:tcp", "stream 0x0: wait for element 0 == 1"},
	} {
		t.Run(c.kind+" over "+c.transport+" is reported and goes on", func(t *testing.T) {
			settings := []string{over(t, c.transport), "WARPRAIL_TIMEOUT=", "WARPRAIL_REPORT_AFTER=200ms"}
			if c.kind == "open" || c.kind == "stream" {
				settings = append(settings, "WARPRAIL_GPU=auto", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t))
			}
			r, log := run(t, c.kind, `and goes on" state="host: `+c.state, settings...)
			if r.Status != 0 || strings.Count(r.Stdout, "passed\n") != 2 {
				t.Errorf("%+v\n%s", r, log)
			}
		})
	}
	for _, kind := range []string{"init", "barrier", "lock"} {
		t.Run(kind+" ends at a timeout that is set", func(t *testing.T) {
			r, log := run(t, kind, "never logged", "WARPRAIL_TIMEOUT=2s", "WARPRAIL_REPORT_AFTER=200ms")
			if r.Status != 1 || !strings.Contains(log, "timed out") {
				t.Errorf("%+v\n%s", r, log)
			}
		})
	}
}
