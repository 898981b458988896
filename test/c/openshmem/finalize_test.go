package openshmem

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

func TestCallsAfterTheEnd(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/late_calls.c")
	for _, end := range []string{"finalize", "exit"} {
		t.Run("releasing after "+end, func(t *testing.T) { passes(t, 2, nil, program, end) })
	}
	for arg, call := range map[string]string{
		"shmem_barrier_all": "shmem_barrier_all", "shmem_long_p": "shmem_long_p", "shmem_malloc": "shmem_malloc", "never initialised": "shmem_free",
	} {
		t.Run(arg+" fails", func(t *testing.T) {
			if r := ctest.Exec(t, nil, program, arg); r.Status != 1 || !containsAll(r.Stderr, call, "not initialised") {
				t.Errorf("%+v", r)
			}
		})
	}
}
