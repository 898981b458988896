package ring

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// LongestWait returns the longest time for which a thread that answered that roll call had waited.
func (r *Ring) LongestWait(number uint64) (longest time.Duration) {
	entries := (*roll)(unsafe.Add(unsafe.Pointer(r.answers()), unsafe.Sizeof(answers{})))
	for i := range entries {
		if w := &entries[i]; atomic.LoadUint64((*uint64)(&w.roll_call)) == number {
			longest = max(longest, time.Duration(w.waited))
		}
	}
	return longest
}
