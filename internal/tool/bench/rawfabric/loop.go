//go:build !nofabric

package rawfabric

/*
#include "loop.h"
*/
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// Run takes this side's part in the loop, and returns the time that the leader measured or, on the
// other side, nothing of meaning. e must come from fabric.Open, and have one peer and nothing in
// flight. After an error it is fit only to be closed.
func (l Loop) Run(ctx context.Context, e transport.Endpoint, local transport.Region, remote transport.Key) (time.Duration, error) {
	raw, err := fabric.Unwrap(e, local)
	if err != nil {
		return 0, err
	}
	info := e.Info()
	limit := info.MaxTransfer
	if l.Sends {
		limit = info.MaxSend
	}
	room := int(min(local.Key().Length, remote.Length))
	if l.Size < 1 || l.Count < 1 || l.Window < 1 || l.RecvOffset < 0 || uint64(l.Size) > limit || l.Count > (room-l.RecvOffset)/l.Size {
		return 0, fmt.Errorf("%w: %d payloads of %d bytes on %s", errs.ErrOutOfRange, l.Count, l.Size, info.Transport)
	}

	c := (*C.struct_raw_loop)(C.calloc(1, C.sizeof_struct_raw_loop))
	defer C.free(unsafe.Pointer(c))
	attach(&c.link, raw, remote)
	c.contexts = (*C.struct_fi_context2)(raw.Contexts)
	c.recv_offset, c.size, c.count = C.uint64_t(l.RecvOffset), C.uint64_t(l.Size), C.uint64_t(l.Count)
	c.sends, c.leads, c.yield_after = C.bool(l.Sends), C.bool(l.Leads), C.int(l.YieldAfter)
	c.immediate_uses_receive = C.bool(raw.ImmediateUsesReceive)
	c.tx.size = C.int(min(l.Window, raw.TransmitDepth, C.RAW_CONTEXTS))
	c.rx.size = C.int(min(l.Receives(), raw.ReceiveDepth, C.RAW_CONTEXTS))

	stop := cancelWith(ctx, &c.link)
	defer stop()
	var rc C.int
	if l.Bounce {
		rc = C.raw_loop_bounce(c)
	} else {
		rc = C.raw_loop_stream(c)
	}
	if rc != 0 {
		return 0, cmp.Or(context.Cause(ctx), error(&fabric.Error{Op: "the loop in C on " + info.Transport, Code: int(-rc)}))
	}
	return time.Duration(c.link.elapsed_ns), nil
}
