//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

// MaxParts implements transport.PartWriter. On TCP each write is a system call and an acknowledgement.
func (e *endpoint) MaxParts() int {
	if e.closed || e.provider.name != "tcp" {
		return 1
	}
	return int(min(e.offer.tx_attr.iov_limit, e.offer.tx_attr.rma_iov_limit, C.WR_PARTS))
}

// WriteParts implements transport.PartWriter.
func (e *endpoint) WriteParts(op *transport.Op, from, to []transport.Part) (int, error) {
	if e.closed {
		return 0, opcheck.ErrClosedEndpoint
	}
	if op.Kind != transport.Write && op.Kind != transport.WriteImm {
		return 0, fmt.Errorf("operation kind %d is %w in parts", op.Kind, errs.ErrNotSupported)
	}
	local, ok := op.Local.(*region)
	if !ok {
		return 0, opcheck.ErrForeignRegion
	}
	length := setParts(&e.c.gather.from, from, e.MaxParts(), local.Length())
	if length == 0 || length > e.info.MaxTransfer || length != setParts(&e.c.gather.to, to, e.MaxParts(), op.Remote.Length) {
		return 0, fmt.Errorf("%w: a write of %d parts to %d, which are too many, too long, unequal or outside their regions", errs.ErrOutOfRange, len(from), len(to))
	}
	whole := [1]transport.Op{{
		Kind: op.Kind, Flags: transport.Delivered, Peer: op.Peer, Imm: op.Imm, ID: op.ID, Local: op.Local, Length: 1, Remote: op.Remote,
	}}
	e.c.gather.active = true
	n, err := e.Post(whole[:])
	e.c.gather.active = false
	return n, err
}

// setParts copies parts into list, and returns their length together. It returns zero if there are
// more than most, or if one is empty or lies outside a region of that size.
func setParts(list *C.struct_wr_parts, parts []transport.Part, most int, size uint64) (length uint64) {
	if len(parts) > most {
		return 0
	}
	list.count = C.size_t(len(parts))
	for i, part := range parts {
		if part.Length == 0 || !span.Within(part.Offset, part.Length, size) {
			return 0
		}
		list.offset[i], list.length[i] = C.uint64_t(part.Offset), C.uint64_t(part.Length)
		length += part.Length
	}
	return length
}
