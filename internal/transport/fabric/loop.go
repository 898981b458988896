//go:build !nofabric

package fabric

/*
#include <stdlib.h>
#include "loop.h"
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// Run takes this side's part in the loop, and returns the time that the leader measured or, on the
// other side, nothing of meaning. e must come from Open, and have one peer and nothing in flight.
// After an error it is fit only to be closed.
func (l Loop) Run(ctx context.Context, e transport.Endpoint, local transport.Region, remote transport.Key) (time.Duration, error) {
	ep, _ := e.(*endpoint)
	r, _ := local.(*region)
	if ep == nil || r == nil || r.owner != ep || r.mr == nil || len(ep.peers) != 1 {
		return 0, errors.New("a loop in C needs a libfabric endpoint with one peer, and an open region of it")
	}
	limit, inject := ep.info.MaxTransfer, r.injectRMA
	if l.Sends {
		limit, inject = ep.info.MaxSend, r.injectSend
	}
	room := int(min(r.key.Length, remote.Length))
	if l.Size < 1 || l.Count < 1 || l.Window < 1 || l.Inbox < 0 || uint64(l.Size) > limit || l.Count > (room-l.Inbox)/l.Size {
		return 0, fmt.Errorf("%w: %d payloads of %d bytes on %s", errs.ErrOutOfRange, l.Count, l.Size, ep.info.Transport)
	}

	c := (*C.struct_wr_loop)(C.calloc(1, C.sizeof_struct_wr_loop))
	defer C.free(unsafe.Pointer(c))
	c.endpoint, c.peer = ep.c, ep.peers[0].address
	c.memory, c.descriptor = C.uintptr_t(r.start), r.descriptor
	c.remote_base, c.remote_key = C.uint64_t(remote.Base), C.uint64_t(remote.Token)
	c.inbox, c.size, c.count, c.inject = C.uint64_t(l.Inbox), C.uint64_t(l.Size), C.uint64_t(l.Count), C.uint64_t(inject)
	c.sends, c.leads, c.patience = C.bool(l.Sends), C.bool(l.Leads), C.int(l.Patience)
	c.notices_use_receives = ep.recvs != nil
	c.tx.size, c.rx.size = C.int(min(l.Window, len(ep.freeTx))), C.int(min(l.Receives(), len(ep.freeRx)))

	stopped := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		atomic.StoreInt32((*int32)(unsafe.Pointer(&c.cancelled)), 1)
		close(stopped)
	})
	var rc C.int
	if l.Bounce {
		rc = C.wr_loop_bounce(c)
	} else {
		rc = C.wr_loop_stream(c)
	}
	if !stop() {
		<-stopped
	}
	if rc != 0 {
		return 0, cmp.Or(context.Cause(ctx), error(&Error{Op: "the loop in C on " + ep.info.Transport, Code: int(-rc)}))
	}
	return time.Duration(c.elapsed_ns), nil
}
