package ring

// #include <warprail/abi.h>
import "C"

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// IsolationTime is how long a PE whose peers have all closed has to satisfy a wait by itself.
const IsolationTime = C.WARPRAIL_ISOLATION_MS * time.Millisecond

type closures = C.warprail_closures

// SetClosed tells kernels that a PE has closed. Call it once for each, after all that the PE sent has
// been applied.
func (r *Ring) SetClosed(rank int) {
	table := (*closures)(unsafe.Add(unsafe.Pointer(r.answers()), unsafe.Sizeof(answers{})+unsafe.Sizeof(roll{})))
	word := r.state.closures + 2
	atomic.StoreUint64((*uint64)(&table.order[rank]), word/2)
	atomic.StoreUint64(&r.state.closures, word)
}

// SetIsolated tells kernels whether their PE is isolated, as abi.h defines it.
func (r *Ring) SetIsolated(isolated bool) {
	word := r.state.closures &^ 1
	if isolated {
		word++
	}
	atomic.StoreUint64(&r.state.closures, word)
}
