//go:build !nofabric

package fabric

/*
#include <rdma/fi_errno.h>
#include "library.h"
*/
import "C"

import (
	"fmt"
	"syscall"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// Error is a failure that libfabric reported.
type Error struct {
	Op     string // the call or operation
	Code   int    // libfabric's code, positive
	Detail string // the provider's own account, if any

	sentinel error // what the provider's own code stands for
}

var sentinels = map[int]error{
	C.FI_ECANCELED:    errs.ErrPeerLost,
	C.FI_ECONNREFUSED: errs.ErrPeerLost,
	C.FI_ECONNRESET:   errs.ErrPeerLost,
	C.FI_ECONNABORTED: errs.ErrPeerLost,
	C.FI_ENOTCONN:     errs.ErrPeerLost,
	C.FI_ESHUTDOWN:    errs.ErrPeerLost,
	C.FI_EHOSTUNREACH: errs.ErrPeerLost,
	C.FI_EHOSTDOWN:    errs.ErrPeerLost,
	C.FI_ENETUNREACH:  errs.ErrPeerLost,
	C.FI_ENETDOWN:     errs.ErrPeerLost,
	C.EPIPE:           errs.ErrPeerLost,
	C.FI_ENODATA:      errs.ErrNotSupported,
	C.FI_ENOSYS:       errs.ErrNotSupported,
	C.FI_EOPNOTSUPP:   errs.ErrNotSupported,
	C.FI_ENODEV:       errs.ErrNotSupported,
	C.FI_ENOPROTOOPT:  errs.ErrNotSupported,
	C.FI_EBADFLAGS:    errs.ErrNotSupported,
	C.FI_ETRUNC:       errs.ErrOutOfRange,
	C.FI_EMSGSIZE:     errs.ErrOutOfRange,
	C.FI_ETIMEDOUT:    errs.ErrTimeout,
}

// verbsStatuses maps the ibv_wc_status behind the verbs provider's FI_EIO.
var verbsStatuses = map[int]error{
	1:  errs.ErrOutOfRange, // a message longer than its buffer
	10: errs.ErrOutOfRange, // the peer refused the key or the range
	12: errs.ErrPeerLost,   // no answer, after every retry
}

// Error gives the operation, the cause and the raw code.
func (e *Error) Error() string {
	text := fmt.Sprintf("%s: %s (libfabric error %d)", e.Op, C.GoString(C.wr_strerror(C.int(e.Code))), e.Code)
	if e.Code == C.FI_ECANCELED {
		text += ": the connection broke, or the peer refused the key"
	}
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// Is matches the sentinel that the code stands for, and the errno that it mirrors.
func (e *Error) Is(target error) bool {
	if target != nil && (target == e.sentinel || target == sentinels[e.Code]) {
		return true
	}
	return e.Code < C.FI_ERRNO_OFFSET && target == syscall.Errno(e.Code)
}

var kindNames = [...]string{
	transport.Write:    "write",
	transport.WriteImm: "write with immediate",
	transport.Read:     "read",
	transport.Send:     "send",
	transport.Recv:     "receive",
}

// describe names the operation in an error.
func (s slot) describe(device string) string {
	if s.kind == transport.Recv {
		return "receive on " + device
	}
	return fmt.Sprintf("%s, peer %d, on %s", kindNames[s.kind], s.peer, device)
}
