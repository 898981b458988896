package rails

/*
#include <stdint.h>
#include <stdlib.h>

enum { kRails = 4 };

struct wr_rails_watch {
  uint32_t rung;
  int count;
  void* probes[kRails];
  void* args[kRails];
};

int wr_rails_probe(void* arg) {
  struct wr_rails_watch* w = arg;
  int found = __atomic_load_n(&w->rung, __ATOMIC_SEQ_CST) != 0;
  for (int i = 0; i < w->count; i++) found |= ((int (*)(void*))w->probes[i])(w->args[i]) != 0;
  return found;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/transport"
)

var _ = [1]int{}[C.kRails-transport.MaxRails]

// doorbell is how workers tell the endpoint's caller that a fragment has ended, a notice has come, or they have paused.
type doorbell struct {
	watch *C.struct_wr_rails_watch
	word  *atomic.Uint32 // watch.rung
	armed atomic.Bool    // the caller may be asleep on set
	event int            // an eventfd
	set   int            // an epoll set of event and the descriptors of the caller's rails
}

func newDoorbell() (*doorbell, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	watch := (*C.struct_wr_rails_watch)(C.calloc(1, C.sizeof_struct_wr_rails_watch))
	return &doorbell{watch: watch, word: (*atomic.Uint32)(unsafe.Pointer(&watch.rung)), event: event, set: -1}, nil
}

func (d *doorbell) ring() {
	d.word.Store(1)
	if d.armed.Load() {
		_, _ = unix.Write(d.event, one[:]) // it fails only if the count is full, which wakes as well
	}
}

var one = [8]byte{1}

func (d *doorbell) rung() bool { return d.word.Load() != 0 }

func (d *doorbell) clear() { d.word.Store(0) }

// disarm undoes Idle, and reports whether that has been called since the last Poll. It closes the epoll
// set, which would cost each packet a little.
func (d *doorbell) disarm() bool {
	if !d.armed.Load() {
		return false
	}
	d.armed.Store(false)
	if d.set >= 0 {
		_ = unix.Close(d.set) // nothing is buffered
		d.set = -1
	}
	return true
}

// include adds a descriptor to the set, and reports whether that worked.
func (d *doorbell) include(fd int) bool {
	err := unix.EpollCtl(d.set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
	return err == nil || errors.Is(err, unix.EEXIST)
}

// epollSet returns a descriptor that is readable when the doorbell or one of fds is, or -1 if it has none.
func (d *doorbell) epollSet(fds []int) int {
	for _, fd := range fds {
		if fd < 0 {
			return -1
		}
	}
	if d.set < 0 {
		d.set, _ = unix.EpollCreate1(unix.EPOLL_CLOEXEC) // with -1 the sleeper probes instead
	}
	var count [8]byte
	_, _ = unix.Read(d.event, count[:]) // it fails if the doorbell has not rung
	for _, fd := range fds {
		if !d.include(fd) {
			return -1
		}
	}
	if !d.include(d.event) {
		return -1
	}
	return d.set
}

func (d *doorbell) close() error {
	d.disarm()
	C.free(unsafe.Pointer(d.watch))
	return unix.Close(d.event)
}

// Idle implements transport.Idler. It gives no probe while only Poll can make progress: a rail
// cannot be watched, or has fragments that it must be offered again.
func (e *endpoint) Idle() idle.Fabric {
	if e.closed {
		return idle.Nothing.Fabric
	}
	d := e.pool.doorbell
	d.armed.Store(true)
	e.collect()
	e.rails[0].flush()
	var fds [transport.MaxRails]int
	count := 0
	for i, r := range e.rails {
		if w := e.pool.workerOf(i); w != nil && w.running {
			continue
		}
		watch := r.idle()
		if watch.Probe == nil || len(r.waiting) > 0 {
			return idle.Nothing.Fabric
		}
		d.watch.probes[count], d.watch.args[count], fds[count] = watch.Probe, watch.Arg, watch.FD
		count++
	}
	d.watch.count = C.int(count)
	if e.finished.length+len(e.arrivals) > 0 || e.broken != nil {
		d.word.Store(1)
	}
	return idle.Fabric{Probe: C.wr_rails_probe, Arg: unsafe.Pointer(d.watch), FD: d.epollSet(fds[:count])}
}
