package nvshmem

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func inRoot(path string) string { return filepath.Join(ctest.Root(), path) }

func source(name string) string { return inRoot("test/c/nvshmem/testdata/" + name) }

func includes() []string { return []string{"-I" + inRoot("c/include"), "-I" + inRoot("cuda/include")} }

func TestHostCompilersTakeTheHeaders(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, command ...string) {
		args := slices.Concat(command[1:], includes(), []string{"-fsyntax-only", "-Wall", "-Wextra", "-Werror", source("host.c")})
		if out, err := exec.Command(command[0], args...).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
	t.Run("C, after shmem.h", func(t *testing.T) { check(t, "gcc", "-std=c11", "-Wpedantic", "-include", "shmem.h") })
	t.Run("C++, with CUDA and before shmem.h", func(t *testing.T) {
		check(t, cudatest.CXX(t), "-xc++", "-std=c++11", "-isystem", cudatest.IncludeDir(t), "-include", "nvshmem_host.h", "-include", "shmem.h")
	})
	t.Run("C, after mpi.h", func(t *testing.T) {
		if out, err := exec.Command("mpicc", "-E", "-include", "mpi.h", "-xc", os.DevNull, "-o", os.DevNull).CombinedOutput(); err != nil {
			testenv.Need(t, "mpicc", fmt.Errorf("%w: %w: %s", errs.ErrNotSupported, err, out))
		}
		check(t, "mpicc", "-include", "mpi.h")
	})
}

// TestUnsupportedNamesStopTheCompiler uses every name that the manual lists, and no other is refused.
func TestUnsupportedNamesStopTheCompiler(t *testing.T) {
	t.Parallel()
	find := func(path, after, pattern string) (names []string) {
		text, err := os.ReadFile(inRoot(path))
		if err != nil {
			t.Fatal(err)
		}
		_, rest, _ := strings.Cut(string(text), after)
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(rest, -1) {
			names = append(names, match[1])
		}
		slices.Sort(names)
		return names
	}
	listed := find("docs/nvshmem.md", "| not supported |", "`((?i:nvshmem)\\w*)`")
	refused := find("c/include/warprail/nvshmem/unsupported.h", "", `#define ((?i:nvshmem)\w+)`)
	if len(listed) == 0 || !slices.Equal(listed, refused) {
		t.Fatalf("the manual lists\n%v, and the header refuses\n%v", listed, refused)
	}
	file := filepath.Join(t.TempDir(), "program.cu")
	if err := os.WriteFile(file, []byte("#include <nvshmemx.h>\nvoid f(void) {\n"+strings.Join(listed, "();\n")+"();\n}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	check := func(t *testing.T, command ...string) {
		out, err := exec.Command(command[0], slices.Concat(command[1:], includes(), []string{"-c", "-o", file + ".o", file})...).CombinedOutput()
		for _, name := range listed {
			if err == nil || !strings.Contains(string(out), "error: warprail does not support "+name+"\n") {
				t.Fatalf("%s is not refused: %v\n%s", name, err, out)
			}
		}
	}
	t.Run("gcc", func(t *testing.T) { check(t, "gcc", "-xc") })
	t.Run("nvcc", func(t *testing.T) { check(t, cudatest.NVCC(t), "-ccbin", cudatest.CXX(t)) })
}

func TestCUDANamesAreLeftAlone(t *testing.T) {
	t.Parallel()
	args := slices.Concat(includes(), []string{"-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-isystem", cudatest.IncludeDir(t), source("members.cc")})
	if out, err := exec.Command(cudatest.CXX(t), args...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
