package openshmem

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

func TestBurstsThroughTheHostQueue(t *testing.T) {
	passes(t, 2, []string{over(t, "fabric:tcp")}, ctest.Compile(t, "gcc", "testdata/burst.c"))
}
