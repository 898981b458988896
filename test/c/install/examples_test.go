package install_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/c"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

// example returns a copy of an example's folder.
func example(t *testing.T, name string) string {
	folder := t.TempDir()
	must(t, os.CopyFS(folder, os.DirFS(filepath.Join(ctest.Root(), "examples", name))))
	return folder
}

// onGPU runs the rest of an example, which must print each of the lines.
func onGPU(t *testing.T, run func(*testing.T) string, lines ...string) {
	t.Run("on a GPU", func(t *testing.T) {
		ctest.NeedGPU(t)
		out := run(t)
		for _, line := range lines {
			if !strings.Contains(out, line) {
				t.Errorf("%q is not in:\n%s", line, out)
			}
		}
	})
}

func testCMakeVersions(t *testing.T, p tree) {
	need(t, "cmake")
	var major, minor int
	_, err := fmt.Sscanf(c.Version(), "%d.%d", &major, &minor)
	must(t, err)
	script := "cmake_minimum_required(VERSION 3.19)\nproject(versions NONE)\n"
	for request, found := range map[string]int{
		"": 1, fmt.Sprint(major): 1, c.Version() + " EXACT": 1, "0..." + c.Version(): 1,
		fmt.Sprint(major, ".", minor+1): 0, fmt.Sprint(major + 1): 0, "0...<" + c.Version(): 0, "COMPONENTS mpi": 0,
	} {
		script += fmt.Sprintf(`find_package(warprail %s QUIET NO_DEFAULT_PATH PATHS "%s")
			if(NOT warprail_FOUND EQUAL %d)
			  message(SEND_ERROR "request '%[1]s': found is ${warprail_FOUND}")
			endif()
			`, request, p, found)
	}
	p.shell(t, t.TempDir(), `echo "$1" >CMakeLists.txt; cmake -B build`, script)
}

func testCMakeExample(t *testing.T, p tree) {
	need(t, "cmake")
	folder := example(t, "cmake")
	p.shell(t, folder, `CUDACXX=$1 CUDAHOSTCXX=$2 CUDAARCHS=${3#sm_} cmake -B build; cmake --build build
		ldd build/relay | grep -F "=> $(realpath "$4")/libwarprail.so.0"`, cudatest.NVCC(t), cudatest.CXX(t), ctest.Arch(), p.path("lib"))
	onGPU(t, func(t *testing.T) string {
		return p.shell(t, folder, `for transport in ipc fabric:tcp; do WARPRAIL_TRANSPORT=$transport ctest --test-dir build --verbose; done`)
	}, "PE 0 received 256 words from PE 1", "PE 1 received 256 words from PE 0")
}

func testNVSHMEMExample(t *testing.T, p tree) {
	need(t, "pkg-config")
	folder := example(t, "nvshmem")
	p.shell(t, folder, `make -B NVCC="$1" CXX="$2" NVCCFLAGS="-arch=$3"
		ldd ring | grep -F "=> $4/"`, cudatest.NVCC(t), cudatest.CXX(t), ctest.Arch(), p.path("lib"))
	onGPU(t, func(t *testing.T) string {
		return p.shell(t, folder, `for transport in ipc fabric:tcp; do warprail run -n 2 --transport $transport -- ./ring; done`)
	}, "PE 0 of 2: the ranks add up to 1", "PE 1 of 2: the ranks add up to 1")
}

// The example's Go half is built outside the checkout by scripts/check-module.
func testGoExample(t *testing.T, p tree) {
	need(t, "pkg-config")
	folder := example(t, "precompiled")
	p.shell(t, folder, `"$1" -ccbin "$2" -fatbin -arch="$3" -std=c++17 $(pkg-config --cflags warprail) greet.cu`,
		cudatest.NVCC(t), cudatest.CXX(t), ctest.Arch())
	onGPU(t, func(t *testing.T) string {
		command := []string{"go", "run", "./examples/precompiled"}
		if ctest.Prebuilt() != "" { // the bundle has it beside the tree
			command = []string{filepath.Join(ctest.Prebuilt(), "../examples/precompiled")}
		}
		return p.shell(t, ctest.Root(), `"$@"`, append(command, filepath.Join(folder, "greet.fatbin"))...)
	}, "PE 0 was greeted by all 4 PEs", "PE 3 was greeted by all 4 PEs")
}
