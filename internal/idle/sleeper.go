package idle

/*
#cgo nocallback relax
#define _GNU_SOURCE
#include <poll.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <time.h>

typedef int (*probe_fn)(void*);

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Returns non-zero if something other than the clock ended the sleep.
static int sleep_on(int event_fd, int fd, void* probe, void* arg, uint64_t* word, uint64_t idle,
                    uint64_t* doorbell, long period_ns, long periods) {
  struct pollfd fds[2] = {{event_fd, POLLIN, 0}, {fd, POLLIN, 0}};
  const struct timespec period = {period_ns / 1000000000, period_ns % 1000000000};
  for (long i = 0; i < periods; i++) {
    if (probe && (i == 0 || fd < 0) && ((probe_fn)probe)(arg)) return 1;
    if (word && __atomic_load_n(word, __ATOMIC_ACQUIRE) != idle) return 1;
    if (doorbell && __atomic_load_n(doorbell, __ATOMIC_ACQUIRE) != 0) return 1;
    if (ppoll(fds, 2, &period, NULL) > 0) {
      eventfd_t wakes;
      if (fds[0].revents) eventfd_read(event_fd, &wakes);
      return 1;
    }
  }
  return 0;
}
*/
import "C"

import (
	"fmt"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Period is how often a sleeper polls what cannot wake it: a word, or a fabric without a descriptor.
// The kernel's timer slack brings it to just under a millisecond.
const Period = 930 * time.Microsecond

// deepPeriod replaces Period once a sleep has lasted deepAfter. In a virtual machine each wake-up
// costs about 20 µs, which at Period is 2% of a core.
const deepPeriod, deepAfter = 1350 * time.Microsecond, 100 * time.Millisecond

// Relax gives way to the core's other hardware thread. It belongs in loops that only spin.
func Relax() { C.relax() }

// Sleeper sleeps inside one C call. Waking in Go costs several times the CPU, since each return
// from a system call also wakes the runtime's monitor thread.
type Sleeper struct {
	mu      sync.Mutex // keeps Wake from a closed descriptor
	eventFD int
	slept   time.Duration // since it was last woken
}

// NewSleeper returns a sleeper, which must be closed.
func NewSleeper() (*Sleeper, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	return &Sleeper{eventFD: fd}, nil
}

// Fabric tells a sleeper how to notice that an endpoint has work, without returning to Go.
type Fabric struct {
	// Probe is a C function, int (*)(void *arg). It advances the fabric, and returns non-zero if
	// the endpoint's Poll may have work. Otherwise FD, if there is one, becomes readable when that changes.
	Probe, Arg unsafe.Pointer
	FD         int // -1 for none: call Probe now and then
}

// Watch is what ends a sleep, beside Wake.
type Watch struct {
	Fabric Fabric
	Word   *uint64 // nil, or a word outside the Go heap
	Idle   uint64  // the word's value while there is nothing to do
	// Doorbell is nil, or another such word, whose idle value is zero.
	Doorbell *uint64
}

// Nothing is a Watch that never ends a sleep.
var Nothing = Watch{Fabric: Fabric{FD: -1}}

// Sleep blocks for up to about limit, and reports whether it was woken before that.
// One goroutine at a time may call it.
func (s *Sleeper) Sleep(w Watch, limit time.Duration) bool {
	period := limit
	if w.Word != nil || w.Doorbell != nil || w.Fabric.Probe != nil && w.Fabric.FD < 0 {
		period = min(limit, deepPeriod)
		if s.slept < deepAfter {
			period, limit = min(limit, Period), min(limit, deepAfter)
		}
	}
	s.slept += limit
	woken := C.sleep_on(C.int(s.eventFD), C.int(w.Fabric.FD), w.Fabric.Probe, w.Fabric.Arg,
		(*C.uint64_t)(unsafe.Pointer(w.Word)), C.uint64_t(w.Idle), (*C.uint64_t)(unsafe.Pointer(w.Doorbell)),
		C.long(period), C.long(limit/period)) != 0
	if woken {
		s.slept = 0
	}
	return woken
}

// Wake ends the present sleep, or else the next. It may be called at any time.
func (s *Sleeper) Wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.eventFD >= 0 {
		C.eventfd_write(C.int(s.eventFD), 1)
	}
}

// Close releases the sleeper, which must be awake. Call it once.
func (s *Sleeper) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	fd := s.eventFD
	s.eventFD = -1
	return unix.Close(fd)
}
