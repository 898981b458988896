package device

import (
	"testing"
	"time"
)

// WidenRuns lets a slow machine make runs of short work, until the test ends.
func WidenRuns(t *testing.T) {
	usual := runGap
	runGap = time.Minute
	t.Cleanup(func() { runGap = usual })
}
