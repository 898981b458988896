package shmem_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/pkg/shmem"
)

// threadsOn counts this process's threads that may run only on one CPU.
func threadsOn(cpu int) (n int) {
	for _, file := range Must(filepath.Glob("/proc/self/task/*/status")) {
		status, _ := os.ReadFile(file) // the thread may have ended
		n += strings.Count(string(status), "Cpus_allowed_list:\t"+strconv.Itoa(cpu)+"\n")
	}
	return n
}

func TestProxyRunsOnTheNamedCPU(t *testing.T) {
	allowed := Must(topology.Allowed())
	cpu := allowed[len(allowed)-1]
	cfg, _ := OverReorder(Small(), Hostile(t))
	cfg.ProxyCPU = " " + strconv.Itoa(cpu)
	RunJob(t, 1, cfg, func(pe *shmem.PE) {
		Expect(threadsOn(cpu) > 0, "no thread is pinned to CPU %d", cpu)
		shift(t.Context(), pe)
	})
	for setting, n := range map[string]int{strconv.Itoa(cpu): 2, "1023": 1} {
		cfg, _ = OverReorder(Small(), Hostile(t))
		cfg.ProxyCPU = setting
		if err := TryJob(t.Context(), n, cfg, func(*shmem.PE) error { return nil }); !errors.Is(err, shmem.ErrOutOfRange) {
			t.Errorf("%d PEs on CPUs %s: got %v", n, setting, err)
		}
	}
}
