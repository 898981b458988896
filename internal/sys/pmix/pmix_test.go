package pmix

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestDeclarationsMatchTheHeaders(t *testing.T) {
	flags, err := exec.Command("pkg-config", "--cflags", "pmix").Output()
	if err != nil {
		testenv.Need(t, "pmix", fmt.Errorf("%w: pkg-config finds no PMIx headers: %w", errs.ErrNotSupported, err))
	}
	program := filepath.Join(t.TempDir(), "abi")
	if out, err := exec.Command("gcc", append(strings.Fields(string(flags)), "-o", program, "-xc", "testdata/check.h")...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if err := exec.Command(program).Run(); err != nil {
		t.Fatalf("the attributes' names differ: %v", err)
	}
}
