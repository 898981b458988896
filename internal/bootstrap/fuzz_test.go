package bootstrap

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/bootstrap/membership"
	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// script is a connection whose input is fixed.
type script struct {
	io.Reader
	io.Writer
}

// FuzzFrames gives one stream to everything that reads from a connection.
func FuzzFrames(f *testing.F) {
	text := []byte("warprail")
	f.Add(slices.Concat(protocol.Frame(protocol.KindHello, []uint64{1, 1, 1, 2}, text, text, text), protocol.Frame(protocol.KindProof, nil, text)))
	f.Add(slices.Concat(protocol.Frame(protocol.KindChallenge, []uint64{1, 1}, text, text), protocol.StatusFrame(protocol.StatusAdmitted, text, "")))
	f.Add(slices.Concat(protocol.Frame(protocol.KindContribute, nil, text), protocol.Frame(protocol.KindQueryMissing, []uint64{0}), protocol.Frame(protocol.KindLeave, nil, text)))
	rendezvous := slices.Concat(protocol.Frame(protocol.KindListen, []uint64{1}, text, text),
		membership.NewRoster(slices.Repeat([]netip.AddrPort{netip.AddrPortFrom(loopback, 1)}, 2), []string{"", ""}).Frame(),
		protocol.Frame(protocol.KindStart, []uint64{1, 2}))
	f.Add(slices.Concat(rendezvous, protocol.Frame(protocol.KindResult, []uint64{0}, text, text),
		protocol.Frame(protocol.KindMissing, []uint64{0, 1}), protocol.Frame(protocol.KindDied, []uint64{1, 0}, text), protocol.Frame(protocol.KindLeft, []uint64{0, 0}, text)))
	f.Add(protocol.Frame(protocol.KindAbort, []uint64{abortTimeout, 1}, text))
	f.Add(protocol.Frame(protocol.KindRankInfo, []uint64{2, 1}, make([]byte, 32), text, packNetworks([]netip.Prefix{netip.MustParsePrefix("127.1.0.1/16")})))
	f.Add(protocol.Frame(protocol.KindAddress, nil, []byte{127, 0, 0, 1, 1, 0}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if authenticate(script{bytes.NewReader(stream), io.Discard}, "token") == nil {
			t.Error("a client passed without the token")
		}
		if protocol.Handshake(script{bytes.NewReader(stream), io.Discard}, "token", protocol.Hello{}) == nil {
			t.Error("a server passed without the token")
		}
		if parts, err := decodeParts([][]byte{stream, protocol.Frame(protocol.KindRankInfo, []uint64{2, 1}, nil, nil, stream[:min(len(stream), 200)])}, protocol.KindRankInfo); err == nil {
			_, _ = chooseRootAddress([]rankInfo{decodeRankInfo(parts[0]), decodeRankInfo(parts[1])})
		}
		discard := func([]byte) {}
		coord := newCoordinator(2)
		coord.attachLocal(0, newGatherer(2))
		coord.ranks[1].send = discard
		c := &client{self: newMember(1, 2), localAddr: &net.TCPAddr{IP: loopback.AsSlice()}, send: discard, done: make(chan error, 1)}
		defer c.mesh.abandon()
		for in := bytes.NewReader(stream); ; {
			msg, err := protocol.Read(in, protocol.BlobFrame)
			if err != nil {
				return
			}
			_, _ = coord.handle(1, msg), c.handle(msg)
			if msg.Kind == protocol.KindAddress {
				protocol.DecodeAddress(msg.Blobs[0])
			}
			if again, err := protocol.Decode(msg.Frame()); err != nil || !bytes.Equal(again.Frame(), msg.Frame()) {
				t.Fatalf("%v came back as %v, %v", msg, again, err)
			}
		}
	})
}

// authenticate is a server's side of the handshake, up to the status.
func authenticate(conn io.ReadWriter, token string) error {
	hello, err := protocol.Read(conn, protocol.SmallFrame)
	if err == nil {
		_, _, err = protocol.NewAuthenticator(protocol.SharedToken(token)).Challenge(conn, hello)
	}
	return err
}
