package cudrv

import (
	"embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

//go:embed driver.h testdata/abi_check.cc
var abiFiles embed.FS

func TestDeclarationsMatchToolkit(t *testing.T) {
	include, dir := cudatest.IncludeDir(t), t.TempDir()
	if err := os.CopyFS(dir, abiFiles); err != nil {
		t.Fatal(err)
	}
	out, err := exec.CommandContext(t.Context(), cudatest.CXX(t), "-std=c++17", "-fsyntax-only", "-Wall", "-Wextra", "-Werror",
		"-isystem", include, filepath.Join(dir, "testdata", "abi_check.cc")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestOverMockDriver(t *testing.T) {
	mock := "WARPRAIL_LIBCUDA=" + cudatest.MockDriver(t)
	for _, setting := range []string{"MOCK_CUDA_STRICT=0", "MOCK_CUDA_STRICT=1", "MOCK_CUDA_VERSION=12030"} {
		cudatest.Rerun(t, "^TestGPU", mock, setting, "WARPRAIL_TEST_REQUIRE=gpu")
	}
}

func TestUnusableDriver(t *testing.T) {
	if want := os.Getenv("WANT_REASON"); want != "" {
		_, err := Open(0)
		if !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want ErrNotSupported with %q", err, want)
		}
		return
	}
	mock := "WARPRAIL_LIBCUDA=" + cudatest.MockDriver(t)
	for want, env := range map[string][]string{
		"absent.so: cannot open":     {"WARPRAIL_LIBCUDA=" + filepath.Join(t.TempDir(), "absent.so")},
		"not a CUDA driver":          {"WARPRAIL_LIBCUDA=libm.so.6"},
		"is for CUDA 11.8, and 12.3": {mock, "MOCK_CUDA_VERSION=11080"},
		`CUDA_VISIBLE_DEVICES is ""`: {mock, "MOCK_CUDA_INIT=100", "CUDA_VISIBLE_DEVICES="},
	} {
		cudatest.Rerun(t, "^TestUnusableDriver$", append(env, "WANT_REASON="+want)...)
	}
}
