package core

import (
	"log/slog"
	"testing"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/topology"
)

func TestJobsDoNotShareAProxyCore(t *testing.T) {
	_, err := topology.Load()
	testenv.Need(t, "hwloc", err)
	p := &plan{Config: Config{Logger: slog.New(slog.DiscardHandler)}}
	var cpus [2]int
	for i := range cpus {
		o := opener{plan: p, pe: newPE(bootstrap.InProcess(1)[0]), localRanks: []int{0}}
		t.Cleanup(func() {
			if err := o.pe.Close(); err != nil {
				t.Error(err)
			}
		})
		cpus[i], err = o.chooseProxyCPU(true)
		if err != nil {
			t.Fatal(err)
		}
	}
	if cpus[0] >= 0 && cpus[0] == cpus[1] {
		t.Fatalf("both jobs took CPU %d", cpus[0])
	}
}
