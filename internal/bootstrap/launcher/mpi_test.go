package launcher

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/launchertest"
)

func TestBesideAnMPILibrary(t *testing.T) {
	launchers := map[string][]string{"libmpi.so.40": launchertest.Mpirun(t, 2), "libmpich.so.12": launchertest.Hydra(t, 2)}
	program := filepath.Join(t.TempDir(), "withmpi")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./testdata/withmpi").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for library, launcher := range launchers {
		for _, steps := range []string{"init join finalize leave join leave", "join init finalize leave", "join init leave finalize"} {
			t.Run(library+" "+steps, func(t *testing.T) {
				t.Parallel()
				out, err := launchertest.Run(t, nil, append(launcher[:len(launcher):len(launcher)], program, library), strings.Fields(steps)...)
				if err != nil || strings.Count(out, "done in a job of 2") != 2 {
					t.Fatalf("%v\n%s", err, out)
				}
			})
		}
	}
}
