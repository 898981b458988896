package apply

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/warprail/warprail/internal/proxy/wire"
)

func TestMatchesAPlainLoop(t *testing.T) {
	le, random := binary.LittleEndian, rand.New(rand.NewPCG(1, 2))
	for n := 1; n < 300; n++ {
		got, want := make([]byte, 1024), make([]byte, 1024)
		r := wire.Record{Kind: wire.Scatter}
		for range n {
			index, value := random.Uint64N(128), random.Uint64()
			r.Body = le.AppendUint64(append(r.Body, byte(index), 0, 0, 0, 0), value)
			le.PutUint64(want[8*index:], value)
		}
		storeScatter(got, r)
		if !bytes.Equal(got, want) {
			t.Fatalf("%d entries gave %x, want %x", n, got, want)
		}
	}
}
