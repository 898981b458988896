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
