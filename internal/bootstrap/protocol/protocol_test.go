package protocol

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMessageSurvivesWholeAndIsRefusedCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		k := Kind(rapid.IntRange(int(KindHello), int(KindOneWay)).Draw(t, "kind"))
		nums := rapid.SliceOfN(rapid.Uint64(), minFields[k].nums, 8).Draw(t, "nums")
		blobs := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 200), minFields[k].blobs, 8).Draw(t, "blobs")
		wire := Frame(k, nums, blobs...)
		got, err := Read(bytes.NewReader(wire), len(wire)-lengthBytes)
		if err != nil || got.Kind != k || !slices.Equal(got.Nums, nums) || !slices.EqualFunc(got.Blobs, blobs, bytes.Equal) {
			t.Fatalf("got %v, %v", got, err)
		}
		if _, err := Read(bytes.NewReader(wire), len(wire)-lengthBytes-1); err == nil {
			t.Fatal("a frame over the limit was accepted")
		}
		if _, err := decodeBody(wire[lengthBytes:rapid.IntRange(lengthBytes, len(wire)-1).Draw(t, "cut")]); err == nil {
			t.Fatal("a cut frame was accepted")
		}
	})
}

func TestOnlyAFreshHelloWithTheTokenIsAuthentic(t *testing.T) {
	hello := func(token string) Message {
		msg, err := Decode(NewHello(1, 2, "").Frame(token))
		if err != nil {
			t.Fatal(err)
		}
		return msg
	}
	auth := NewAuthenticator(SharedToken("token"))
	good, altered := hello("token"), hello("token")
	altered.Nums[2]++
	for i, msg := range []Message{good, good, altered, hello("another")} {
		if got := auth.IsFreshHello(msg); got != (i == 0) {
			t.Errorf("hello %d: authentic is %t", i, got)
		}
	}
}
