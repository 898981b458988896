package ring

// #include <warprail/abi.h>
import "C"

import "time"

// IsolationTime is how long a PE whose peers have all closed has to satisfy a wait by itself.
const IsolationTime = C.WARPRAIL_ISOLATION_MS * time.Millisecond

// SetClosed tells kernels that a PE has closed. Call it once for each, after all that the PE sent has
// been applied.
func (r *Ring) SetClosed(rank int) {
	closed := load(&r.state.closed_peers) + 2
	store(&r.state.closing_order[rank], closed/2)
	store(&r.state.closed_peers, closed)
}

// SetIsolated tells kernels whether their PE is isolated, as abi.h defines it.
func (r *Ring) SetIsolated(isolated bool) {
	closed := load(&r.state.closed_peers) &^ 1
	if isolated {
		closed++
	}
	store(&r.state.closed_peers, closed)
}
