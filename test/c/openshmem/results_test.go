package openshmem

import (
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

func TestSearchesForAnyStarveNoWord(t *testing.T) {
	passes(t, 1, nil, ctest.Compile(t, "gcc", "testdata/any.c"))
}

func TestFailedCallsReturnNoSuccess(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/failed_results.c")
	passes(t, 1, []string{"WARPRAIL_TIMEOUT=3s", "WARPRAIL_LOG=off"}, program)
}
