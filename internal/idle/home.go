package idle

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Home is a CPU of one PE's own. Linux puts a thread that a pipe or a local socket has woken on the waker's CPU,
// and can leave two pollers there for a tenth of a second while other CPUs idle. A poller that keeps finding
// another on its CPU therefore moves to its PE's home. It is not pinned there.
type Home struct {
	// Index counts among the CPUs that a thread may use.
	Index int

	shared atomic.Int32 // how many yields in a row have let another thread run
}

// note takes the length of a yield to the kernel.
func (h *Home) note(yield time.Duration) {
	// A yield that finds nothing else to run takes about a microsecond at most.
	const switched, enough = 4 * time.Microsecond, 3
	switch {
	case yield < switched:
		h.shared.Store(0)
	case h.shared.Add(1) >= enough:
		h.shared.Store(0)
		h.visit()
	}
}

// visit moves the calling thread to the CPU, and leaves its mask as it was. Where that fails, the thread is
// only slower.
func (h *Home) visit() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var mask, home unix.CPUSet
	if unix.SchedGetaffinity(0, &mask) != nil || mask.Count() < 2 {
		return
	}
	cpu := -1
	for range h.Index%mask.Count() + 1 {
		for cpu++; !mask.IsSet(cpu); cpu++ {
		}
	}
	home.Set(cpu)
	if unix.SchedSetaffinity(0, &home) == nil {
		_ = unix.SchedSetaffinity(0, &mask) // it was the thread's a moment ago
	}
}
