//go:build !noverbs

package verbs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/config"
)

// qpRole says whose receives a queue pair uses. A WriteImm uses up a receive, and must not take a caller's Recv.
type qpRole uint8

const (
	sendRole qpRole = iota // sends, and an ordered endpoint's plain writes; its receives are the caller's
	rmaRole                // other writes, and reads; its receives are the endpoint's own, for notices
	qpRoles                // how many there are
)

const (
	addressMagic = "verbs\x00\x02"
	helloMagic   = "wrv\x02"
	max24        = 1<<24 - 1 // queue pair and packet numbers have 24 bits
	maxMTU       = 5         // IBV_MTU_4096
)

// address is what an endpoint tells its peers.
type address struct {
	ID         uint64 // random, so that a later endpoint with the same queue pair numbers is not mistaken for it
	GID        [16]byte
	QPN        [qpRoles]uint32 // SRD's queue pairs; for RC, the one that takes hellos, twice
	QKey       uint32
	MaxMessage uint32 // the longest single transfer
	LID        uint16
	Network    network
	MTU        uint8 // an ibv_mtu
	ReadDepth  uint8 // how many reads it can have in flight, either way
}

// hello is the handshake's message. It describes the sender's side of one RC connection.
type hello struct {
	From, To uint64
	QPN, PSN uint32
	ECE      ece
	Index    uint8 // among the connections between the two
	Flags    uint8
}

// ece is a vendor's options for enhanced connection establishment, such as congestion control and selective
// retransmission. One side offers its own, and the other replies with those that both have.
type ece struct{ Vendor, Options uint32 }

const (
	helloReady      = 1 << iota // the sender's queue pair can receive
	helloWantsReply             // the sender waits for a hello with helloReady
)

func encode(magic string, value any) []byte {
	data, _ := binary.Append([]byte(magic), binary.BigEndian, value) // fails only for types of no fixed size
	return data
}

func decode(data []byte, magic string, value any) bool {
	body, found := bytes.CutPrefix(data, []byte(magic))
	n, err := binary.Decode(body, binary.BigEndian, value)
	return found && err == nil && n == len(body)
}

func parseAddress(data []byte) (a address, err error) {
	if !decode(data, addressMagic, &a) {
		return address{}, fmt.Errorf("these %d bytes are not the address of a verbs endpoint", len(data))
	}
	if a.Network < infiniBand || a.Network > efa || max(a.QPN[0], a.QPN[1]) > max24 || a.QKey >= 1<<31 ||
		a.MaxMessage == 0 || a.MTU < 1 || a.MTU > maxMTU || a.ReadDepth == 0 {
		return address{}, errors.New("the peer's address is damaged")
	}
	return a, nil
}

func parseHello(data []byte) (h hello, ok bool) {
	ok = decode(data, helloMagic, &h)
	return h, ok && h.Index <= config.MaxQueuePairs && max(h.QPN, h.PSN) <= max24 && h.Flags <= helloReady|helloWantsReply
}

func (a *address) String() string {
	if a.Network == infiniBand {
		return fmt.Sprintf("LID %d", a.LID)
	}
	return gid{value: a.GID}.ip().String()
}

// reaches says why a cannot talk to b.
func (a *address) reaches(b *address) error {
	if a.Network != b.Network {
		return fmt.Errorf("the peer is on %s, but this endpoint is on %s", b.Network, a.Network)
	}
	if a.Network == roceV2 && (gid{value: a.GID}).ip().Is4() != (gid{value: b.GID}).ip().Is4() {
		return fmt.Errorf("the peer's address %s and this endpoint's %s differ in IP version; set %s", b, a, config.EnvGIDIndex)
	}
	return nil
}
