// Package testenv is what the environment tells tests: which features they may skip and which must
// be present, the seed of their random choices, and a free address for a job's rendezvous.
package testenv

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
)

// Need takes the outcome of probing for a feature: "gpu", "nvrtc", "nvcc", "g++", "cmake",
// "pkg-config", "fabric", "libfabric2", "verbs", "hwloc", "gdrcopy", "netns", "mpirun", "hydra", "pmix",
// "linkers", "sanitizers", "ptrace", "torch" or "membarrier".
// ErrNotSupported skips the test with its reason, unless the list in WARPRAIL_TEST_REQUIRE names the
// feature. Any other error fails the test.
func Need(t testing.TB, feature string, err error) {
	t.Helper()
	switch {
	case err == nil:
	case !errors.Is(err, errs.ErrNotSupported):
		t.Fatalf("probe for %s: %v", feature, err)
	case slices.Contains(strings.Split(os.Getenv("WARPRAIL_TEST_REQUIRE"), ","), feature):
		t.Fatalf("%s is required here: %v", feature, err)
	default:
		t.Skipf("needs %s: %v", feature, err)
	}
}
