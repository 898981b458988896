package cuda_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warprail/warprail/cuda"
	"github.com/warprail/warprail/internal/sys/nvrtc"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// TestHeadersCompileAlone includes each header twice, which checks its guard too.
func TestHeadersCompileAlone(t *testing.T) {
	t.Parallel()
	headers, err := nvrtc.Headers()
	if err != nil || len(headers) == 0 {
		t.Fatalf("%d headers: %v", len(headers), err)
	}
	for _, h := range headers {
		if filepath.Dir(h.Name) == "warprail/moe" { // each would take seconds, for CUB
			continue
		}
		source := strings.Repeat(fmt.Sprintf("#include <%s>\n", h.Name), 2)
		withNVRTC(t, h.Name, source, "sm_90")
		if filepath.Dir(h.Name) == "warprail" { // these include all the others
			withNVRTC(t, h.Name, source, "sm_75")
			withNVCC(t, h.Name, source, "sm_75")
			withNVCC(t, h.Name, source, "sm_90")
		}
	}
}

// TestKernelsCompile takes every .cu file of the module, but for the benchmarks' baselines, which need
// other libraries, the whole programs that the C library's tests build, and the library's own kernels.
func TestKernelsCompile(t *testing.T) {
	t.Parallel()
	root := os.DirFS("..")
	if _, err := fs.Stat(root, "cuda/embed.go"); err != nil {
		t.Skipf("needs the source tree: %v", err)
	}
	elsewhere := []string{"build", "vendor", "internal/tool/bench/versus/programs", "test/c", "examples/cmake", "examples/nvshmem", "internal/sys/cudrv"}
	sources := map[string][]byte{}
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != "." && (strings.HasPrefix(entry.Name(), ".") || slices.Contains(elsewhere, path)) {
			return fs.SkipDir
		}
		if entry.IsDir() || filepath.Ext(path) != ".cu" {
			return nil
		}
		sources[path], err = readKernels(root, path)
		return err
	})
	if err != nil || len(sources) == 0 {
		t.Fatalf("%d kernels: %v", len(sources), err)
	}
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		source := sources[path]
		if slices.ContainsFunc(slices.Collect(maps.Values(sources)), func(other []byte) bool {
			return len(other) > len(source) && bytes.HasPrefix(other, source)
		}) {
			continue // it is compiled with a file that follows it
		}
		withNVRTC(t, path, string(source), "sm_90")
		switch dir := filepath.Dir(path); {
		case filepath.Base(path) == "crowd.cu": // a call of most families, for the oldest GPUs
			withNVCC(t, path, string(source), "sm_75")
		case dir != "test/kernel/testdata" && dir != "internal/tool/bench": // those are slow, and only NVRTC builds them
			withNVCC(t, path, string(source), "sm_90")
		}
	}
}

// TestCollectivesTakeCUDAsShortFloats includes one of their headers early, and the other late.
func TestCollectivesTakeCUDAsShortFloats(t *testing.T) {
	t.Parallel()
	withNVCC(t, "short floats", `
#include <cuda_fp16.h>
#include <warprail/collectives.cuh>
#include <warprail/shmem.cuh>
#include <cuda_bf16.h>
__global__ void both(warprail::Context ctx, warprail::Team team, __half* a, __nv_bfloat16* b) {
  shmem_half_broadcast_warp(ctx, team, a, a, 1, 0);
  shmem_max_reduce_warp(ctx, team, b, b, 1);
  shmem_half_atomic_add(ctx, a, shmem_atomic_fetch_add(ctx, a, __float2half(1), 0), 0);
}`, "sm_75")
}

var follows = regexp.MustCompile(`^// Follows (\w+\.cu)`)

// readKernels returns a file, after those that its first line says it follows.
func readKernels(root fs.FS, path string) ([]byte, error) {
	source, err := fs.ReadFile(root, path)
	earlier := follows.FindSubmatch(source)
	if earlier == nil {
		return source, err
	}
	start, err := readKernels(root, filepath.Join(filepath.Dir(path), string(earlier[1])))
	return append(start, source...), err
}

// TestCallsLeaveRoomFor1024Threads takes kernels that have no launch bounds to hold them down.
func TestCallsLeaveRoomFor1024Threads(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("../test/kernel/testdata/crowd.cu")
	if err != nil {
		t.Skipf("needs the source tree: %v", err)
	}
	source = append(source, `
extern "C" __global__ void pages(warprail::Context ctx, char* to, char* from, size_t length, int* list,
                                 size_t count, warprail_u64* word, int pe) {
  shmem_put_pages_signal_nbi_block(ctx, to, from, length, list, list + 9, count, word, count, SHMEM_SIGNAL_ADD, pe);
}`...)
	lib, err := nvrtc.Load(nvrtc.Target{})
	testenv.Need(t, "nvrtc", err)
	_, log, err := lib.Compile(nvrtc.Program{Name: "crowd.cu", Source: string(source), Arch: "sm_90", Options: []string{"--ptxas-options=-v"}})
	kernels := regexp.MustCompile(`(?s)entry function '(\w+)'.*?Used (\d+) registers`).FindAllStringSubmatch(log, -1)
	if err != nil || len(kernels) == 0 {
		t.Fatalf("no count of registers: %v\n%s", err, log)
	}
	for _, kernel := range kernels {
		if n, _ := strconv.Atoi(kernel[2]); n > 64 && kernel[1] != "take_turns" { // that one has bounds
			t.Errorf("%s uses %d registers", kernel[1], n)
		}
	}
}

// withNVRTC compiles source with only warprail's headers in reach. A warning fails.
func withNVRTC(t *testing.T, name, source, arch string) {
	t.Run("nvrtc/"+arch+"/"+name, func(t *testing.T) {
		t.Parallel()
		lib, err := nvrtc.Load(nvrtc.Target{})
		testenv.Need(t, "nvrtc", err)
		program := nvrtc.Program{Name: filepath.Base(name) + ".cu", Source: source, Arch: arch}
		if strings.Contains(source, "<warprail/moe") { // which needs CUB
			for _, dir := range lib.IncludeDirs() {
				program.Options = append(program.Options, "--include-path="+dir)
			}
		}
		// Optimizing takes five sixths of the time, so the tests' own kernels get it only on a GPU.
		if strings.Contains(name, "/testdata/") && lib.Major >= 13 {
			program.Options = append(program.Options, "--Ofast-compile=max")
		}
		_, log, err := lib.Compile(program)
		if err != nil {
			t.Fatal(err)
		}
		if log != "" {
			t.Errorf("warnings:\n%s", log)
		}
	})
}

// withNVCC does the same.
func withNVCC(t *testing.T, name, source, arch string) {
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
