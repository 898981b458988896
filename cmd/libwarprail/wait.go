package main

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/pkg/shmem"
)

//export goWait
func goWait(c *C.warprail_condition, onDevice, once C.bool, result *C.size_t, seen *C.uint64_t) C.int {
	if onDevice {
		if err := self.finishMemops(); err != nil {
			return status(err)
		}
	}
	return status(self.wait(c, onDevice, once, result, seen))
}

func (p *process) wait(c *C.warprail_condition, onDevice, once C.bool, result *C.size_t, seen *C.uint64_t) error {
	words, bytes := uintptr(c.words), int(c.count*c.size)
	refresh := func() error { return nil }
	if onDevice {
		copied := (*C.warprail_condition)(C.malloc(C.sizeof_warprail_condition + C.size_t(bytes)))
		defer C.free(unsafe.Pointer(copied))
		*copied, c = *c, copied
		c.words = unsafe.Add(unsafe.Pointer(c), C.sizeof_warprail_condition)
		array := view[byte](p, shmem.Device, uint64(words)-p.Heaps[shmem.Device].Base, bytes)
		refresh = func() error { return array.CopyOut(unsafe.Slice((*byte)(c.words), bytes), 0) }
	}
	var met C.bool
	check := func() (bool, error) {
		if err := refresh(); err != nil {
			return false, err
		}
		*result = C.wr_look(c, &met, seen)
		return bool(met), nil
	}
	if !once {
		return p.Engine.Wait(background, bool(onDevice), check, func() string {
			return fmt.Sprintf("wait for %d words at %#x to be %v their value, last seen as %d", c.count, words, shmem.Cmp(c.cmp), *seen)
		})
	}
	trouble := p.Engine.Glance()
	if ok, err := check(); ok || err != nil {
		return err
	}
	return trouble
}

// goAwaitLock is one pause of a wait for a lock, behind that many holders.
//
//export goAwaitLock
func goAwaitLock(waited C.int64_t, ahead C.uint32_t) C.int {
	if err := self.Engine.Glance(); err != nil { // the holder may be lost
		return status(err)
	}
	defer self.Engine.EnrolAfter(time.Duration(waited), func() string { return fmt.Sprintf("wait for a lock, behind %d others", ahead) })()
	self.reportIfLong(time.Duration(waited)) // watchWaits sees this wait only during a pause
	if limit := self.waitLimit(); limit > 0 && time.Duration(waited) > limit {
		self.Stalled("a wait has timed out")
		return status(fmt.Errorf("wait for a lock, behind %d others: %w after %v", ahead, shmem.ErrTimeout, limit))
	}
	time.Sleep(time.Duration(min(ahead, 16)) * idle.Period / 4)
	return 0
}
