//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// callError is a call that rdma-core refused.
type callError struct {
	call  string
	errno syscall.Errno
}

func check(call string, rc C.int) error {
	if rc == 0 {
		return nil
	}
	return &callError{call, syscall.Errno(rc)}
}

func (e *callError) Error() string { return e.call + ": " + e.errno.Error() }
func (e *callError) Unwrap() error { return e.errno }

func (e *callError) Is(target error) bool {
	switch e.errno {
	case unix.EOPNOTSUPP, unix.ENOSYS, unix.EPROTONOSUPPORT:
		return target == errs.ErrNotSupported
	case unix.ETIMEDOUT, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.ENETDOWN: // RoCE looks for the peer's MAC address
		return target == errs.ErrPeerLost
	}
	return false
}

// statusError is a failed work completion.
type statusError struct {
	text           string
	status, vendor uint32
}

func (p *port) statusError(wc *C.struct_ibv_wc) *statusError {
	return &statusError{C.GoString(C.vb_status(p.c.lib, C.int(wc.status))), uint32(wc.status), uint32(wc.vendor_err)}
}

func (e *statusError) Error() string {
	advice, _ := e.meaning()
	return fmt.Sprintf("%s (status %d, vendor error %#x)%s", e.text, e.status, e.vendor, advice)
}

func (e *statusError) Is(target error) bool {
	_, sentinel := e.meaning()
	return target == sentinel
}

func (e *statusError) meaning() (advice string, sentinel error) {
	switch e.status {
	case C.IBV_WC_RETRY_EXC_ERR, C.IBV_WC_RESP_TIMEOUT_ERR, C.IBV_WC_RNR_RETRY_EXC_ERR:
		return ": the peer has gone, or the link to it is cut; check the port with `rdma link`", errs.ErrPeerLost
	case C.IBV_WC_WR_FLUSH_ERR, C.IBV_WC_REM_ABORT_ERR, C.IBV_WC_REM_OP_ERR,
		C.IBV_WC_REM_INV_RD_REQ_ERR: // EFA's word for a queue pair that no longer exists
		return ": the connection has ended", errs.ErrPeerLost
	case C.IBV_WC_REM_ACCESS_ERR:
		return ": the peer refused the key or the range", errs.ErrOutOfRange
	case C.IBV_WC_LOC_LEN_ERR, C.IBV_WC_REM_INV_REQ_ERR:
		return ": a message may be longer than the buffer posted for it", errs.ErrOutOfRange
	case C.IBV_WC_LOC_PROT_ERR, C.IBV_WC_LOC_ACCESS_ERR:
		return ": the memory is not registered", errs.ErrOutOfRange
	}
	return "", nil
}

var kindNames = [...]string{
	transport.Write:    "write to",
	transport.WriteImm: "write with immediate to",
	transport.Read:     "read from",
	transport.Send:     "send to",
}

// operationError names the operation, the peer and the device in the error of an operation.
func (p *port) operationError(to *peer, kind transport.Kind, cause error) error {
	return fmt.Errorf("%s peer %d (%s) over %s: %w", kindNames[kind], to.number, &to.address, p.info.Device, cause)
}
