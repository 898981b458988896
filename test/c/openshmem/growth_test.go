package openshmem

import (
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func TestHeapsGrow(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/growth.c")
	mock := []string{"WARPRAIL_GPU=auto", "WARPRAIL_LIBCUDA=" + cudatest.MockDriver(t)}
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		t.Run("beside a thread over "+transport, func(t *testing.T) {
			passes(t, 2, []string{over(t, transport)}, program, "threads")
			passes(t, 2, append([]string{over(t, transport)}, mock...), program, "threads")
		})
		t.Run("on a GPU over "+transport, func(t *testing.T) {
			ctest.NeedGPU(t)
			settings := []string{over(t, transport), "WARPRAIL_GPU=auto", "NVSHMEM_SYMMETRIC_SIZE=16M"}
			passes(t, 2, settings, program, "threads")
			passes(t, 2, settings, program, "nvshmem")
		})
	}
	t.Run("past NVSHMEM's size", func(t *testing.T) {
		passes(t, 1, append([]string{"NVSHMEM_SYMMETRIC_SIZE=16M"}, mock...), program, "nvshmem")
		r := ctest.Run(t, 1, append([]string{"NVSHMEM_SYMMETRIC_SIZE=lots"}, mock...), program, "nvshmem")
		if r.Status == 0 || !containsAll(r.Stderr, "NVSHMEM_SYMMETRIC_SIZE", "lots") {
			t.Errorf("%+v", r)
		}
	})
	t.Run("refused", func(t *testing.T) {
		for cause, script := range map[string]string{
			"raise WARPRAIL_HOST_HEAP_SIZE": `SHMEM_SYMMETRIC_SIZE=10M exec "$0" refused`,
			"PE 1: out of range":            `[ "$WARPRAIL_RANK" = 0 ] || ulimit -f 131072; exec "$0" refused`, // in blocks of 512 bytes
		} {
			r := ctest.Run(t, 2, nil, "sh", "-c", script, program)
			if r.Status != 0 || strings.Count(r.Stdout, "passed") != 2 || !strings.Contains(r.Stderr, cause) {
				t.Errorf("want %q, got %+v", cause, r)
			}
		}
	})
	t.Run("past the extent", func(t *testing.T) {
		for _, settings := range [][]string{nil, mock} {
			for _, end := range []string{"dest", "source", "result"} {
				if r := ctest.Run(t, 1, settings, program, "past-"+end); r.Status != 1 || !containsAll(r.Stderr, "shmem_long_", "symmetric memory") {
					t.Errorf("%s: %+v", end, r)
				}
			}
		}
	})
}
