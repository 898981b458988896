package gpuhost

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

func TestLoadingAsksForHardwareQueues(t *testing.T) {
	program, driver, pipes := ctest.Compile(t, "gcc", "testdata/queues.c"), mockDriver(t), t.TempDir()
	if err := os.WriteFile(filepath.Join(pipes, "control"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	const setting = "CUDA_DEVICE_MAX_CONNECTIONS"
	mps, noMPS := "CUDA_MPS_PIPE_DIRECTORY="+pipes, "CUDA_MPS_PIPE_DIRECTORY="+t.TempDir()
	for name, c := range map[string]struct {
		pes            int // 0 for no launcher
		settings, want string
		args           []string
	}{
		"no MPS":               {4, noMPS, "32:32", nil},
		"a job of two":         {2, mps, "16:16", nil},
		"a job of four":        {4, mps, "8:8", nil},
		"no launcher":          {0, mps, "8:32", nil},
		"the user's setting":   {2, mps + " " + setting + "=5", "5:5", nil},
		"the program's own":    {0, mps, "8:5", []string{"5"}},
		"a parent's choice":    {2, mps + " " + setting + "=32 _WARPRAIL_MAX_CONNECTIONS=32", "16:16", nil},
		"Open MPI":             {0, mps + " ONLY_LOAD=1 OMPI_COMM_WORLD_LOCAL_SIZE=8", "4:4", nil},
		"hydra":                {0, mps + " ONLY_LOAD=1 MPI_LOCALNRANKS=100", "2:2", nil},
		"Slurm":                {0, mps + " ONLY_LOAD=1 SLURM_STEP_TASKS_PER_NODE=3(x2),2", "16:16", nil},
		"torchrun under Slurm": {0, mps + " ONLY_LOAD=1 SLURM_STEP_TASKS_PER_NODE=1(x2) LOCAL_WORLD_SIZE=8", "4:4", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(setting, "") // which restores it afterwards
			if err := os.Unsetenv(setting); err != nil {
				t.Fatal(err)
			}
			settings, command := withGPU(append(strings.Fields(c.settings), driver)...), append([]string{program}, c.args...)
			var r ctest.Result
			if c.pes == 0 {
				r = ctest.Exec(t, settings, command...)
			} else {
				r = ctest.Run(t, c.pes, settings, command...)
			}
			r.Succeeded(t)
			if want := strings.Repeat(c.want+"\n", max(c.pes, 1)); r.Stdout != want {
				t.Errorf("got %q, want %q", r.Stdout, want)
			}
		})
	}
}
