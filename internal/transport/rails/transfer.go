package rails

import (
	"sync/atomic"

	"github.com/warprail/warprail/internal/transport"
)

const (
	depth = 2048 // operations in flight, receives aside
	batch = 32   // operations or completions handled in one call to a rail
)

// index names a transfer. It is also the ID of every operation that the rails run for that transfer.
type index uint16

type fragmentID struct {
	transfer index
	rail     uint8
}

// transfer is an accepted operation. While a rail has a fragment of it, that fragment belongs to the
// rail's user, which may be a worker; op and notifying are only read, and the rest stays the caller's.
type transfer struct {
	op        transport.Op // of a whole one, only Peer and ID
	whole     bool         // it went to the first rail as it was
	notifying bool         // a WriteImm's bytes have landed, and its one fragment is now the empty WriteImm
	left      int          // fragments that have not ended
	err       error
	failed    atomic.Bool // tells rails to drop the fragments that they have not started
	fragments [transport.MaxRails]fragment
}

// fragment is the part of a transfer that one rail carries.
type fragment struct {
	offset, length uint64
	err            error
	next           index // in a queue
}

// queue is a list of transfers, linked through their fragments for one rail.
type queue struct {
	head, tail index
	length     int
}

func (q *queue) push(all []transfer, rail int, i index) {
	q.length++
	if q.length == 1 {
		q.head = i
	} else {
		all[q.tail].fragments[rail].next = i
	}
	q.tail = i
}

func (q *queue) pop(all []transfer, rail int) index {
	i := q.head
	q.head = all[i].fragments[rail].next
	q.length--
	return i
}

// describe fills in the operation that a rail runs for its fragment, except for the peer and the ID.
func (t *transfer) describe(rail int, op *transport.Op) {
	whole, f := &t.op, &t.fragments[rail]
	op.Kind, op.Flags, op.Imm = whole.Kind, whole.Flags, whole.Imm
	op.Remote.Base, op.Remote.Token, op.Remote.Length = whole.Remote.Base, whole.Remote.Token, whole.Remote.Length
	if t.notifying {
		op.Local, op.Offset, op.Length, op.RemoteOffset = nil, 0, 0, whole.RemoteOffset
		return
	}
	if needsOneNotice(whole) {
		op.Kind, op.Flags = transport.Write, transport.Delivered
	}
	if rail > 0 {
		key := &whole.Remote.Further.Rails[rail-1]
		op.Remote.Base, op.Remote.Token = key.Base, key.Token
	}
	op.Local = nil
	if local, ok := whole.Local.(*region); ok { // an empty send has none
		op.Local = local.Handle[rail]
	}
	op.Offset, op.Length, op.RemoteOffset = whole.Offset+f.offset, f.length, whole.RemoteOffset+f.offset
}
