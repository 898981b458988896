package openshmem

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func TestCallocIsZeroAfterAStrayPut(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/stray_put.c")
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		t.Run("host heap over "+transport, func(t *testing.T) { passes(t, 2, []string{over(t, transport)}, program) })
		t.Run("device heap over "+transport, func(t *testing.T) {
			settings := []string{over(t, transport), "WARPRAIL_GPU=auto", "WARPRAIL_HEAP_SIZE=16M", "WARPRAIL_LIBCUDA=" + cudatest.MockDriver(t)}
			passes(t, 2, settings, program, "nvshmem")
		})
	}
}
