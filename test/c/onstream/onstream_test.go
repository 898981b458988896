package onstream

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/launchertest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func expectFailure(t *testing.T, r ctest.Result, words ...string) {
	t.Helper()
	for _, word := range words {
		if r.Status == 0 || !strings.Contains(r.Stderr, word) {
			t.Errorf("status %d, want a failure with %q\n%s", r.Status, word, r.Stderr)
		}
	}
}

func expectDone(t *testing.T, pes int, out string, err error) {
	t.Helper()
	if err != nil || strings.Count(out, "done\n") != pes {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestStart(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/start.c")
	for _, way := range []string{"plain", "id"} {
		r := ctest.Run(t, 3, nil, program, way, filepath.Join(t.TempDir(), "id"))
		r.Succeeded(t)
		if got := slices.Sorted(strings.Lines(r.Stdout)); strings.Join(got, "") != "0 of 3\n1 of 3\n2 of 3\n" {
			t.Errorf("%s: the PEs are %q", way, got)
		}
	}
	for way, why := range map[string]string{
		"shmem": "NVSHMEMX_INIT_WITH_SHMEM is not supported", "flags": "the flags must be", "null": "the attributes are NULL",
		"blank": "the id is blank", "no-id": "have no id", "no-mpi": "no shared MPI library", "no-comm": "communicator is NULL",
	} {
		expectFailure(t, ctest.Exec(t, nil, program, way), "nvshmemx_init_attr", why)
	}
	expectFailure(t, ctest.Exec(t, nil, program, "unjoined"), "nvshmemx_quiet_on_stream")
}

func TestStartFromMPI(t *testing.T) {
	for _, mpi := range []struct {
		feature, compiler, order string
		launcher                 func(*testing.T, int) []string
	}{
		{"mpirun", "mpicc.openmpi", "-DMPI_FIRST", launchertest.Mpirun},
		{"hydra", "mpicc.mpich", "-UMPI_FIRST", launchertest.Hydra},
	} {
		t.Run(mpi.feature, func(t *testing.T) {
			launcher := mpi.launcher(t, 4)
			program := ctest.CompileMPI(t, mpi.feature, mpi.compiler, mpi.order, "testdata/mpi.c")
			out, err := launchertest.Run(t, []string{"WARPRAIL_GPU=none", "WARPRAIL_HEAP_SIZE=1M"}, launcher, program)
			expectDone(t, 4, out, err)
		})
	}
}

func settings(transport, timeout string) []string {
	return []string{"WARPRAIL_GPU=auto", "WARPRAIL_HEAP_SIZE=16M", "WARPRAIL_TRANSPORT=" + transport, "WARPRAIL_TIMEOUT=" + timeout}
}

// checkFailures has a stream's calls fail after they have returned.
func checkFailures(t *testing.T, program, transport string, more ...string) {
	t.Run("timeout", func(t *testing.T) {
		r := ctest.Run(t, 1, append(settings(transport, "2s"), more...), program, "plain", "timeout")
		seen := "last seen as 0"
		if transport == "ipc" { // where a kernel waits
			seen = "for 1, saw 0"
		}
		expectFailure(t, r, "nvshmemx_signal_wait_until_on_stream", seen)
		if strings.Contains(r.Stderr, "the job went on") {
			t.Errorf("the stream has passed a failed wait\n%s", r.Stderr)
		}
	})
	t.Run("mismatch", func(t *testing.T) {
		r := ctest.Run(t, 2, append(settings(transport, "20s"), more...), program, "plain", "mismatch")
		length := "2 elements"
		if transport == "ipc" { // where kernels compare the calls
			length = "16 bytes of int64"
		}
		expectFailure(t, r, "nvshmemx_long_sum_reduce_on_stream", length)
	})
}

// The mock shows that each call does the right thing, but nothing about the order of a stream.
func TestStreamsOnTheMockDriver(t *testing.T) {
	program, driver := ctest.Compile(t, cudatest.CXX(t), "-DON_MOCK", "testdata/streams.cc", "-ldl"), "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t)
	r := ctest.Run(t, 3, append(settings("fabric:tcp", "1m"), driver), program, "plain", "all")
	r.Succeeded(t)
	expectDone(t, 3, r.Stdout, nil)
	checkFailures(t, program, "fabric:tcp", driver)
}

func TestStreams(t *testing.T) {
	program := ctest.CompileCUDA(t, "testdata/streams.cc", "testdata/kernels.cu", "-ldl")
	ctest.NeedGPU(t)
	for _, job := range []struct {
		transport string
		pes       int
		way, what string
	}{
		{"ipc", 2, "plain", "all"}, {"ipc", 4, "id", "all"}, {"fabric:tcp", 2, "id", "all"}, {"fabric:tcp", 4, "plain", "all"},
		{"ipc", 2, "plain", "first-launch"}, {"fabric:tcp", 2, "plain", "first-launch"},
	} {
		t.Run(fmt.Sprintf("%s/%d/%s/%s", job.transport, job.pes, job.way, job.what), func(t *testing.T) {
			// The first PE on a machine waits 10 s or more while the driver compiles the library's kernels.
			r := ctest.Run(t, job.pes, settings(job.transport, "1m"), program, job.way, filepath.Join(t.TempDir(), "id"), job.what)
			r.Succeeded(t)
			expectDone(t, job.pes, r.Stdout, nil)
		})
	}
	t.Run("mpirun", func(t *testing.T) {
		out, err := launchertest.Run(t, testenv.WithTransport(settings("ipc", "8s")), launchertest.Mpirun(t, 2), program, "mpi", "all")
		expectDone(t, 2, out, err)
	})
	checkFailures(t, program, "ipc")
}
