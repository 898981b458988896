package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
)

// remedy ends every refusal for the version.
const remedy = ": build every rank with the same version of warprail"

// These tests play the other side of the handshake with literal kinds and labels, which no version may change.

func write(t *testing.T, conn net.Conn, kind protocol.Kind, nums []uint64, blobs ...[]byte) []byte {
	frame := protocol.Frame(kind, nums, blobs...)
	if _, err := conn.Write(frame); err != nil {
		t.Fatal(err)
	}
	return frame
}

func read(t *testing.T, conn net.Conn, kind protocol.Kind) protocol.Message {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(waitLimit))
	msg, err := expect(conn, kind)
	if err != nil {
		t.Fatal(err)
	}
	return msg
}

func TestRootRefusesAnotherVersionByName(t *testing.T) {
	for _, its := range []protocol.Versions{{Version: 1, Minimum: 1}, {Version: 2, Minimum: 1}, {Version: 99, Minimum: 98}} {
		o := options(freeAddress(t), 0, 3)
		root := begin(t, o, waitLimit)
		bystander, conn := admitted(t, options(o.Rendezvous, 1, 3), ""), dial(t, o.Rendezvous)
		hello := write(t, conn, 1, []uint64{its.Version, its.Minimum, 2, 3}, []byte("warprail"), []byte("nonce"), []byte("host"))
		transcript := append(hello, read(t, conn, 2).Frame()...)
		write(t, conn, 3, nil, protocol.MAC(o.Token, "guest", transcript))
		status := read(t, conn, 4)

		want := fmt.Sprintf("rank 2 speaks protocol version %d (minimum %d), and rank 0 %v%s", its.Version, its.Minimum, protocol.Current, remedy)
		if status.Nums[0] != 2 || !bytes.Equal(status.Blobs[0], protocol.MAC(o.Token, "host", transcript)) || string(status.Blobs[1]) != want {
			t.Errorf("got status %d and %q; want a proved refusal and %q", status.Nums[0], status.Blobs[1], want)
		}
		if got := read(t, bystander, protocol.KindAbort).Blobs[0]; string(got) != want {
			t.Errorf("a rank of this version was told %q; want %q", got, want)
		}
		_ = bystander.Close()
		wantError(t, root.failure(), errs.ErrMismatch, 2, want)
	}
}

func TestClientNamesARootOfAnotherVersion(t *testing.T) {
	l := listen(t)
	o := options(l.Addr().String(), 1, 2)
	client := begin(t, o, waitLimit)
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	hello := read(t, conn, 1)
	if got := (protocol.Versions{Version: hello.Nums[0], Minimum: hello.Nums[1]}); got != protocol.Current {
		t.Errorf("the hello has %v", got)
	}
	transcript := append(hello.Frame(), write(t, conn, 2, []uint64{2, 1}, []byte("warprail"), []byte("nonce"))...)
	read(t, conn, 3)
	write(t, conn, 4, []uint64{2}, protocol.MAC(o.Token, "host", transcript), []byte("a reason without a remedy"))
	want := fmt.Sprintf("rank 1 speaks %v, and rank 0 protocol version 2 (minimum 1)%s", protocol.Current, remedy)
	wantError(t, client.failure(), errs.ErrMismatch, noPeer, want)
}

func TestNewerBuildThatSpeaksThisVersionIsAdmitted(t *testing.T) {
	o := options(freeAddress(t), 0, 3)
	root, conn := begin(t, o, waitLimit), dial(t, o.Rendezvous)
	hello := protocol.NewHello(1, 3, "")
	hello.Versions.Version += 6
	if err := errors.Join(protocol.Handshake(conn, o.Token, hello), conn.Close()); err != nil {
		t.Error(err)
	}
	wantError(t, root.failure(), errs.ErrPeerLost, 1, "")
}
