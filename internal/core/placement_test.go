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

func TestTCPRailsLeaveCoresAndDescriptors(t *testing.T) {
	for _, c := range []struct{ cores, localPEs, size, want int }{
		{16, 2, 2, 4}, {16, 4, 4, 2}, {16, 8, 8, 1}, {2, 4, 4, 1}, {192, 8, 128, 2}, {192, 8, 1024, 1},
	} {
		if got := tcpRails(c.cores, c.localPEs, c.size); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
