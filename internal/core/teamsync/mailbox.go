package teamsync

import (
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// mailboxes holds what has come from one PE over the network. A round's sync message and data stay until that PE
// sends to the same mailbox again, two rounds later, which it cannot do before this PE has entered the round between.
// There are mailboxes up to the highest that has been used.
type mailboxes []mailbox

type mailbox struct {
	round   uint64 // for which something has come last, if only empty data
	message []byte // empty until it has come
	data    []byte // what has come while there was no landing

	borrowed bool   // data is in one of the table's spare buffers
	own      []byte // the mailbox's own buffer meanwhile

	// The caller's memory that the data of the round awaited has yet to fill; nil if it has given none.
	landing []byte
	awaited uint64
}

const _ = uint(wire.SyncBoxes - 2*ipc.Slots) // the wire can name both mailboxes of every slot

func boxOf(slot int, side uint64) uint64 { return 2*uint64(slot) + side }

// at returns a mailbox, which is valid until the next call.
func (m *mailboxes) at(box uint64) *mailbox {
	if lacking := int(box) + 1 - len(*m); lacking > 0 {
		*m = append(*m, make(mailboxes, lacking)...)
	}
	return &(*m)[box]
}

// store keeps a copy of a sync message, or with wire.SyncData in box, of the next data. Data that outgrows the
// mailbox's own buffer takes one from lender, unless that is nil.
func (m *mailboxes) store(box, round uint64, bytes []byte, lender *spareBuffers) {
	b := m.at(box &^ wire.SyncData)
	if b.round != round {
		b.round, b.message, b.data = round, b.message[:0], b.data[:0]
	}
	switch {
	case box&wire.SyncData == 0:
		b.message = append(b.message[:0], bytes...)
	case b.landing != nil && b.awaited == round:
		b.landing = b.landing[copy(b.landing, bytes):]
	default:
		if lender != nil && !b.borrowed && len(b.data)+len(bytes) > cap(b.data) {
			b.borrowed, b.own, b.data = true, b.data, append(lender.get(), b.data...)
		}
		b.data = append(b.data, bytes...)
	}
}

// dataOf returns what the mailbox keeps of a round's data.
func (b *mailbox) dataOf(round uint64) []byte {
	if b.round != round {
		return nil
	}
	return b.data
}

// find returns the mailbox that has something for a round of the team in that slot, or nil.
func (m *mailboxes) find(slot int, round uint64) *mailbox {
	for box := boxOf(slot, 0); box <= boxOf(slot, 1) && box < uint64(len(*m)); box++ {
		if b := &(*m)[box]; b.round == round {
			return b
		}
	}
	return nil
}

// message returns the PE's sync message for a round of the team in that slot, or nil.
func (m *mailboxes) message(slot int, round uint64) []byte {
	if b := m.find(slot, round); b != nil && len(b.message) > 0 {
		return b.message
	}
	return nil
}

// release frees the memory that a slot's data has taken.
func (m *mailboxes) release(slot int) {
	for box := boxOf(slot, 0); box <= boxOf(slot, 1) && box < uint64(len(*m)); box++ {
		(*m)[box].data = nil
	}
}
