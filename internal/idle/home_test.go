package idle

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAVisitHomeLeavesTheMaskAsItWas(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		t.Fatal(err)
	}
	for index := range before.Count() + 1 {
		home := Home{Index: index}
		for range 3 {
			home.note(time.Millisecond)
		}
		if err := unix.SchedGetaffinity(0, &after); err != nil || after != before || home.shared.Load() != 0 {
			t.Fatalf("home %d: the mask is %v, was %v; %d yields are still counted; %v", index, after, before, home.shared.Load(), err)
		}
	}
}
