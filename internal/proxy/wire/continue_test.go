package wire

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestContinuedWordsPackAsHostDataDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var quick, plain Packer
		size := 8 * rapid.IntRange(3, 40).Draw(t, "size")
		got, want := make([]byte, size), make([]byte, size)
		quick.Reset(got)
		plain.Reset(want)
		for offset := uint64(0); plain.Room() >= 16; {
			offset += rapid.SampledFrom([]uint64{8, 8, 4, 64, 64}).Draw(t, "step")
			value := rapid.Uint64().Draw(t, "value")
			plain.HostData(offset, le.AppendUint64(nil, value))
			if !quick.ContinueHostWords(offset, value) {
				quick.HostData(offset, le.AppendUint64(nil, value))
			}
		}
		if quick.Len() != plain.Len() || !bytes.Equal(got, want) {
			t.Fatalf("got %x, want %x", got, want)
		}
	})
}
