// Package protocol is what the bootstrap's TCP connections carry: framed messages, the handshake that
// authenticates a connection and compares versions, and a link that sends without blocking.
package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/warprail/warprail/internal/config"
)

// Message travels as one frame: a 4-byte big-endian length, the kind, a counted list of numbers and a
// counted list of blobs. Counts, numbers and blob lengths are uvarints. Readers ignore extra fields.
type Message struct {
	Kind  Kind
	Nums  []uint64
	Blobs [][]byte
}

// Kind says what a message means.
type Kind byte

// The kinds. Each comment lists the message's numbers, and after a semicolon its blobs.
const (
	// The handshake, and the first message of a rendezvous over an external all-gather. These five keep
	// their values and leading fields in every version, so that any two builds can name each other's.

	KindHello     Kind = 1  // version, minimum version, rank, size; magic, nonce, host ID, HMAC
	KindChallenge Kind = 2  // version, minimum version; magic, nonce
	KindProof     Kind = 3  // ; proof
	KindStatus    Kind = 4  // a Status; proof, reason
	KindRankInfo  Kind = 15 // version, minimum version; public key, digest of the host ID, networks

	// The rendezvous, between rank 0 and each other rank.

	KindTimeout Kind = 5  // (the sender's deadline passed before the job started)
	KindAbort   Kind = 6  // cause, rank concerned; reason
	KindStart   Kind = 7  // local rank, local size
	KindAddress Kind = 16 // ; the address at which the sender listens
	KindListen  Kind = 17 // number of hosts; salt, the mesh's masked key
	KindRoster  Kind = 18 // the ranks in hub order; each rank's address

	// The all-gather, between each rank and the coordinator.

	KindContribute   Kind = 8  // ; part
	KindResult       Kind = 9  // round; a part for each rank
	KindQueryMissing Kind = 10 // round
	KindMissing      Kind = 11 // round, each rank that has not contributed to it
	KindLeave        Kind = 12 // ; note
	KindLeft         Kind = 13 // rank, rounds it contributed to; note
	KindDied         Kind = 14 // rank, rounds it contributed to; reason

	// The membership mesh.

	KindKnown    Kind = 19 // ; a bit for each rank whose departure the sender knows of
	KindNotice   Kind = 20 // rank, cause of its departure; note or reason
	KindFinAck   Kind = 21 // (every member has been sent the receiver's FIN)
	KindPing     Kind = 22 // epoch
	KindPong     Kind = 23 // that epoch
	KindQuery    Kind = 24 // from, to, query ID; request
	KindResponse Kind = 25 // from, to, query ID; response
	KindOneWay   Kind = 26 // from, length of the notices that follow; their digest, proof
)

// minFields gives the fields that a message of each kind must have. Decode checks them, so handlers
// index these fields freely.
var minFields = map[Kind]struct{ nums, blobs int }{
	KindHello: {4, 3}, KindChallenge: {2, 2}, KindProof: {0, 1}, KindStatus: {1, 2}, KindRankInfo: {2, 3},
	KindTimeout: {0, 0}, KindAbort: {2, 1}, KindStart: {2, 0},
	KindAddress: {0, 1}, KindListen: {1, 2}, KindRoster: {1, 1},
	KindContribute: {0, 1}, KindResult: {1, 1}, KindQueryMissing: {1, 0}, KindMissing: {2, 0},
	KindLeave: {0, 1}, KindLeft: {2, 1}, KindDied: {2, 1},
	KindKnown: {0, 1}, KindNotice: {2, 1}, KindFinAck: {0, 0}, KindPing: {1, 0}, KindPong: {1, 0},
	KindQuery: {3, 1}, KindResponse: {3, 1}, KindOneWay: {2, 2},
}

// Size limits, in bytes.
const (
	MaxBlob    = 256 << 10            // one blob
	SmallFrame = 4096                 // a frame of the handshake
	BlobFrame  = MaxBlob + SmallFrame // a frame with one large blob
)

const (
	lengthBytes = 4
	maxFields   = 2 * config.MaxPEs
)

// ErrProtocol says that the other end sent something malformed or out of turn.
var ErrProtocol = errors.New("not warprail's rendezvous protocol")

// Unexpected returns the error for a message that its receiver cannot accept.
func (m Message) Unexpected() error {
	return fmt.Errorf("%w: unexpected message of kind %d", ErrProtocol, m.Kind)
}

// Frame encodes a message.
func Frame(k Kind, nums []uint64, blobs ...[]byte) []byte {
	b := append(make([]byte, lengthBytes, 64), byte(k))
	b = binary.AppendUvarint(b, uint64(len(nums)))
	for _, n := range nums {
		b = binary.AppendUvarint(b, n)
	}
	b = binary.AppendUvarint(b, uint64(len(blobs)))
	for _, blob := range blobs {
		b = append(binary.AppendUvarint(b, uint64(len(blob))), blob...)
	}
	binary.BigEndian.PutUint32(b, uint32(len(b)-lengthBytes))
	return b
}

// Frame encodes m.
func (m Message) Frame() []byte { return Frame(m.Kind, m.Nums, m.Blobs...) }

// Read reads one frame of at most limit bytes. It allocates for the bytes that arrive, not for the
// length that the frame announces.
func Read(r io.Reader, limit int) (Message, error) {
	var head [lengthBytes]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Message{}, err
	}
	length := int64(binary.BigEndian.Uint32(head[:]))
	if length > int64(limit) {
		return Message{}, fmt.Errorf("%w: a frame of %d bytes, where the limit is %d", ErrProtocol, length, limit)
	}
	if length <= SmallFrame {
		body := make([]byte, length)
		if _, err := io.ReadFull(r, body); errors.Is(err, io.ErrUnexpectedEOF) {
			return Message{}, io.EOF
		} else if err != nil {
			return Message{}, err
		}
		return decodeBody(body)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, length); err != nil {
		return Message{}, err
	}
	return decodeBody(body.Bytes())
}

// Decode parses a frame that Frame has made in this process. The message shares no memory with it.
func Decode(frame []byte) (Message, error) { return decodeBody(bytes.Clone(frame[lengthBytes:])) }

// decodeBody parses a frame without its length. The blobs point into body.
func decodeBody(body []byte) (Message, error) {
	malformed := false
	next := func(limit uint64) uint64 {
		v, n := binary.Uvarint(body)
		if n <= 0 || v > limit {
			malformed, body = true, nil
			return 0
		}
		body = body[n:]
		return v
	}
	m := Message{Kind: Kind(next(127))}
	for range next(maxFields) {
		m.Nums = append(m.Nums, next(^uint64(0)))
	}
	for range next(maxFields) {
		n := next(MaxBlob)
		if n > uint64(len(body)) {
			malformed = true
			break
		}
		m.Blobs, body = append(m.Blobs, body[:n:n]), body[n:]
	}
	least, known := minFields[m.Kind]
	if malformed || !known || len(body) > 0 || len(m.Nums) < least.nums || len(m.Blobs) < least.blobs {
		return Message{}, fmt.Errorf("%w: malformed message of kind %d", ErrProtocol, m.Kind)
	}
	return m, nil
}
