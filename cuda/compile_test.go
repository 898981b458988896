package cuda_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/cuda"
	"github.com/warprail/warprail/internal/cudrv/cudatest"
	"github.com/warprail/warprail/internal/nvrtc"
	"github.com/warprail/warprail/internal/testenv"
)

// TestHeadersCompileAlone includes each header twice, which checks its guard too.
func TestHeadersCompileAlone(t *testing.T) {
	t.Parallel()
	headers, err := nvrtc.Headers()
	if err != nil || len(headers) == 0 {
		t.Fatalf("%d headers: %v", len(headers), err)
	}
	for _, h := range headers {
		source := strings.Repeat(fmt.Sprintf("#include <%s>\n", h.Name), 2)
		compile(t, h.Name, source, "sm_75", "sm_90")
	}
}

// TestKernelsCompile takes every .cu file of the module.
func TestKernelsCompile(t *testing.T) {
	t.Parallel()
	root := os.DirFS("..")
	if _, err := fs.Stat(root, "cuda/embed.go"); err != nil {
		t.Skipf("needs the source tree: %v", err)
	}
	found := 0
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != "." && (strings.HasPrefix(entry.Name(), ".") || path == "build" || path == "vendor") {
			return fs.SkipDir
		}
		if entry.IsDir() || filepath.Ext(path) != ".cu" {
			return nil
		}
		source, err := fs.ReadFile(root, path)
		if err == nil {
			found++
			compile(t, path, string(source), "sm_90")
		}
		return err
	})
	if err != nil || found == 0 {
		t.Fatalf("%d kernels: %v", found, err)
	}
}

// compile gives source to both compilers, with only warprail's headers in reach. A warning fails.
func compile(t *testing.T, name, source string, archs ...string) {
	for _, arch := range archs {
		t.Run("nvrtc/"+arch+"/"+name, func(t *testing.T) {
			t.Parallel()
			lib, err := nvrtc.Load()
			testenv.Need(t, "nvrtc", err)
			_, log, err := lib.Compile(nvrtc.Program{Name: filepath.Base(name) + ".cu", Source: source, Arch: arch})
			if err != nil {
				t.Fatal(err)
			}
			if log != "" {
				t.Errorf("warnings:\n%s", log)
			}
		})
		t.Run("nvcc/"+arch+"/"+name, func(t *testing.T) {
			t.Parallel()
			nvcc, cxx, dir := cudatest.NVCC(t), cudatest.CXX(t), t.TempDir()
			if err := os.CopyFS(dir, cuda.Headers); err != nil {
				t.Fatal(err)
			}
			file := filepath.Join(dir, "source.cu")
			if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
				t.Fatal(err)
			}
			// Device code is the same in both modes. The host pass, which only -c has, costs more than
			// all the rest, so it runs for the public headers alone.
			mode := "-cubin"
			if arch == "sm_90" && filepath.Dir(name) == "warprail" {
				mode = "-c"
			}
			out, err := exec.CommandContext(t.Context(), nvcc, mode, "-ccbin", cxx, "-std=c++17", "-arch="+arch,
				"-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Werror",
				"-I", filepath.Join(dir, "include"), "-o", filepath.Join(dir, "out"), file).CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}
