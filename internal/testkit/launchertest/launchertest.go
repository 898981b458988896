// Package launchertest runs the real launchers for tests.
package launchertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// Mpirun returns the start of a command by which Open MPI starts n unbound ranks.
func Mpirun(t *testing.T, n int) []string {
	return []string{find(t, "mpirun", "mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", strconv.Itoa(n)}
}

// Hydra returns the start of a command by which MPICH starts n ranks.
func Hydra(t *testing.T, n int) []string {
	return []string{find(t, "hydra", "mpiexec.hydra"), "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-launcher", "fork", "-n", strconv.Itoa(n)}
}

// isolated gives a command a network with only loopback, as the launchers listen on every address.
var isolated = []string{"--user", "--map-root-user", "--net", "sh", "-c", `PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"`, "sh"}

func find(t *testing.T, feature, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("real launchers are left out of a short run")
	}
	path, err := exec.LookPath(name)
	if err != nil {
		testenv.Need(t, feature, fmt.Errorf("%w: %w", errs.ErrNotSupported, err))
	}
	if out, err := exec.Command("unshare", append(isolated, "true")...).CombinedOutput(); err != nil {
		testenv.Need(t, feature, fmt.Errorf("%w: cannot make a network namespace: %w: %s", errs.ErrNotSupported, err, out))
	}
	return path
}

// Run runs a launcher's command on a network of its own, with env added to the environment, and
// returns its output.
func Run(t *testing.T, env, launcher []string, program ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "unshare", slices.Concat(isolated, launcher, program)...)
	cmd.Env = slices.Concat(os.Environ(), []string{"TMPDIR=" + t.TempDir()}, env)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it ends its ranks
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}
