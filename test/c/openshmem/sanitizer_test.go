package openshmem

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// needFlags skips the test unless gcc builds an empty program with those flags that runs.
func needFlags(t *testing.T, feature string, flags ...string) {
	t.Helper()
	program := filepath.Join(t.TempDir(), "empty")
	build := exec.Command("gcc", append(flags, "-o", program, "-xc", "-")...)
	build.Stdin = strings.NewReader("int main(void) { return 0; }")
	for _, step := range []*exec.Cmd{build, exec.Command(program)} {
		if out, err := step.CombinedOutput(); err != nil {
			testenv.Need(t, feature, fmt.Errorf("%w: an empty program with %q: %w: %s", errs.ErrNotSupported, flags, err, out))
		}
	}
}

func TestSanitizedProgramsPass(t *testing.T) {
	for _, flags := range [][]string{
		{"-fsanitize=thread"}, {"-fsanitize=thread", "-static-libtsan"}, {"-fsanitize=address,undefined"},
	} {
		t.Run(strings.Join(flags, " "), func(t *testing.T) {
			needFlags(t, "sanitizers", flags...)
			program := ctest.Compile(t, "gcc", append(flags, "testdata/sanitized.c")...)
			passes(t, 2, nil, program)
			// libfabric leaks a few descriptions of connections.
			passes(t, 2, []string{over(t, "fabric:tcp"), "ASAN_OPTIONS=detect_leaks=0"}, program)
		})
	}
}
