package openshmem

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

// TestCalls compiles the headers as C11 and C++11.
func TestHeadersCompileAsC99(t *testing.T) {
	for _, header := range []string{"shmem.h", "shmemx.h"} {
		compile(t, "gcc", "-std=c99", "-fsyntax-only", "-xc", filepath.Join(ctest.Root(), "c", "include", header))
	}
}

func TestGenericCallRefusesAnUnknownType(t *testing.T) {
	for call, valid := range map[string]bool{
		"shmem_atomic_set(SHMEM_CTX_DEFAULT, x, 1, 0)": true,
		"shmem_atomic_add(SHMEM_CTX_DEFAULT, x, 1, 0)": false,
		"shmem_atomic_add(x, 1, 0)":                    false,
	} {
		cmd := exec.Command("gcc", slices.Concat(includes, []string{"-std=c11", "-fsyntax-only", "-xc", "-"})...)
		cmd.Stdin = strings.NewReader("#include <shmem.h>\nvoid f(float* x) { " + call + "; }\n")
		if out, err := cmd.CombinedOutput(); (err == nil) != valid {
			t.Errorf("%s on a float: %v\n%s", call, err, out)
		}
	}
}

func TestExportsMatchTheHeaders(t *testing.T) {
	ctest.Build(t)
	listing := filepath.Join(t.TempDir(), "prototypes")
	args := []string{"-fsyntax-only", "-aux-info", listing, "-include", "shmemx.h", "-xc", os.DevNull}
	untyped, _ := filepath.Glob(filepath.Join(ctest.Root(), "c", "include", "warprail", "c", "*.h"))
	for _, header := range untyped {
		args = append(args, "-include", header)
	}
	compile(t, "gcc", args...)
	prototypes, err := os.ReadFile(listing)
	if err != nil {
		t.Fatal(err)
	}
	declared := map[string]bool{}
	for _, match := range regexp.MustCompile(`(?m)^/\* .*/c/include/.* \*/ extern [^(]*?(\w+) \(`).FindAllSubmatch(prototypes, -1) {
		declared[string(match[1])] = true
	}
	library, err := elf.Open(filepath.Join(ctest.LibraryFolder(), "libwarprail.so"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = library.Close() }()
	symbols, err := library.DynamicSymbols()
	if err != nil {
		t.Fatal(err)
	}
	for _, symbol := range symbols {
		if symbol.Section == elf.SHN_UNDEF || symbol.Section == elf.SHN_ABS { // imported, or a version's name
			continue
		}
		if !declared[symbol.Name] {
			t.Errorf("%s is exported and not declared", symbol.Name)
		}
		delete(declared, symbol.Name)
	}
	for name := range declared {
		t.Errorf("%s is declared and not exported", name)
	}
}

func TestBesideKernels(t *testing.T) {
	for _, order := range []string{"-DHOST_FIRST", "-UHOST_FIRST"} {
		args := slices.Concat(includes, []string{"-ccbin", cudatest.CXX(t), "-std=c++17", "-Werror", "all-warnings",
			order, "-ptx", "-fdevice-syntax-only", "-o", filepath.Join(t.TempDir(), "out"), "testdata/kernel.cu"})
		if out, err := exec.Command(cudatest.NVCC(t), args...).CombinedOutput(); err != nil {
			t.Fatalf("nvcc %s: %v\n%s", order, err, out)
		}
	}
	t.Run("on a GPU", func(t *testing.T) {
		ctest.NeedGPU(t)
		program := ctest.CompileCUDA(t, "testdata/kernel.cu")
		for _, transport := range []string{"ipc", "fabric:tcp"} {
			t.Run(transport, func(t *testing.T) {
				passes(t, 2, []string{over(t, transport), "WARPRAIL_GPU=0", "WARPRAIL_LOG=error"}, program)
			})
		}
	})
}
