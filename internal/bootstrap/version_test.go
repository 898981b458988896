package bootstrap

import (
	"io"
	"net"
	"testing"
	"time"
)

// These tests play a member of version 1, with its numbers for the kinds and only its fields.

func sendOld(t *testing.T, conn net.Conn, k kind, nums []uint64, blobs ...[]byte) []byte {
	text := frame(k, nums, blobs...)
	if _, err := conn.Write(text); err != nil {
		t.Fatal(err)
	}
	return text
}

// readOld fails on any other kind, as version 1 does on one that it does not know.
func readOld(t *testing.T, conn net.Conn, want kind) message {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	msg, err := readMessage(conn, partFrame)
	if err != nil || msg.kind != want {
		t.Fatalf("got kind %d, %v; want kind %d", msg.kind, err, want)
	}
	return msg
}

func TestGuestOfVersion1(t *testing.T) {
	o := options(freeAddress(t), 0, 3)
	o.Patience = 20 * time.Millisecond
	host := begin(t, o, patience)
	o.Rank = 1
	guest, conn := begin(t, o, patience), dial(t, o.Rendezvous)
	hello := sendOld(t, conn, 1, []uint64{1, 1, 2, 3}, []byte("warprail"), []byte("nonce"), []byte("elsewhere"))
	challenge := readOld(t, conn, 2)
	sendOld(t, conn, 3, nil, prove(o.Token, "guest", append(hello, challenge.frame()...)))
	if verdict := readOld(t, conn, 4); verdict.nums[0] != 0 {
		t.Fatalf("refused: %s", verdict.blobs[1])
	}
	readOld(t, conn, 7)
	groups := []Group{host.group(t), guest.group(t)}
	time.Sleep(10 * o.Patience)
	sendOld(t, conn, 8, nil, []byte("0 2"))
	together(2, func(rank int) { gather(t, groups[rank], 0, 0) })
	readOld(t, conn, 9)
	if got := groups[1].Ask(t.Context(), nil); got[1] == nil || got[2] != nil || groups[1].LocalSize() != 2 {
		t.Errorf("answers %q, local size %d", got, groups[1].LocalSize())
	}
	sendOld(t, conn, 12, nil, []byte("bye"))
	_ = conn.Close()
	for _, g := range groups {
		if d := nextDeparture(t, g); d.Rank != 2 || d.Err != nil || string(d.Note) != "bye" {
			t.Errorf("got %+v", d)
		}
	}
}

func TestRank0OfVersion1(t *testing.T) {
	l := listen(t)
	o := options(l.Addr().String(), 1, 3)
	o.Patience = 20 * time.Millisecond
	guest := begin(t, o, patience)
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	hello := readOld(t, conn, 1)
	if hello.nums[1] != 1 {
		t.Errorf("the minimum is %d", hello.nums[1])
	}
	transcript := append(hello.frame(), sendOld(t, conn, 2, []uint64{1, 1}, []byte("warprail"), []byte("nonce"))...)
	readOld(t, conn, 3)
	sendOld(t, conn, 4, []uint64{0}, prove(o.Token, "host", transcript), nil)
	sendOld(t, conn, 7, []uint64{1, 1})
	g := guest.group(t)
	time.Sleep(10 * o.Patience)
	sendOld(t, conn, 13, []uint64{2, 0}, []byte("bye"))
	if d := nextDeparture(t, g); d.Rank != 2 || d.Err != nil || string(d.Note) != "bye" || g.LocalSize() != 3 {
		t.Errorf("got %+v, and local size %d", d, g.LocalSize())
	}
	go func() { _ = g.Leave(nil) }()
	readOld(t, conn, 12)
	if rest, err := io.ReadAll(conn); err != nil || len(rest) > 0 {
		t.Errorf("then came %q, %v", rest, err)
	}
}
