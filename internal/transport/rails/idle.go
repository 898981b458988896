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

// bell is how workers tell the caller that they have handed something back.
type bell struct {
	watch *C.struct_wr_rails_watch
	word  *atomic.Uint32 // watch.rung
	armed atomic.Bool    // the caller may be asleep on set
	event int            // an eventfd
	set   int            // an epoll set of event and the descriptors of the caller's rails
}

func newBell() (*bell, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	watch := (*C.struct_wr_rails_watch)(C.calloc(1, C.sizeof_struct_wr_rails_watch))
	return &bell{watch: watch, word: (*atomic.Uint32)(unsafe.Pointer(&watch.rung)), event: event, set: -1}, nil
}

func (b *bell) ring() {
	if b.word.Store(1); b.armed.Load() {
		_, _ = unix.Write(b.event, one[:]) // it fails only if the count is full, which wakes as well
	}
}

var one = [8]byte{1}

func (b *bell) rung() bool { return b.word.Load() != 0 }

func (b *bell) clear() { b.word.Store(0) }

// disarm reports whether the caller has asked how to sleep since it last polled. It drops the set,
// which would cost each packet a little.
func (b *bell) disarm() bool {
	if !b.armed.Load() {
		return false
	}
	b.armed.Store(false)
	if b.set >= 0 {
		_ = unix.Close(b.set) // nothing is buffered
		b.set = -1
	}
	return true
}

// include adds a descriptor to the set, and reports whether that worked.
func (b *bell) include(fd int) bool {
	err := unix.EpollCtl(b.set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
	return err == nil || errors.Is(err, unix.EEXIST)
}

// join returns a descriptor that is readable when the bell or one of fds is, or -1 if it has none.
func (b *bell) join(fds []int) int {
	for _, fd := range fds {
		if fd < 0 {
			return -1
		}
	}
	if b.set < 0 {
		b.set, _ = unix.EpollCreate1(unix.EPOLL_CLOEXEC) // with -1 the sleeper probes instead
	}
	var count [8]byte
	_, _ = unix.Read(b.event, count[:]) // it fails if the bell has not rung
	for _, fd := range fds {
		if !b.include(fd) {
			return -1
		}
	}
	if !b.include(b.event) {
		return -1
	}
	return b.set
}

func (b *bell) close() error {
	b.disarm()
	C.free(unsafe.Pointer(b.watch))
	return unix.Close(b.event)
}

// Idle implements transport.Idler. It gives no probe while only Poll can make progress: a rail
// cannot be watched, or has pieces that it must be offered again.
func (e *endpoint) Idle() idle.Fabric {
	if e.closed {
		return idle.Nothing.Fabric
	}
	b := e.bell
	b.armed.Store(true)
	e.collect()
	e.lanes[0].flush()
	var fds [transport.MaxRails]int
	count := 0
	for i, l := range e.lanes {
		if i > 0 && e.workers != nil && e.workers[i-1].out {
			continue
		}
		watch := l.idle()
		if watch.Probe == nil || len(l.waiting) > 0 {
			return idle.Nothing.Fabric
		}
		b.watch.probes[count], b.watch.args[count], fds[count] = watch.Probe, watch.Arg, watch.FD
		count++
	}
	if b.watch.count = C.int(count); e.finished.length > 0 || e.broken != nil {
		b.word.Store(1)
	}
	return idle.Fabric{Probe: C.wr_rails_probe, Arg: unsafe.Pointer(b.watch), FD: b.join(fds[:count])}
}
