package protocol

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// The handshake is four messages: hello, challenge, proof, status. Each side proves that it holds the
// token with an HMAC of its role and the first two messages, which hold a fresh nonce from each side.
// The client proves first, so a stranger who connects gets nothing against which to guess the token.
//
// The hello carries an HMAC of its own. That admits nobody, but tells the server at once that the
// connection is not a stranger's, and so must not be closed to make room for others.

// HandshakeTimeout is how long a server waits for a client's proof. A client that is too slow tries again.
const HandshakeTimeout = 10 * time.Second

// These strings are the same in every version. If they differed, a peer of another version would be
// told that its token is wrong.
const (
	magic       = "warprail"
	labelHello  = "hello"
	labelClient = "guest"
	labelServer = "host"
)

// Status is the server's last message of the handshake.
type Status uint64

// The statuses.
const (
	StatusAdmitted   Status = iota
	StatusWrongToken        // comes without the server's proof
	StatusRefused
	StatusOtherJob // the client's rank lies beyond this job, and may belong to the next at this address
)

// Errors of the handshake.
var (
	ErrWrongToken = fmt.Errorf("%w: this process and the rendezvous hold different tokens", errs.ErrMismatch)
	ErrOtherJob   = errors.New("the job there has no such rank")
)

// Hello is what a client says of itself.
type Hello struct {
	Versions   Versions
	Rank, Size uint64
	HostID     string
}

// NewHello returns the hello of a rank of this build.
func NewHello(rank, size int, hostID string) Hello {
	return Hello{Current, uint64(rank), uint64(size), hostID}
}

// helloBlobs is how many blobs precede a hello's HMAC.
const helloBlobs = 3

// Frame encodes h with a fresh nonce, and an HMAC under token.
func (h Hello) Frame(token string) []byte {
	nums := []uint64{h.Versions.Version, h.Versions.Minimum, h.Rank, h.Size}
	blobs := [][]byte{[]byte(magic), []byte(rand.Text()), []byte(h.HostID)}
	mac := MAC(token, labelHello, Frame(KindHello, nums, blobs...))
	return Frame(KindHello, nums, append(blobs, mac)...)
}

// MAC returns the HMAC-SHA-256 of data under key. The label keeps a MAC for one purpose from serving another.
func MAC(key, label string, data []byte) []byte {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(label))
	mac.Write(data)
	return mac.Sum(nil)
}

// Connect runs the client's side of the handshake on a new TCP connection, until ctx ends. It closes
// the connection on failure.
func Connect(ctx context.Context, conn net.Conn, token string, h Hello) (*net.TCPConn, error) {
	stillOpen := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := Handshake(conn, token, h)
	if !stillOpen() {
		err = errors.New("the listener did not answer")
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// Handshake is the client's side of the handshake. It returns nil once the server has admitted the client.
func Handshake(conn io.ReadWriter, token string, h Hello) error {
	hello := h.Frame(token)
	challenge, err := roundTrip(conn, hello, KindChallenge)
	if err != nil {
		return err
	}
	if string(challenge.Blobs[0]) != magic {
		return challenge.Unexpected()
	}
	transcript := append(hello, challenge.Frame()...)
	reply, err := roundTrip(conn, Frame(KindProof, nil, MAC(token, labelClient, transcript)), KindStatus)
	if err != nil {
		return err
	}
	status, proof, reason := Status(reply.Nums[0]), reply.Blobs[0], reply.Blobs[1]
	server := Versions{challenge.Nums[0], challenge.Nums[1]}
	switch {
	case !hmac.Equal(proof, MAC(token, labelServer, transcript)):
		return ErrWrongToken
	case status == StatusOtherJob:
		return fmt.Errorf("%w: %w: %s", ErrOtherJob, errs.ErrMismatch, reason)
	case !server.Overlaps(h.Versions):
		return fmt.Errorf("%w: %s", errs.ErrMismatch, VersionMismatch(int(h.Rank), h.Versions, server))
	case status != StatusAdmitted:
		return fmt.Errorf("%w: %s", errs.ErrMismatch, reason)
	}
	return nil
}

// roundTrip sends a frame, and reads the reply that must follow.
func roundTrip(conn io.ReadWriter, frame []byte, reply Kind) (Message, error) {
	if _, err := conn.Write(frame); err != nil {
		return Message{}, err
	}
	msg, err := Read(conn, SmallFrame)
	if err == nil && msg.Kind != reply {
		err = msg.Unexpected()
	}
	return msg, err
}

// Authenticator is the server's side of the handshake, for one listener. It is safe for concurrent use.
type Authenticator struct {
	tokenOf func(rank uint64) string
	seen    sync.Map // the HMACs of the authentic hellos so far
}

// NewAuthenticator expects each rank to hold the token that tokenOf gives for it.
func NewAuthenticator(tokenOf func(rank uint64) string) *Authenticator {
	return &Authenticator{tokenOf: tokenOf}
}

// SharedToken gives every rank the same token.
func SharedToken(token string) func(rank uint64) string {
	return func(uint64) string { return token }
}

// IsFreshHello reports whether msg is a hello that a holder of the token has made, and is not a replay.
func (a *Authenticator) IsFreshHello(msg Message) bool {
	if msg.Kind != KindHello || len(msg.Blobs) <= helloBlobs {
		return false
	}
	mac := MAC(a.tokenOf(msg.Nums[2]), labelHello, Frame(KindHello, msg.Nums, msg.Blobs[:helloBlobs]...))
	if !hmac.Equal(msg.Blobs[helloBlobs], mac) {
		return false
	}
	_, replayed := a.seen.LoadOrStore(string(mac), nil)
	return !replayed
}

// Challenge answers a client's first message, and checks the client's proof. It returns the client's
// hello and the server's own proof, with which the caller ends the handshake by sending a StatusFrame.
func (a *Authenticator) Challenge(conn io.ReadWriter, first Message) (h Hello, proof []byte, err error) {
	if first.Kind != KindHello || string(first.Blobs[0]) != magic {
		return Hello{}, nil, first.Unexpected()
	}
	h = Hello{Versions{first.Nums[0], first.Nums[1]}, first.Nums[2], first.Nums[3], string(first.Blobs[2])}
	challenge := Frame(KindChallenge, []uint64{Current.Version, Current.Minimum}, []byte(magic), []byte(rand.Text()))
	reply, err := roundTrip(conn, challenge, KindProof)
	if err != nil {
		return Hello{}, nil, err
	}
	transcript, token := append(first.Frame(), challenge...), a.tokenOf(h.Rank)
	if !hmac.Equal(reply.Blobs[0], MAC(token, labelClient, transcript)) {
		return Hello{}, nil, ErrWrongToken
	}
	return h, MAC(token, labelServer, transcript), nil
}

// StatusFrame encodes the server's last message of the handshake.
func StatusFrame(status Status, proof []byte, reason string) []byte {
	return Frame(KindStatus, []uint64{uint64(status)}, proof, []byte(reason))
}
