package bootstrap

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// script is a connection whose input is fixed.
type script struct {
	io.Reader
	io.Writer
}

func TestMessageSurvivesWholeAndIsRefusedCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		k := kind(rapid.IntRange(int(kindHello), int(kindParcel)).Draw(t, "kind"))
		nums := rapid.SliceOfN(rapid.Uint64(), leastFields[k].nums, 8).Draw(t, "nums")
		blobs := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 200), leastFields[k].blobs, 8).Draw(t, "blobs")
		wire := frame(k, nums, blobs...)
		got, err := readMessage(bytes.NewReader(wire), len(wire)-lengthBytes)
		if err != nil || got.kind != k || !slices.Equal(got.nums, nums) || !slices.EqualFunc(got.blobs, blobs, bytes.Equal) {
			t.Fatalf("got %v, %v", got, err)
		}
		if _, err := readMessage(bytes.NewReader(wire), len(wire)-lengthBytes-1); err == nil {
			t.Fatal("a frame over the limit was accepted")
		}
		if _, err := decode(wire[lengthBytes:rapid.IntRange(lengthBytes, len(wire)-1).Draw(t, "cut")]); err == nil {
			t.Fatal("a cut frame was accepted")
		}
	})
}

func TestLongListOfMissingRanksIsShortened(t *testing.T) {
	var odd []uint64
	for rank := range uint64(2048) {
		odd = append(odd, 2*rank+1)
	}
	if got := neverCame(odd); !strings.HasSuffix(got, "61, 63 and 2016 more never came") {
		t.Error(got)
	}
}

// FuzzFrames gives one stream to everything that reads from a connection.
func FuzzFrames(f *testing.F) {
	text := []byte(magic)
	f.Add(slices.Concat(frame(kindHello, []uint64{1, 1, 1, 2}, text, text, text), frame(kindProof, nil, text)))
	f.Add(slices.Concat(frame(kindChallenge, []uint64{1, 1}, text, text), verdictFrame(verdictSeated, text, "")))
	f.Add(slices.Concat(frame(kindContribute, nil, text), frame(kindAsk, []uint64{0}), frame(kindLeave, nil, text)))
	f.Add(slices.Concat(frame(kindStart, []uint64{1, 1}), frame(kindResult, []uint64{0}, text, text),
		frame(kindMissing, []uint64{0, 1}), frame(kindDied, []uint64{1, 0}, text), frame(kindLeft, []uint64{0, 0}, text)))
	f.Add(frame(kindAbort, []uint64{causeTimeout, 1}, text))
	f.Add(slices.Concat(frame(kindSeated, []uint64{1, featureMesh}, text, text),
		newRoster(slices.Repeat([]netip.AddrPort{netip.AddrPortFrom(loopback, 1)}, 2), []string{"", ""}).frame(),
		frame(kindStart, []uint64{1, 1, 2})))
	f.Add(frame(kindCard, []uint64{2, 1}, make([]byte, 32), text, packNetworks([]netip.Prefix{netip.MustParsePrefix("127.1.0.1/16")})))
	f.Add(frame(kindDoor, nil, []byte{127, 0, 0, 1, 1, 0}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if _, _, err := examine(script{bytes.NewReader(stream), io.Discard}, only("token")); err == nil {
			t.Error("a guest passed without the token")
		}
		if introduce(script{bytes.NewReader(stream), io.Discard}, "token", claim{}) == nil {
			t.Error("a host passed without the token")
		}
		if cards, err := readParts([][]byte{stream, frame(kindCard, []uint64{2, 1}, nil, nil, stream[:min(len(stream), 200)])}, kindCard); err == nil {
			_, _ = meetingAddress(cards)
		}
		b := newBoard(2)
		b.seatLocal(0)
		b.seats[1].tell = func([]byte) {}
		g := &guest{self: newMember(1, 2), local: &net.TCPAddr{IP: loopback.AsSlice()}, decided: make(chan error, 1)}
		g.self.send = func([]byte) {}
		defer func() {
			if g.door != nil {
				_ = g.door.Close()
			}
		}()
		for in := bytes.NewReader(stream); ; {
			msg, err := readMessage(in, partFrame)
			if err != nil {
				return
			}
			_, _ = b.handle(1, msg), g.handle(msg)
			if msg.kind == kindDoor {
				readDoor(msg.blobs[0])
			}
			if again, err := decode(msg.frame()[lengthBytes:]); err != nil || !bytes.Equal(again.frame(), msg.frame()) {
				t.Fatalf("%v came back as %v, %v", msg, again, err)
			}
		}
	})
}

// FuzzMesh gives one stream to a member as a wire's, and as a parcel with and without its proof.
func FuzzMesh(f *testing.F) {
	text := []byte(magic)
	f.Add(slices.Concat(frame(kindKnown, nil, []byte{0}), frame(kindPing, []uint64{1}), frame(kindPong, []uint64{1}),
		goneFact(2, goneLeft, text).frame(), goneFact(3, goneSilent, text).frame(), goneFact(1, goneDied, text).frame()))
	f.Add(slices.Concat(frame(kindQuestion, []uint64{0, 1, 1}, text), frame(kindQuestion, []uint64{0, 2, 1}, text),
		frame(kindAnswer, []uint64{2, 1, 1}, text), frame(kindTold, nil)))
	f.Add(slices.Concat(frame(kindParcel, []uint64{0, 3}, text, text), goneFact(2, goneLeft, text).frame()))
	f.Fuzz(func(t *testing.T, stream []byte) {
		const size = 4
		fresh := func() *mesh {
			return newMesh(newMember(1, size), Options{Patience: time.Hour}, newRoster(make([]netip.AddrPort, size), make([]string, size)), "key", nil)
		}
		n, in := fresh(), bytes.NewReader(stream)
		if label, err := readMessage(in, smallFrame); err == nil && label.kind == kindParcel {
			if n.takeParcel(label, in); len(n.self.departures) > 0 {
				t.Error("a parcel passed without the key")
			}
		}
		label, _ := decode(n.label(0, 1, uint64(len(stream)), prove(n.key, "facts", stream))[lengthBytes:])
		fresh().takeParcel(label, bytes.NewReader(stream))

		n.locked(func() {
			c, w := n.watch(0), &wire{link: &link{closing: true}}
			c.wires, n.polls[1] = []*wire{w}, &poll{make([]bool, size), make(chan reply, size)}
			for in := bytes.NewReader(stream); ; n.tick() {
				msg, err := readMessage(in, partFrame)
				if err != nil {
					return
				}
				_ = n.handle(c, w, msg)
			}
		})
		heard := map[int]bool{1: true}
		for len(n.self.departures) > 0 {
			d := <-n.self.departures
			if heard[d.Rank] || d.Rank < 0 || d.Rank >= size {
				t.Fatalf("reported %+v", d)
			}
			heard[d.Rank] = true
		}
	})
}

// examine reads a hello, and challenges its sender.
func examine(conn io.ReadWriter, tokenOf func(rank uint64) string) (c claim, proof []byte, err error) {
	hello, err := readMessage(conn, smallFrame)
	if err != nil {
		return claim{}, nil, err
	}
	return challenge(conn, hello, tokenOf)
}
