package progress

import (
	"fmt"
	"slices"
	"time"
)

// dumpTime is how long waits get to enter themselves in a dump.
const dumpTime = 15 * time.Millisecond

// Wait is one wait that is under way.
type Wait struct {
	What string
	Age  time.Duration
}

func (w Wait) String() string {
	return fmt.Sprintf("%s, for %v", w.What, w.Age.Round(time.Millisecond))
}

func hostWait(what string, age time.Duration) Wait { return Wait{"host: " + what, age} }

// KernelWaits is the kernels' part in a dump.
type KernelWaits interface {
	// BeginDump asks waiting threads to enter themselves. Each dump has a new number.
	BeginDump(number uint64)
	// EndDump returns those that have.
	EndDump() []Wait
}

// Dump finds out what waits on a PE. Waits keep no record of themselves, which would slow every one.
// Instead a dump is opened, and each wait that is under way enters itself.
type Dump struct {
	Kernels KernelWaits // nil without a GPU

	loop    *Loop
	driving int    // callers in Drive
	number  uint64 // of the latest dump
	open    bool
	waits   []Wait
	tracked map[*func() string]time.Duration // waits outside the loop, and their starts
}

// Track puts a wait that the loop does not drive, and that has already lasted that long, in every dump
// until the result is called. Neither Track nor its result may be called with the mutex.
func (d *Dump) Track(age time.Duration, describe func() string) (untrack func()) {
	d.loop.Lock()
	defer d.loop.Unlock()
	if d.tracked == nil {
		d.tracked = map[*func() string]time.Duration{}
	}
	d.tracked[&describe] = d.loop.cfg.Clock.Now() - age
	return func() {
		d.loop.Lock()
		defer d.loop.Unlock()
		delete(d.tracked, &describe)
	}
}

// Take returns the waits, and releases the mutex while they enter themselves. It can miss one whose thread
// does not run for some milliseconds. A dump that is under way is shared.
func (d *Dump) Take() []Wait {
	l := d.loop
	if !d.open && l.Phase() != Closed {
		d.number++
		d.open, d.waits = true, nil
		l.Unpark()
		if d.Kernels != nil {
			d.Kernels.BeginDump(d.number)
		}
	}
	for number, start := d.number, l.cfg.Clock.Now(); d.open && d.number == number && l.Phase() != Closed; {
		waited := l.cfg.Clock.Now() - start
		if waited > 4*dumpTime || len(d.waits) >= d.driving && (d.Kernels == nil || waited > dumpTime) {
			d.end()
			break
		}
		l.sleepUnlocked(time.Millisecond)
	}
	return slices.Clone(d.waits)
}

func (d *Dump) end() {
	d.open = false
	if d.Kernels != nil {
		d.waits = append(d.waits, d.Kernels.EndDump()...)
	}
	for describe, since := range d.tracked {
		d.waits = append(d.waits, hostWait((*describe)(), d.loop.cfg.Clock.Now()-since))
	}
}
