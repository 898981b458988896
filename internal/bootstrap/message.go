package bootstrap

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/warprail/warprail/internal/config"
)

// A message travels as one frame: a 4-byte big-endian length, the kind, a counted list of numbers
// and a counted list of blobs. Counts, numbers and blob lengths are uvarints. Readers ignore fields
// beyond those they know, so that a later version can add some.
type message struct {
	kind  kind
	nums  []uint64
	blobs [][]byte
}

type kind byte

// The kinds, each with its numbers and then its blobs.
const (
	kindHello      kind = iota + 1 // version, oldest version, rank, size, and from version 2 on features; magic, nonce, host, optional HMAC
	kindChallenge                  // version, oldest version; magic, nonce
	kindProof                      // ; proof
	kindVerdict                    // verdict; proof, reason
	kindGiveUp                     // (a guest's deadline passed before the start)
	kindAbort                      // cause, rank concerned; reason
	kindStart                      // local rank, number of hosts, and from version 2 on the local size
	kindContribute                 // ; part
	kindResult                     // round; a part for each rank
	kindAsk                        // round
	kindMissing                    // round, each rank that has not contributed to it
	kindLeave                      // ; note
	kindLeft                       // rank, rounds it contributed to; note
	kindDied                       // rank, rounds it contributed to; reason

	// From version 2 on.
	kindCard   // version, oldest version; public key, host, networks
	kindDoor   // ; the address at which the sender listens
	kindSeated // number of hosts, the job's features; salt, the mesh's sealed key
	kindRoster // the ranks in line; each rank's door

	// The mesh's.
	kindKnown    // ; a bit for each rank whose going the sender knows of
	kindGone     // rank, how; note or reason
	kindTold     // (everybody has been sent the receiver's note)
	kindPing     // epoch
	kindPong     // that epoch
	kindQuestion // from, to, number; question
	kindAnswer   // from, to, the question's number; answer
	kindParcel   // from, length of the facts that follow; their digest, proof
)

// leastFields gives the fields that each kind must have.
var leastFields = map[kind]struct{ nums, blobs int }{
	kindHello: {4, 3}, kindChallenge: {2, 2}, kindProof: {0, 1}, kindVerdict: {1, 2},
	kindGiveUp: {0, 0}, kindAbort: {2, 1}, kindStart: {2, 0},
	kindContribute: {0, 1}, kindResult: {1, 1}, kindAsk: {1, 0}, kindMissing: {2, 0},
	kindLeave: {0, 1}, kindLeft: {2, 1}, kindDied: {2, 1},
	kindCard: {2, 3}, kindDoor: {0, 1}, kindSeated: {2, 2}, kindRoster: {1, 1},
	kindKnown: {0, 1}, kindGone: {2, 1}, kindTold: {0, 0}, kindPing: {1, 0}, kindPong: {1, 0},
	kindQuestion: {3, 1}, kindAnswer: {3, 1}, kindParcel: {2, 2},
}

const (
	lengthBytes = 4
	maxFields   = 2 * config.MaxPEs
	smallFrame  = 4096                 // limit for the handshake
	partFrame   = MaxPart + smallFrame // limit for a frame with one part
)

var errProtocol = errors.New("not warprail's rendezvous protocol")

func (m message) unexpected() error {
	return fmt.Errorf("%w: unexpected message of kind %d", errProtocol, m.kind)
}

// frame encodes a message.
func frame(k kind, nums []uint64, blobs ...[]byte) []byte {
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

func (m message) frame() []byte { return frame(m.kind, m.nums, m.blobs...) }

// optional returns a number that older builds do not send, and for them 0.
func (m message) optional(i int) uint64 {
	if i < len(m.nums) {
		return m.nums[i]
	}
	return 0
}

// readMessage reads one frame of at most limit bytes. Its memory grows with the bytes that arrive,
// not with the length that is claimed.
func readMessage(r io.Reader, limit int) (message, error) {
	var head [lengthBytes]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return message{}, err
	}
	length := int64(binary.BigEndian.Uint32(head[:]))
	if length > int64(limit) {
		return message{}, fmt.Errorf("%w: a frame of %d bytes, where the limit is %d", errProtocol, length, limit)
	}
	if length <= smallFrame {
		body := make([]byte, length)
		if _, err := io.ReadFull(r, body); errors.Is(err, io.ErrUnexpectedEOF) {
			return message{}, io.EOF
		} else if err != nil {
			return message{}, err
		}
		return decode(body)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, length); err != nil {
		return message{}, err
	}
	return decode(body.Bytes())
}

// decode parses a frame without its length. The blobs point into body.
func decode(body []byte) (message, error) {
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
	m := message{kind: kind(next(127))}
	for range next(maxFields) {
		m.nums = append(m.nums, next(^uint64(0)))
	}
	for range next(maxFields) {
		n := next(MaxPart)
		if n > uint64(len(body)) {
			malformed = true
			break
		}
		m.blobs, body = append(m.blobs, body[:n:n]), body[n:]
	}
	least, known := leastFields[m.kind]
	if malformed || !known || len(body) > 0 || len(m.nums) < least.nums || len(m.blobs) < least.blobs {
		return message{}, fmt.Errorf("%w: malformed message of kind %d", errProtocol, m.kind)
	}
	return m, nil
}
