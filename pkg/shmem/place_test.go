package shmem

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/topology"
)

// threadsOn counts this process's threads that may run only on one CPU.
func threadsOn(cpu int) (n int) {
	for _, file := range must(filepath.Glob("/proc/self/task/*/status")) {
		status, _ := os.ReadFile(file) // the thread may have ended
		n += strings.Count(string(status), "Cpus_allowed_list:\t"+strconv.Itoa(cpu)+"\n")
	}
	return n
}

func TestProxyRunsOnTheNamedCPU(t *testing.T) {
	allowed := must(topology.Allowed())
	cpu := allowed[len(allowed)-1]
	cfg, _ := overReorder(small(), hostile)
	cfg.ProxyCPU = " " + strconv.Itoa(cpu)
	run(t, 1, cfg, func(pe *PE) {
		expect(threadsOn(cpu) > 0, "no thread is pinned to CPU %d", cpu)
		shift(t.Context(), pe)
	})
	for setting, n := range map[string]int{strconv.Itoa(cpu): 2, "1023": 1} {
		cfg, _ = overReorder(small(), hostile)
		cfg.ProxyCPU = setting
		if err := Run(t.Context(), n, cfg, func(*PE) error { return nil }); !errors.Is(err, ErrOutOfRange) {
			t.Errorf("%d PEs on CPUs %s: got %v", n, setting, err)
		}
	}
}

func TestJobsDoNotShareAProxyCore(t *testing.T) {
	_, err := topology.Load()
	testenv.Need(t, "hwloc", err)
	p := plan{Config: Config{Logger: slog.New(slog.DiscardHandler)}}
	var cpus [2]int
	for i := range cpus {
		pe := newPE(bootstrap.InProcess(1)[0])
		cpus[i] = must(pe.proxyCPU(p, 1, true))
		t.Cleanup(func() { check(pe.Close()) })
	}
	if cpus[0] >= 0 && cpus[0] == cpus[1] {
		t.Fatalf("both jobs took CPU %d", cpus[0])
	}
}
