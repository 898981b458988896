// Package shared mirrors shared.h: the state that Go and the C library both use. The header says what
// each field means. No struct holds a pointer, so one that is pinned may be handed to C.
package shared

// #include "shared.h"
import "C"

import (
	"structs"
	"sync/atomic"
	"unsafe"
)

// Proxy is wr_proxy_state.
type Proxy struct {
	_                structs.HostLayout
	HasError, Asleep atomic.Bool
	Proxied          atomic.Int64
	Extents          [2]atomic.Uint64
	Packing          atomic.Bool
	_                uint32
}

// Sync is wr_sync_rounds.
type Sync struct {
	_        structs.HostLayout
	Finished atomic.Uint64
	Side     uint64 // only the thread that runs a round uses it
	SlowPath atomic.Bool
	Mirror   *uint64 // outside the Go heap
}

// Control is wr_control_state.
type Control struct {
	_                           structs.HostLayout
	Closed, Parked, FencesPeers atomic.Bool
	_                           [29]uint32
}

// These fail to compile when a mirror drifts from the header, in either direction.
var (
	_ = [1]int{}[unsafe.Sizeof(Proxy{})-C.sizeof_wr_proxy_state]
	_ = [1]int{}[unsafe.Offsetof(Proxy{}.Asleep)-unsafe.Offsetof(C.wr_proxy_state{}.asleep)]
	_ = [1]int{}[unsafe.Offsetof(Proxy{}.Proxied)-unsafe.Offsetof(C.wr_proxy_state{}.proxied)]
	_ = [1]int{}[unsafe.Offsetof(Proxy{}.Extents)-unsafe.Offsetof(C.wr_proxy_state{}.extents)]
	_ = [1]int{}[unsafe.Offsetof(Proxy{}.Packing)-unsafe.Offsetof(C.wr_proxy_state{}.packing)]
	_ = [1]int{}[unsafe.Sizeof(Sync{})-C.sizeof_wr_sync_rounds]
	_ = [1]int{}[unsafe.Offsetof(Sync{}.Side)-unsafe.Offsetof(C.wr_sync_rounds{}.side)]
	_ = [1]int{}[unsafe.Offsetof(Sync{}.SlowPath)-unsafe.Offsetof(C.wr_sync_rounds{}.slow_path)]
	_ = [1]int{}[unsafe.Sizeof(Control{})-C.sizeof_wr_control_state]
	_ = [1]int{}[unsafe.Offsetof(Control{}.Parked)-unsafe.Offsetof(C.wr_control_state{}.parked)]
	_ = [1]int{}[unsafe.Offsetof(Control{}.FencesPeers)-unsafe.Offsetof(C.wr_control_state{}.fences_peers)]
)
