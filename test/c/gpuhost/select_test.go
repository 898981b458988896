package gpuhost

import (
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func withGPU(more ...string) []string {
	return append([]string{"WARPRAIL_GPU=auto", "WARPRAIL_HEAP_SIZE=16M", "WARPRAIL_HOST_HEAP_SIZE=16M", "WARPRAIL_TIMEOUT=20s"}, more...)
}

func mockDriver(t *testing.T) string { return "WARPRAIL_LIBCUDA=" + cudatest.MockDriver(t) }

func compileForMock(t *testing.T, source string) string {
	return ctest.Compile(t, cudatest.CXX(t), "-std=c++17", source, "-ldl")
}

// The mock driver has two GPUs.
func TestInitLeavesThePEsGPUCurrent(t *testing.T) {
	program, driver := compileForMock(t, "testdata/select.cc"), mockDriver(t)
	for _, c := range []struct {
		setting, want string
		chosen        []string
	}{
		{"auto", "0:0 1:1 2:0", nil},
		{"1", "0:1 1:1 2:1", nil},
		{"auto", "0:1 1:1 2:1", []string{"1"}},
	} {
		r := ctest.Run(t, 3, withGPU(driver, "WARPRAIL_GPU="+c.setting), append([]string{program}, c.chosen...)...)
		r.Succeeded(t)
		if got := strings.Join(slices.Sorted(strings.FieldsSeq(r.Stdout)), " "); got != c.want {
			t.Errorf("%+v: the PEs' current GPUs are %s", c, got)
		}
	}
}

func TestOnlyAMissingGPULeavesHostPEs(t *testing.T) {
	program, driver := ctest.Compile(t, "gcc", "testdata/host_only.c"), mockDriver(t)
	for _, settings := range [][]string{
		{"WARPRAIL_LIBCUDA=" + t.TempDir() + "/absent.so"},
		{driver, "MOCK_CUDA_INIT=100"},
		{driver, "MOCK_CUDA_INIT=34"},
		{driver, "MOCK_CUDA_INIT=802", "WARPRAIL_GPU=none"},
	} {
		ctest.Run(t, 2, withGPU(settings...), program).Succeeded(t)
	}
	r := ctest.Run(t, 2, withGPU(driver, "MOCK_CUDA_INIT=802"), program)
	for _, want := range []string{"shmem_init", "802", "nvidia-fabricmanager", "WARPRAIL_GPU=none"} {
		if r.Status != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("want status 1 and %q, got %+v", want, r)
		}
	}
}
