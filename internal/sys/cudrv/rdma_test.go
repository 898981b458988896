package cudrv

import (
	"runtime"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestGPUIsCurrentOnlyMeanwhile(t *testing.T) {
	c, err := Open(0)
	testenv.Need(t, "gpu", err)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	current := func() int {
		ordinal, err := Current()
		if err != nil {
			t.Fatal(err)
		}
		return ordinal
	}
	before, during := current(), -1
	if err := c.WhileCurrent(func() { during = current() }); err != nil {
		t.Fatal(err)
	}
	if after := current(); during != 0 || after != before {
		t.Errorf("the thread's GPU was %d, then %d, then %d", before, during, after)
	}
}
