package launcher

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warprail/warprail/internal/config"
)

var launcherVariable = regexp.MustCompile(`^(PMIX?_|OMPI_|MPI_|SLURM_|TORCH|MASTER_|LOCAL_|RANK=|WORLD_SIZE=|WARPRAIL_(RANK|SIZE|RENDEZVOUS|TOKEN))`)

// detect looks at an environment in which only the given pairs tell of a launcher.
func detect(t *testing.T, pairs string) (Job, error) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); launcherVariable.MatchString(pair) {
			t.Setenv(name, "")
		}
	}
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	env, err := config.Load()
	if err != nil {
		return Job{}, err
	}
	return Detect(env)
}

const (
	byHand   = " WARPRAIL_RANK=1 WARPRAIL_SIZE=2 WARPRAIL_RENDEZVOUS=h:1 WARPRAIL_TOKEN=t"
	mpirun   = " PMIX_RANK=2 PMIX_NAMESPACE=7 PMIX_SERVER_URI4=u OMPI_COMM_WORLD_SIZE=3"
	hydra    = " PMI_FD=9 PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=0"
	sbatch   = " SLURM_JOB_ID=1 SLURM_NTASKS=5 SLURM_PROCID=0"
	srun     = sbatch + " SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=5 SLURM_PROCID=4"
	srunPMIx = srun + " PMIX_RANK=4 PMIX_NAMESPACE=slurm.pmix.1.0 PMIX_SERVER_URI4=u"
	torch    = " RANK=5 WORLD_SIZE=6 MASTER_ADDR=localhost MASTER_PORT=29500"
	torchFar = torch + " MASTER_ADDR=far.invalid WARPRAIL_TOKEN=t"
)

func TestDetect(t *testing.T) {
	for _, c := range [][2]string{
		{"", "none 0/1"},
		{sbatch, "none 0/1"},
		{srun + " SLURM_STEP_ID=4294967290", "none 0/1"},
		{srun + " SLURM_STEP_NUM_TASKS=1", "none 0/1"},
		{"RANK=3 WORLD_SIZE=8 PMI_RANK=1 PMI_SIZE=2 PMIX_RANK=1 OMPI_COMM_WORLD_SIZE=2 WARPRAIL_TOKEN=t", "none 0/1"},
		{byHand + mpirun + hydra + srun + torch, "warprail 1/2 h:1"},
		{mpirun + srun + " PMI_FD=9 PMI_RANK=0 PMI_SIZE=1", "mpirun (PMIx) 2/3"},
		{hydra + srunPMIx, "hydra (PMI-1) 3/4"},
		{srunPMIx, "srun (PMIx) 4/5"},
		{srun + " PMI_FD=9 PMI_RANK=4 PMI_SIZE=5", "srun (PMI-1) 4/5"},
		{torch, "torchrun 5/6"},
		{torch + srun, "torchrun 5/6"},
		{torch + srunPMIx, "torchrun 5/6"},
		{torch + mpirun + " RANK=0 WORLD_SIZE=1", "mpirun (PMIx) 2/3"},
		{torch + mpirun + " RANK=2 WORLD_SIZE=3", "mpirun (PMIx) 2/3"},
		{torch + mpirun + " RANK=1 WORLD_SIZE=3 TORCHELASTIC_RUN_ID=x", "torchrun 1/3"},
		{torchFar + " LOCAL_WORLD_SIZE=6", "torchrun 5/6"},
		{torchFar, "torchrun 5/6 far.invalid:29817"},
		{torchFar + " MASTER_ADDR=::1 MASTER_PORT=65535", "torchrun 5/6 [::1]:65218"},
		{torchFar + " WARPRAIL_RENDEZVOUS=h:1", "torchrun 5/6 h:1"},
	} {
		j, err := detect(t, c[0])
		if got := strings.TrimSpace(fmt.Sprintf("%s %d/%d %s", j.Name, j.Rank, j.Size, j.rendezvous)); err != nil || got != c[1] {
			t.Errorf("%s: got %q, %v; want %q", c[0], got, err, c[1])
		}
	}
}

func TestAnUnusableLauncherIsAnError(t *testing.T) {
	for _, c := range [][2]string{
		{srun, "use srun --mpi=pmix"},
		{srun + torch + " RANK=0 WORLD_SIZE=1", "use srun --mpi=pmix"},
		{"PMI_PORT=h:1 PMI_ID=0", "without -pmi-port"},
		{"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_SIZE=2", "PMIX_ variables are missing"},
		{hydra + " PMI_SIZE=5000", `PMI_SIZE is "5000"`},
		{torch + " RANK=6", `RANK is "6"`},
		{torch + " LOCAL_RANK=x", `LOCAL_RANK is "x"`},
		{torch + " MASTER_PORT=0", `MASTER_PORT is "0"`},
		{torch + " LOCAL_WORLD_SIZE=3", "the same WARPRAIL_TOKEN"},
		{torch + " MASTER_ADDR=far.invalid", "the same WARPRAIL_TOKEN"},
		{torchFar + " WARPRAIL_RENDEZVOUS=h:29500", "which is torch's"},
		{"WARPRAIL_RENDEZVOUS=h:1 WARPRAIL_TOKEN=t", "missing WARPRAIL_RANK and WARPRAIL_SIZE"},
	} {
		if j, err := detect(t, c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s: got %+v, %v; want %q", c[0], j, err, c[1])
		}
	}
}

func TestOneCore(t *testing.T) {
	for _, c := range []struct {
		online  string
		allowed []int
		want    bool
	}{{"0-7", []int{0}, true}, {"0-7", []int{0, 4}, true}, {"0-7", []int{0, 1}, false}, {"0,4", []int{0, 4}, false}, {"0-7", []int{1}, false}} {
		sys := fstest.MapFS{"online": {Data: []byte(c.online + "\n")}, "cpu0/topology/thread_siblings_list": {Data: []byte("0,4\n")}}
		if got := oneCore(sys, c.allowed); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
