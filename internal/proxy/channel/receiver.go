package channel

import (
	"fmt"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// Receiver is the receiving end of one channel. It restores the order in which messages were sent, and
// tracks how far they have been applied and acknowledged.
type Receiver struct {
	limits   Limits
	received uint32 // everything before it has been passed on
	applied  uint32
	wanted   uint32 // the origin waits to hear of everything before it
	acked    uint32
	messages uint64 // that have been applied

	// Messages that cannot be applied at once wait here, each at its distance from base within the window, so that
	// receive buffers go straight back to the fabric. An empty store is filled from its start again, so a channel
	// with little in flight keeps to a few pages, which are mapped and in the cache.
	store []byte
	base  uint32
	early map[uint32]uint32 // position to length, for those that overtook others or are held
}

// WantAck notes that the origin waits to hear when all before a position has been applied.
func (r *Receiver) WantAck(position uint32) {
	if ahead(position, r.wanted) {
		r.wanted = position
	}
}

// Receive takes a message's records, and returns them if they are the next in order and due. Otherwise
// it keeps a copy for Peek, and returns nil. With retain, what it returns is a copy too. A copy is valid
// until it has been applied.
func (r *Receiver) Receive(position uint32, records wire.Records, due, retain bool) (wire.Records, error) {
	window, length := r.limits.Window, uint32(len(records))
	if position-r.received >= window || position+length-r.applied > window {
		return nil, fmt.Errorf("it sent positions %d to %d, outside the window from %d", position, position+length, r.received)
	}
	held := position != r.received || !due
	if held || retain {
		if r.store == nil {
			r.store, r.early = make([]byte, int(window)+max(r.limits.Message, r.limits.SyncMessage)), map[uint32]uint32{}
		}
		if r.applied == r.received && len(r.early) == 0 {
			r.base = r.received
		}
		kept := r.stored(position, length)
		copy(kept, records)
		records = kept
	}
	if held {
		r.early[position] = length
		return nil, nil
	}
	r.received += length
	return records, nil
}

func (r *Receiver) stored(position, length uint32) []byte {
	return r.store[(position-r.base)%r.limits.Window:][:length]
}

// Peek returns the next message in order if Receive has kept it, or else nil.
func (r *Receiver) Peek() wire.Records {
	if len(r.early) == 0 {
		return nil
	}
	length, ok := r.early[r.received]
	if !ok {
		return nil
	}
	return r.stored(r.received, length)
}

// Pass passes on the message that Peek has returned.
func (r *Receiver) Pass() {
	length := r.early[r.received]
	delete(r.early, r.received)
	r.received += length
}

// End is the position after the last message that has been passed on.
func (r *Receiver) End() uint32 { return r.received }

// Applied notes that the oldest message that was passed on has been applied, and ends at that position.
func (r *Receiver) Applied(end uint32) {
	r.applied = end
	r.messages++
}

// OwesAck reports whether the origin waits for news that there is.
func (r *Receiver) OwesAck() bool { return r.applied != r.acked && ahead(r.wanted, r.acked) }

// ackSent notes that an acknowledgement of that position has been posted.
func (r *Receiver) ackSent(position uint32) {
	r.acked = position
	if !ahead(r.wanted, position) {
		r.wanted = position // keeps it within reach of the wrapping comparison
	}
}
