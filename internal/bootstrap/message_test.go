package bootstrap

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// script is a connection whose input is fixed.
type script struct {
	io.Reader
	io.Writer
}

func TestMessageSurvivesWholeAndIsRefusedCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		k := kind(rapid.IntRange(int(kindHello), int(kindDied)).Draw(t, "kind"))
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
	f.Fuzz(func(t *testing.T, stream []byte) {
		if _, _, err := examine(script{bytes.NewReader(stream), io.Discard}, only("token")); err == nil {
			t.Error("a guest passed without the token")
		}
		if introduce(script{bytes.NewReader(stream), io.Discard}, "token", claim{}) == nil {
			t.Error("a host passed without the token")
		}
		b := newBoard(2)
		b.seatLocal(0)
		b.seats[1].tell = func([]byte) {}
		g := &guest{self: newMember(1, 2), local: &net.TCPAddr{}, decided: make(chan error, 1)}
		for in := bytes.NewReader(stream); ; {
			msg, err := readMessage(in, partFrame)
			if err != nil {
				return
			}
			_, _ = b.handle(1, msg), g.handle(msg)
			if again, err := decode(msg.frame()[lengthBytes:]); err != nil || !bytes.Equal(again.frame(), msg.frame()) {
				t.Fatalf("%v came back as %v, %v", msg, again, err)
			}
		}
	})
}
