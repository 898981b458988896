package words

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestCopiesMatchTheBuiltInOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.OneOf(rapid.IntRange(0, 300), rapid.IntRange(2000, 5000)).Draw(t, "n")
		to, from := rapid.IntRange(0, 6000).Draw(t, "to"), rapid.IntRange(0, 6000).Draw(t, "from")
		for name, f := range map[string]func(dst, src []byte){"Store": Store, "Load": Load} {
			got := make([]byte, 20000)
			for i := range got {
				got[i] = byte(i*7 + i>>8)
			}
			want := bytes.Clone(got)
			copy(want[to:], want[from:from+n])
			f(got[to:to+n], got[from:from+n])
			if !bytes.Equal(got, want) {
				t.Fatalf("%s differs", name)
			}
		}
	})
}

func TestStridedCopiesMatchALoop(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, size := rapid.Uint64Range(0, 9).Draw(t, "n"), rapid.SampledFrom([]uint64{1, 3, 4, 8, 16}).Draw(t, "size")
		dstStride, srcStride := size*rapid.Uint64Range(1, 3).Draw(t, "dst"), size*rapid.Uint64Range(1, 3).Draw(t, "src")
		skew, src := rapid.Uint64Range(0, 8).Draw(t, "skew"), rapid.SliceOfN(rapid.Byte(), 512, 512).Draw(t, "bytes")
		for _, f := range []func(dst, src []byte, n, size, dstStride, srcStride uint64){StoreStrided, LoadStrided} {
			got, want := make([]byte, 512), make([]byte, 512)
			for i := range n {
				copy(want[skew+i*dstStride:], src[skew+i*srcStride:][:size])
			}
			f(got[skew:], src[skew:], n, size, dstStride, srcStride)
			if !bytes.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
