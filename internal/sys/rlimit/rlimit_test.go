package rlimit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/rlimittest"
)

func TestDescriptorLimitIsNamedOnlyWhenItIsMet(t *testing.T) {
	if !rlimittest.Isolated(t) {
		return
	}
	rlimittest.Set(t, unix.RLIMIT_NOFILE, 50)
	vague := errors.New("timed out")
	if err := Diagnose(vague); err.Error() != vague.Error() || Diagnose(nil) != nil {
		t.Errorf("with free descriptors, got %v", err)
	}
	rlimittest.UseUpDescriptors(t)
	_, err := os.Open(os.DevNull)
	for cause, got := range map[error]error{unix.EMFILE: Explain(err), vague: Diagnose(vague)} {
		rlimittest.WantText(t, got, "open-file limit is 50", "ulimit -n")
		if again := Diagnose(fmt.Errorf("%w", got)); !errors.Is(again, cause) || again.Error() != got.Error() {
			t.Errorf("explained again, %q became %q", got, again)
		}
	}
	if err := Explain(vague); err.Error() != vague.Error() || Diagnose(nil) != nil {
		t.Errorf("another cause became %v", err)
	}
	rlimittest.WantText(t, Explain(unix.ENFILE), "fs.file-max")
}

func TestGrowFilesSeesTheLimit(t *testing.T) {
	if !rlimittest.Isolated(t) {
		return
	}
	path := filepath.Join(t.TempDir(), "file")
	rlimittest.Set(t, unix.RLIMIT_FSIZE, 1<<20)
	var err error
	if met := GrowFiles(func() { err = os.WriteFile(path, make([]byte, 1<<20+1), 0o600) }); !met {
		t.Error("the limit went unseen")
	}
	rlimittest.WantText(t, Explain(err), "file-size limit is 1024 KiB", "ulimit -f")
	if met := GrowFiles(func() { err = os.WriteFile(path, make([]byte, 1<<20), 0o600) }); met || err != nil {
		t.Errorf("a file within the limit gave %t, %v", met, err)
	}
}
