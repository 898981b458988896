package idle

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Pin gives the calling goroutine a thread of its own on one CPU. The thread ends with it.
// From then on its Policy must say Pinned.
func Pin(cpu int) error {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(cpu)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("pin a thread to CPU %d: %w", cpu, err)
	}
	return nil
}
