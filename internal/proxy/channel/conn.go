// Package channel is the protocol state between this PE and one peer: the order, window and
// acknowledgements of each channel, the count of writes, the keepalive, and the peer's life cycle.
//
// It is plain state. It reads no clock, starts no goroutine and posts nothing: its caller says what has
// happened, and asks what is to be sent.
package channel

import (
	"math"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// FirstPosition lies just under the wrap, so that every channel soon crosses it.
const FirstPosition = math.MaxUint32 - 255

// ahead compares positions, which wrap.
func ahead(a, b uint32) bool { return int32(a-b) > 0 }

// Limits are the same at both ends.
type Limits struct {
	Window      uint32 // unacknowledged bytes in one channel; a power of two
	Message     int    // the longest message, header included; at most half the window
	SyncMessage int    // the longest message of a sync round, which may be longer
	Unacked     int    // the most messages in flight in one channel
	Writes      uint32 // the most counted writes that the target has yet to give credit for; a power of two
}

// Conn is the connection with one peer.
type Conn struct {
	Life
	Keepalive Keepalive
	Send      [wire.Channels]Sender
	Receive   [wire.Channels]Receiver
	Writer    Writer
	Tally     Tally
}

// NewConn returns a connection that has not been used.
func NewConn(limits Limits) (c Conn) {
	const first = FirstPosition
	for i := range wire.Channels {
		c.Send[i] = Sender{window: limits.Window, maxUnacked: limits.Unacked, position: first, acked: first, askedAt: first}
		c.Receive[i] = Receiver{limits: limits, received: first, applied: first, wanted: first, acked: first}
	}
	c.Writer.window, c.Tally.window = limits.Writes, limits.Writes
	return c
}

// Header returns the header of the next message on a channel, without its cookie and source. Every
// message acknowledges every channel.
func (c *Conn) Header(on wire.Channel, flags wire.Flags) wire.Header {
	h := wire.Header{Channel: on, Flags: flags, Position: c.Send[on].position}
	if flags&wire.Credit != 0 {
		h.Position = uint32(c.Tally.landed)
	}
	for i := range h.Acks {
		h.Acks[i] = c.Receive[i].applied
	}
	return h
}

// Posted notes that the fabric has taken a message with that header, and with records of that length.
func (c *Conn) Posted(h *wire.Header, length int) {
	for i, ack := range h.Acks {
		c.Receive[i].ackSent(ack)
	}
	if length > 0 {
		c.Send[h.Channel].Sent(length)
	}
	if h.Flags&wire.WantAck != 0 {
		c.Send[h.Channel].Asked()
	}
	if h.Flags&wire.Credit != 0 {
		c.Tally.credited = c.Tally.landed
	}
	c.Keepalive.posted(h.Flags)
}

// Heard notes that a message has come with that header, and with records of that length.
func (c *Conn) Heard(h *wire.Header, length int) {
	c.On(Contact, nil)
	c.Keepalive.heard(h.Flags)
	if h.Flags&wire.WantAck != 0 {
		c.Receive[h.Channel].WantAck(h.Position + uint32(length))
	}
	if h.Flags&wire.Credit != 0 {
		c.Writer.credit(h.Position)
	}
}

// Arrived returns what this PE has counted of the peer's work.
func (c *Conn) Arrived() (counts wire.Counts) {
	for i := range wire.Writes {
		counts[i] = c.Receive[i].messages
	}
	counts[wire.Writes] = c.Tally.landed
	return counts
}

// OwesAck reports whether the peer waits for an acknowledgement that this PE can give.
func (c *Conn) OwesAck() bool {
	for i := range c.Receive {
		if c.Receive[i].OwesAck() {
			return true
		}
	}
	return false
}
