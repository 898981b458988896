// Package wire is the format of the messages between proxies.
//
// A message is a Header and then records. Between two PEs there are four channels in each
// direction. A message's position in its channel lets the target restore the order, and the target
// acknowledges each channel up to the byte that it has applied. All integers are little-endian,
// as is every host that CUDA runs on.
//
// A new kind of record is declared in record.go, with the channels that may carry it, and is given its
// shape and its spans in records.go. Package apply then stores it, or package rma acts on it.
// docs/internals.md lists every place.
package wire

import (
	"encoding/binary"
	"fmt"
)

// Version changes whenever the format does. A build works with those from Oldest on.
const (
	Version = 10
	Oldest  = 10
)

// Channel is one ordered stream of records.
type Channel uint8

// The channels are separate so that host-heap traffic never waits behind a GPU copy.
const (
	Host      Channel = iota // for the host heap
	Deferred                 // signals for the host heap that wait for a GPU copy
	Device                   // for the device heap
	Responses                // the results of gets and atomics
	// Channels counts them.
	Channels = 4
)

// Flags are a message's requests.
type Flags uint8

// The flags.
const (
	// WantAck asks for an acknowledgement once the channel is applied up to this message's end.
	WantAck Flags = 1 << iota
	// FIN says that the sender is closing, and that its acknowledgements are final.
	FIN
	// Reset says that the sender has given up on the target after an error.
	Reset
	// Ping asks for any message in return, as a sign of life.
	Ping
	// Credit says that the sender has counted the target's writes up to the header's Position. Such a
	// message has no records.
	Credit
)

// HeaderSize is a header's length in bytes.
const HeaderSize = 32

// Header starts every message. One with no records has no place in the channel's order.
type Header struct {
	Cookie   uint64 // the target's secret, which only the members of its job have been given
	Source   uint16 // the sender's rank
	Channel  Channel
	Flags    Flags
	Position uint32           // of the first record in the channel; it wraps
	Acks     [Channels]uint32 // how far the sender has applied the opposite channels
}

var le = binary.LittleEndian

// Put writes the header at the start of b.
func (h *Header) Put(b []byte) {
	le.PutUint64(b, h.Cookie)
	le.PutUint32(b[8:], uint32(h.Source)|uint32(h.Channel)<<16|uint32(h.Flags)<<24)
	le.PutUint32(b[12:], h.Position)
	for i, ack := range h.Acks {
		le.PutUint32(b[16+4*i:], ack)
	}
}

// Parse splits a message into its header and its records, which are not yet checked.
func Parse(message []byte) (h Header, records Records, err error) {
	if len(message) < HeaderSize || len(message)%8 != 0 {
		return h, nil, fmt.Errorf("malformed message: %d bytes long", len(message))
	}
	h = Header{
		Cookie:   le.Uint64(message),
		Source:   le.Uint16(message[8:]),
		Channel:  Channel(message[10]),
		Flags:    Flags(message[11]),
		Position: le.Uint32(message[12:]),
	}
	for i := range h.Acks {
		h.Acks[i] = le.Uint32(message[16+4*i:])
	}
	credit := h.Flags&Credit != 0
	if h.Channel >= Channels || !credit && h.Position%8 != 0 || credit && (len(message) > HeaderSize || h.Flags&WantAck != 0) {
		return h, nil, fmt.Errorf("malformed message: channel %d, position %d", h.Channel, h.Position)
	}
	return h, message[HeaderSize:], nil
}
