package rails

import (
	"sync/atomic"

	"github.com/warprail/warprail/internal/transport"
)

const (
	depth = 2048 // operations in flight, receives aside
	batch = 32   // operations or completions handled in one call to a rail
)

// index names a transfer. It is the ID of all that rails are given for it.
type index uint16

type pieceID struct {
	transfer index
	rail     uint8
}

// transfer is an accepted operation. While a lane has a piece of it, that piece is the lane's, op and
// announcing are only read, and the rest stays the caller's.
type transfer struct {
	op         transport.Op // of a whole one, only Kind, Peer and ID
	whole      bool         // it went to the first rail as it was
	announcing bool         // its bytes have landed, and its piece is now the notice
	left       int          // pieces that have not ended
	err        error
	failed     atomic.Bool // tells lanes to drop the pieces that they have not started
	pieces     [transport.MaxRails]piece
}

type piece struct {
	offset, length uint64
	err            error
	next           index // in a queue
}

// queue is a list of transfers, linked through their pieces for one rail.
type queue struct {
	head, tail index
	length     int
}

func (q *queue) push(all []transfer, rail int, i index) {
	if q.length++; q.length == 1 {
		q.head = i
	} else {
		all[q.tail].pieces[rail].next = i
	}
	q.tail = i
}

func (q *queue) pop(all []transfer, rail int) index {
	i := q.head
	q.head = all[i].pieces[rail].next
	q.length--
	return i
}

// describe gives the operation that a rail runs for its piece, but for the peer and the ID.
func (t *transfer) describe(rail int, op *transport.Op) {
	whole, p := &t.op, &t.pieces[rail]
	op.Kind, op.Flags, op.Imm = whole.Kind, whole.Flags, whole.Imm
	op.Remote.Base, op.Remote.Token, op.Remote.Length = whole.Remote.Base, whole.Remote.Token, whole.Remote.Length
	if t.announcing {
		op.Local, op.Offset, op.Length, op.RemoteOffset = nil, 0, 0, whole.RemoteOffset
		return
	}
	if whole.Kind == transport.WriteImm {
		op.Kind, op.Flags = transport.Write, transport.Delivered
	}
	if rail > 0 {
		key := &whole.Remote.Further.Rails[rail-1]
		op.Remote.Base, op.Remote.Token = key.Base, key.Token
	}
	op.Local = whole.Local.(*region).parts[rail]
	op.Offset, op.Length, op.RemoteOffset = whole.Offset+p.offset, p.length, whole.RemoteOffset+p.offset
}
