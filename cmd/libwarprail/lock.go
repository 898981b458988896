package main

// #include "calls.h"
import "C"

//export goLock
func goLock(address C.uint64_t, waits C.bool, held *C.bool) C.int {
	lock, err := self.word(C.WR_LOCK_HOME, address, 8)
	if err != nil {
		return status(err)
	}
	if waits {
		err := self.pe.Locks().Lock(background, &lock, 0)
		*held = err == nil
		return status(err)
	}
	taken, err := self.pe.Locks().TryLock(background, &lock, 0)
	*held = C.bool(taken)
	return status(err)
}

//export goUnlock
func goUnlock(address C.uint64_t) C.int {
	lock, err := self.pe.Heaps().At(uint64(address), 1, 8)
	if err != nil {
		return status(err)
	}
	return status(self.pe.Locks().Unlock(background, &lock, 0))
}
