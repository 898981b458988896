package rails

import (
	"slices"
	"testing"

	"github.com/warprail/warprail/internal/transport"
)

func TestTrafficIsCountedByRail(t *testing.T) {
	bothKinds(t, func(t *testing.T, n *networks) {
		r := newRig(t, "split", n.open, 2, 2)
		long, _, _ := r.write(0, 1, 1<<20)
		short, _, _ := r.write(0, 1, 100)
		r.post(0, transport.Op{Kind: transport.Recv, Local: short.Local, Length: 100})
		r.do(0, short)
		r.do(0, long)
		long.Kind = transport.WriteImm
		r.do(0, long)
		want := []transport.Traffic{{Device: "nic0", Operations: 4, Bytes: 1<<20 + 100}, {Device: "nic1", Operations: 2, Bytes: 1 << 20}}
		if got := r.nodes[0].(transport.Counter).Traffic(); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
