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
)

// Error is a failure that libfabric reported.
type Error struct {
	Op     string // the call or operation
	Code   int    // libfabric's code, positive
	Detail string // the provider's own account, if any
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
	switch e.Code {
	case C.FI_ECANCELED, C.FI_ECONNREFUSED, C.FI_ECONNRESET, C.FI_ECONNABORTED, C.FI_ENOTCONN,
		C.FI_ESHUTDOWN, C.FI_EHOSTUNREACH, C.FI_EHOSTDOWN, C.FI_ENETUNREACH, C.EPIPE:
		if target == errs.ErrPeerLost {
			return true
		}
	case C.FI_ENODATA, C.FI_ENOSYS, C.FI_EOPNOTSUPP:
		if target == errs.ErrNotSupported {
			return true
		}
	case C.FI_ETRUNC:
		return target == errs.ErrOutOfRange
	}
	return e.Code < C.FI_ERRNO_OFFSET && target == syscall.Errno(e.Code)
}
