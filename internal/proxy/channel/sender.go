package channel

import (
	"fmt"

	"github.com/warprail/warprail/internal/proxy/fifo"
)

// askEvery is the most messages that go by without a request for an acknowledgement.
const askEvery = 32

// Sender is the sending end of one channel. It numbers messages from 1, gives each its position, and
// says when to ask for an acknowledgement, which a target sends only on request.
type Sender struct {
	window     uint32
	maxUnacked int

	position uint32             // where the next message starts
	acked    uint32             // the target has applied all before it
	askedAt  uint32             // the position when an acknowledgement was last asked for
	ends     fifo.Queue[uint32] // of the messages in flight

	sent   uint64 // messages
	wanted uint64 // something waits for the acknowledgement of this many
	asked  uint64 // the acknowledgement of this many has been asked for
}

// HasRoom reports whether the window takes a message of that length. If not, an acknowledgement has
// been asked for already, since no message is longer than half the window.
func (s *Sender) HasRoom(length int) bool {
	return s.position-s.acked+uint32(length) <= s.window && s.ends.Len() < s.maxUnacked
}

// Want notes that something waits for the first n messages to be acknowledged. They need not be sent yet.
func (s *Sender) Want(n uint64) { s.wanted = max(s.wanted, n) }

// covered counts the messages whose acknowledgement has come, or will come unasked.
func (s *Sender) covered() uint64 { return max(s.asked, s.sent-uint64(s.ends.Len())) }

// ShouldAsk reports whether the next message should ask for an acknowledgement. last says that no other
// is ready to follow it.
func (s *Sender) ShouldAsk(length int, last bool) bool {
	unasked := min(s.position-s.askedAt, s.position-s.acked) + uint32(length)
	return last && s.sent < s.wanted || s.sent+1-s.covered() >= uint64(min(askEvery, s.maxUnacked/2)) || unasked >= s.window/4
}

// Sent notes that the next message has been posted.
func (s *Sender) Sent(length int) {
	s.position += uint32(length)
	s.ends.Push(s.position)
	s.sent++
}

// MustAsk reports whether an acknowledgement that is wanted would not come without a request.
func (s *Sender) MustAsk() bool { return s.covered() < min(s.wanted, s.sent) }

// Asked notes that a request to acknowledge all that is sent has been posted.
func (s *Sender) Asked() { s.asked, s.askedAt = s.sent, s.position }

// Acknowledge takes the target's position, which may be an old one, and returns how many more messages
// are now known to be applied.
func (s *Sender) Acknowledge(position uint32) (messages int, err error) {
	if !ahead(position, s.acked) {
		return 0, nil
	}
	if ahead(position, s.position) {
		return 0, fmt.Errorf("it acknowledged position %d of %d", position, s.position)
	}
	s.acked = position
	for s.ends.Len() > 0 && !ahead(*s.ends.At(0), position) {
		s.ends.Pop()
		messages++
	}
	return messages, nil
}
