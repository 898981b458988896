//go:build !nofabric

package rawfabric

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Wno-unused-parameter
#include "link.h"
*/
import "C"

import (
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// attach points a link at an endpoint's libfabric objects and at the peer's region.
func attach(link *C.struct_raw_link, raw fabric.Raw, remote transport.Key) {
	link.ep, link.cq = (*C.struct_fid_ep)(raw.Endpoint), (*C.struct_fid_cq)(raw.Queue)
	link.peer = C.fi_addr_t(raw.Peer)
	link.memory, link.descriptor = C.uintptr_t(raw.Start), C.uintptr_t(raw.Descriptor)
	link.remote_base, link.remote_key = C.uint64_t(remote.Base), C.uint64_t(remote.Token)
	link.inject_send, link.inject_rma = C.uint64_t(raw.InjectSend), C.uint64_t(raw.InjectRMA)
}

// cancelWith makes the link's loops fail once ctx is done. Call stop before the link is freed.
func cancelWith(ctx context.Context, link *C.struct_raw_link) (stop func()) {
	cancelled := make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() {
		atomic.StoreInt32((*int32)(unsafe.Pointer(&link.cancelled)), 1)
		close(cancelled)
	})
	return func() {
		if !unwatch() {
			<-cancelled
		}
	}
}
