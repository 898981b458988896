package bootstrap

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/warprail/warprail/internal/errs"
)

// The handshake is hello, challenge, proof, verdict. Each proof is an HMAC, under the token, of the
// prover's role and the first two messages, which hold a fresh nonce from each side. The guest
// proves first, so a stranger who connects gets nothing against which to guess the token.
//
// The hello carries an HMAC of its own. That admits nobody, but tells the listener at once that the
// connection is not a stranger's, and so must not be closed to make room for others.

const magic = "warprail"

// versions is the range of protocol versions that a build speaks.
type versions struct{ newest, oldest uint64 }

var ours = versions{newest: 2, oldest: 1}

// A job has the features that all of its members offer. Version 1 offers none.
const (
	featureMesh = 1 << iota // doors, heartbeats and Ask

	ourFeatures = featureMesh
)

func (v versions) overlaps(w versions) bool { return v.newest >= w.oldest && w.newest >= v.oldest }
func (v versions) String() string {
	return fmt.Sprintf("protocol version %d (minimum %d)", v.newest, v.oldest)
}

// Rank 0's verdicts on a guest.
const (
	verdictSeated     = iota
	verdictWrongToken // comes without a proof
	verdictRefused
	verdictOtherJob // the guest's rank lies beyond this job, and may belong to the next
)

var (
	errWrongToken = fmt.Errorf("%w: this process and the rendezvous hold different tokens", errs.ErrMismatch)
	errOtherJob   = errors.New("the job there has no such rank")
)

// claim is what a guest says of itself.
type claim struct {
	versions   versions
	rank, size uint64
	host       string
	features   uint64
}

func prove(token, role string, transcript []byte) []byte {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(role))
	mac.Write(transcript)
	return mac.Sum(nil)
}

// exchange sends a frame, and reads the reply that must follow.
func exchange(conn io.ReadWriter, frame []byte, reply kind) (message, error) {
	if _, err := conn.Write(frame); err != nil {
		return message{}, err
	}
	return expect(conn, reply)
}

func expect(r io.Reader, want kind) (message, error) {
	msg, err := readMessage(r, smallFrame)
	if err == nil && (msg.kind != want || (want == kindChallenge && string(msg.blobs[0]) != magic)) {
		err = msg.unexpected()
	}
	return msg, err
}

// helloBlobs is how many blobs precede a hello's HMAC.
const helloBlobs = 3

func helloFrame(token string, c claim) []byte {
	nums := []uint64{c.versions.newest, c.versions.oldest, c.rank, c.size, c.features}
	blobs := [][]byte{[]byte(magic), []byte(rand.Text()), []byte(c.host)}
	return frame(kindHello, nums, append(blobs, prove(token, "hello", frame(kindHello, nums, blobs...)))...)
}

// helloLog holds the HMACs of the authentic hellos that a listener has seen.
type helloLog struct{ seen sync.Map }

// authentic reports whether msg is a hello that a holder of the token has made, and is not a replay.
func (l *helloLog) authentic(msg message, tokenOf func(rank uint64) string) bool {
	if msg.kind != kindHello || len(msg.blobs) <= helloBlobs {
		return false
	}
	mac := prove(tokenOf(msg.nums[2]), "hello", frame(kindHello, msg.nums, msg.blobs[:helloBlobs]...))
	if !hmac.Equal(msg.blobs[helloBlobs], mac) {
		return false
	}
	_, replayed := l.seen.LoadOrStore(string(mac), nil)
	return !replayed
}

// introduce is the guest's side of the handshake. It returns nil once the guest has its seat.
func introduce(conn io.ReadWriter, token string, c claim) error {
	hello := helloFrame(token, c)
	challenge, err := exchange(conn, hello, kindChallenge)
	if err != nil {
		return err
	}
	transcript := append(hello, challenge.frame()...)
	verdict, err := exchange(conn, frame(kindProof, nil, prove(token, "guest", transcript)), kindVerdict)
	switch {
	case err != nil:
		return err
	case !hmac.Equal(verdict.blobs[0], prove(token, "host", transcript)):
		return errWrongToken
	case verdict.nums[0] == verdictOtherJob:
		return fmt.Errorf("%w: %w: %s", errOtherJob, errs.ErrMismatch, verdict.blobs[1])
	case verdict.nums[0] != verdictSeated:
		return fmt.Errorf("%w: %s", errs.ErrMismatch, verdict.blobs[1])
	}
	return nil
}

// only gives every rank the same token.
func only(token string) func(uint64) string { return func(uint64) string { return token } }

// challenge is the listener's side of the handshake, from the first message up to the verdict. It
// returns the claim of a guest that holds the token, and the proof to send with the verdict.
func challenge(conn io.ReadWriter, hello message, tokenOf func(rank uint64) string) (c claim, proof []byte, err error) {
	if hello.kind != kindHello || string(hello.blobs[0]) != magic {
		return claim{}, nil, hello.unexpected()
	}
	challenge := frame(kindChallenge, []uint64{ours.newest, ours.oldest}, []byte(magic), []byte(rand.Text()))
	answer, err := exchange(conn, challenge, kindProof)
	if err != nil {
		return claim{}, nil, err
	}
	transcript, token := append(hello.frame(), challenge...), tokenOf(hello.nums[2])
	if !hmac.Equal(answer.blobs[0], prove(token, "guest", transcript)) {
		return claim{}, nil, errWrongToken
	}
	n := hello.nums
	return claim{versions{n[0], n[1]}, n[2], n[3], string(hello.blobs[2]), hello.optional(4)}, prove(token, "host", transcript), nil
}

func verdictFrame(verdict uint64, proof []byte, reason string) []byte {
	return frame(kindVerdict, []uint64{verdict}, proof, []byte(reason))
}
