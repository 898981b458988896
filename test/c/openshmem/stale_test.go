package openshmem

import (
	"strconv"
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/ctest"
)

func TestStaleProgramIsToldToRebuild(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/stale.c")
	current, next := strconv.Itoa(ring.Version), strconv.Itoa(ring.Version+1)
	ctest.Exec(t, nil, program, current).Succeeded(t)
	for name, c := range map[string]struct {
		announces []string
		named     string
	}{
		"headers that announce nothing": {nil, "1"},
		"later headers":                 {[]string{next}, next},
		"one file among current ones":   {[]string{current, next, current}, next},
	} {
		t.Run(name, func(t *testing.T) {
			result := ctest.Exec(t, nil, append([]string{program}, c.announces...)...)
			if result.Status != 1 || !containsAll(result.Stderr, "shmem_init", "ABI version "+c.named+",", "has version "+current, "rebuild") {
				t.Errorf("status %d:\n%s", result.Status, result.Stderr)
			}
		})
	}
}
