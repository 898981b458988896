package rdma

import (
	"testing"

	"github.com/warprail/warprail/internal/transport"
)

// instant is a backend that costs nothing: it completes the last operation that it was given.
type instant struct {
	transport.Endpoint
	id uint64
}

func (n *instant) Post(ops []transport.Op) (int, error) {
	n.id = ops[0].ID
	return len(ops), nil
}

func (n *instant) Poll(out []transport.Completion) (int, error) {
	out[0].ID = n.id
	return 1, nil
}

// BenchmarkOverhead times what this package adds to one Post and one Poll.
func BenchmarkOverhead(b *testing.B) {
	e := over(&instant{})
	b.Run("backend", func(b *testing.B) {
		ops, out := make([]transport.Op, 1), make([]transport.Completion, 1)
		for b.Loop() {
			ops[0].ID++
			_, _ = e.backend.Post(ops)
			_, _ = e.backend.Poll(out)
			if out[0].ID != ops[0].ID {
				b.Fatal("the wrong completion")
			}
		}
	})
	b.Run("rdma", func(b *testing.B) {
		ops, out := []Op{{Local: &Region{}}}, make([]Completion, 1)
		for b.Loop() {
			ops[0].ID++
			_, _ = e.Post(ops)
			_, _ = e.Poll(out)
			if out[0].ID != ops[0].ID {
				b.Fatal("the wrong completion")
			}
		}
	})
}
