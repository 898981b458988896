package guest

import (
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/launchertest"
)

func TestBesideMPI(t *testing.T) {
	launcher := launchertest.Mpirun(t, 2)
	program := ctest.CompileMPI(t, "mpirun", "mpicc.openmpi", "testdata/mpi.c")
	for _, command := range [][]string{{program}, {program, "outer"}} {
		out, err := launchertest.Run(t, []string{"WARPRAIL_GPU=none"}, launcher, command...)
		if err != nil || out != "done\ndone\n" {
			t.Errorf("%q: %v\n%s", command, err, out)
		}
	}
}

func TestBesideCUDA(t *testing.T) {
	program := ctest.CompileCUDA(t, "testdata/device.cu")
	ctest.NeedGPU(t)
	onTransports(t, func(t *testing.T, transport []string) {
		ctest.Run(t, 2, append(transport, "WARPRAIL_GPU=auto"), program).Succeeded(t)
	})
	r := ctest.Run(t, 2, []string{"WARPRAIL_GPU=auto"}, program, "stray")
	if r.Status != 1 || strings.Count(r.Stderr, "warprail: PE 1: ") != 1 || !strings.Contains(r.Stderr, "PE 99") {
		t.Errorf("%+v", r)
	}
}
