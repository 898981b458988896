// Package opcheck holds the checks that every backend makes before it accepts an operation.
package opcheck

import (
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/transport"
)

// Reasons to refuse a call that depend on a backend's own state.
var (
	ErrClosedEndpoint = fmt.Errorf("the endpoint is %w", errs.ErrClosed)
	ErrForeignRegion  = errors.New("the local region belongs to another endpoint")
	ErrClosedRegion   = fmt.Errorf("the local region is %w", errs.ErrClosed)
)

// Op says why an endpoint with these limits and this many peers must refuse op.
// localSize is the size of op.Local, or zero if there is none.
func Op(op *transport.Op, localSize uint64, peers int, info *transport.Info) error {
	switch op.Kind {
	case transport.Write, transport.WriteImm, transport.Read:
		if !span.Within(op.RemoteOffset, op.Length, op.Remote.Length) {
			return outside("remote", op.RemoteOffset, op.Length, op.Remote.Length)
		}
		if op.Length > info.MaxTransfer {
			return tooLong("transfer", op.Length, info.MaxTransfer, info)
		}
	case transport.Send:
		if op.Length > info.MaxSend {
			return tooLong("send", op.Length, info.MaxSend, info)
		}
	case transport.Recv:
	default:
		return fmt.Errorf("operation kind %d is %w", op.Kind, errs.ErrNotSupported)
	}
	if !span.Within(op.Offset, op.Length, localSize) {
		return outside("local", op.Offset, op.Length, localSize)
	}
	if op.Kind != transport.Recv && uint64(op.Peer) >= uint64(peers) {
		return fmt.Errorf("peer %d is %w: %d are connected", op.Peer, errs.ErrOutOfRange, peers)
	}
	return nil
}

func outside(side string, offset, length, size uint64) error {
	return fmt.Errorf("%w: %d bytes at offset %d of a %s region of %d bytes",
		errs.ErrOutOfRange, length, offset, side, size)
}

func tooLong(what string, length, limit uint64, info *transport.Info) error {
	return fmt.Errorf("%w: a %s of %d bytes, where %s allows %d",
		errs.ErrOutOfRange, what, length, info.Transport, limit)
}
