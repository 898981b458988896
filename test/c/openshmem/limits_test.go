package openshmem

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

// Go ignores SIGXFSZ, but a C program dies of it unless the library keeps it away.
func TestFileSizeLimitIsNamed(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/start_and_end.c")
	r := ctest.Exec(t, nil, "sh", "-c", `ulimit -f 2048 && exec "$0"`, program) // in blocks of 512 bytes
	if r.Status != 1 || !containsAll(r.Stderr, "shared memory", "file-size limit is 1024 KiB", "ulimit -f") {
		t.Errorf("%+v", r)
	}
}
