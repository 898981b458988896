package shmem_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/testkit/launchertest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

const launchedEnv = "SHMEM_TEST_OPENS"

// TestAsLaunched is one rank, when a launcher has started it. It opens once for each character of
// launchedEnv, and closes unless that is a dash.
func TestAsLaunched(t *testing.T) {
	opens := os.Getenv(launchedEnv)
	if opens == "" {
		opens = "x"
	}
	for _, how := range opens {
		pe, err := shmem.Open(t.Context(), shmem.Config{GPU: "none", HeapSize: 1 << 20, Timeout: 30 * time.Second})
		if err == nil {
			err = Guarded(func(pe *shmem.PE) { shift(t.Context(), pe) })(pe)
		}
		if err == nil && how != '-' {
			err = pe.Close()
		}
		if err != nil {
			t.Fatal(err)
		}
		fmt.Printf("PE %d of %d, locally %d of %d\n", pe.Rank(), pe.Size(), pe.LocalRank(), pe.LocalSize())
	}
}

func asLaunched() []string { return []string{Must(os.Executable()), "-test.run=^TestAsLaunched$"} }

func expectRanks(t *testing.T, out string, err error, n, opens int) {
	t.Helper()
	for rank := range n {
		if err != nil || strings.Count(out, fmt.Sprintf("PE %d of %d, locally %d of %d\n", rank, n, rank, n)) != opens {
			t.Fatalf("rank %d did not open %d times: %v\n%s", rank, opens, err, out)
		}
	}
}

func TestRealLaunchers(t *testing.T) {
	for name, c := range map[string]struct {
		launcher func(*testing.T, int) []string
		n        int
		opens    string
		wrapper  []string
	}{
		"mpirun, twice":         {launchertest.Mpirun, 3, "xx", nil},
		"hydra, twice":          {launchertest.Hydra, 3, "xx", nil},
		"hydra, alone":          {launchertest.Hydra, 1, "x", nil},
		"PMIx alone has a size": {launchertest.Mpirun, 2, "x-", []string{"env", "-u", "OMPI_COMM_WORLD_SIZE"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := launchertest.Run(t, []string{launchedEnv + "=" + c.opens}, append(c.launcher(t, c.n), c.wrapper...), asLaunched()...)
			expectRanks(t, out, err, c.n, len(c.opens))
			if runtime.NumCPU() > 2 && strings.Contains(out, "pinned to one core") {
				t.Errorf("unbound ranks were warned:\n%s", out)
			}
		})
	}
}

func TestPinnedPEsAreWarned(t *testing.T) {
	core := Must(os.ReadFile("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list"))
	if string(core) == string(Must(os.ReadFile("/sys/devices/system/cpu/online"))) {
		t.Skip("this host has one core")
	}
	out, err := launchertest.Run(t, nil, append(launchertest.Hydra(t, 2), "-bind-to", "core"), asLaunched()...)
	expectRanks(t, out, err, 2, 1)
	if strings.Count(out, "use mpiexec -bind-to none") != 2 {
		t.Fatalf("no warning in:\n%s", out)
	}
}

func TestAMissingPMIxLibraryIsAnError(t *testing.T) {
	out, err := launchertest.Run(t, []string{"WARPRAIL_LIBPMIX=" + t.TempDir() + "/none.so"}, launchertest.Mpirun(t, 2), asLaunched()...)
	if err == nil || !strings.Contains(out, "cannot load the PMIx library") || strings.Contains(out, "of 1") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestTorchVariables(t *testing.T) {
	if testing.Short() {
		t.Skip("launchers are left out of a short run")
	}
	torch := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { Check(torch.Close()) }()
	ours := netip.MustParseAddrPort(testenv.Rendezvous(t))
	for name, env := range map[string][]string{
		"one host, no token": {fmt.Sprint("MASTER_PORT=", torch.Addr().(*net.TCPAddr).Port)},
		"token":              {fmt.Sprint("MASTER_PORT=", ours.Port()-317), "WARPRAIL_TOKEN=secret"},
	} {
		var ranks errgroup.Group
		for rank := range 2 {
			ranks.Go(func() error {
				cmd := exec.CommandContext(t.Context(), asLaunched()[0], asLaunched()[1:]...)
				cmd.Env = append(append(os.Environ(), env...), launchedEnv+"=xx", "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1",
					fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", 1-rank))
				out, err := cmd.CombinedOutput()
				if err != nil || strings.Count(string(out), fmt.Sprintf("PE %d of 2, locally %d of 2\n", rank, 1-rank)) != 2 {
					return errors.Join(err, errors.New(string(out)))
				}
				return nil
			})
		}
		if err := ranks.Wait(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyOpenHeedsLaunchers(t *testing.T) {
	for name, value := range map[string]string{"SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "4"} {
		t.Setenv(name, value)
	}
	ctx, cfg := t.Context(), shmem.Config{GPU: "none", HeapSize: 1 << 20}
	if _, err := shmem.Open(ctx, cfg); !errors.Is(err, shmem.ErrNotSupported) {
		t.Errorf("Open under srun without PMI gave %v", err)
	}
	body := Guarded(func(pe *shmem.PE) {
		Expect(pe.Size() == 3 && pe.LocalSize() == 3 && pe.LocalRank() == pe.Rank(), "PE %d is misplaced", pe.Rank())
		shift(ctx, pe)
	})
	if err := shmem.Run(ctx, 3, cfg, body); err != nil {
		t.Error(err)
	}
	var ranks errgroup.Group
	for rank, own := range bootstrap.InProcess(3) {
		ranks.Go(func() error {
			pe, err := shmem.Join(ctx, rank, 3, own.AllGather, cfg)
			if err != nil {
				return err
			}
			return errors.Join(body(pe), pe.Close(), own.Leave(nil))
		})
	}
	if err := ranks.Wait(); err != nil {
		t.Error(err)
	}
}

func TestJoinRefusesBadInput(t *testing.T) {
	broken := errors.New("broken")
	fail := func(context.Context, []byte) ([][]byte, error) { return nil, broken }
	if _, err := shmem.Join(t.Context(), 0, 2, fail, shmem.Config{}); !errors.Is(err, broken) {
		t.Errorf("a failing all-gather gave %v", err)
	}
	if _, err := shmem.Join(t.Context(), 2, 2, fail, shmem.Config{}); !errors.Is(err, shmem.ErrOutOfRange) {
		t.Errorf("a rank beyond the size gave %v", err)
	}
	if _, err := shmem.Join(t.Context(), 0, 2, nil, shmem.Config{}); err == nil {
		t.Error("a nil all-gather was accepted")
	}
}
