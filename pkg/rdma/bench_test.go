package rdma_test

import (
	"testing"

	"github.com/warprail/warprail/pkg/rdma"
)

// BenchmarkEmptyPoll times a Poll that finds nothing, on a connection that has carried a message.
// Transfers are timed by `warprail bench write` and `warprail bench sendrecv`.
func BenchmarkEmptyPoll(b *testing.B) {
	for _, provider := range []string{"tcp", "shm"} {
		b.Run(provider, func(b *testing.B) {
			ends := [2]*rdma.Endpoint{open(b, "fabric:"+provider), open(b, "fabric:"+provider)}
			var unposted [2][]rdma.Op
			for i, e := range ends {
				peer := must(e.Connect(ends[1-i].Address()))
				unposted[i] = []rdma.Op{{Kind: rdma.Recv}, {Kind: rdma.Send, Peer: peer}}
			}
			var done [16]rdma.Completion
			for pending := 4; pending > 0; {
				for i, e := range ends {
					unposted[i] = unposted[i][must(e.Post(unposted[i])):]
					for _, c := range done[:must(e.Poll(done[:]))] {
						check(c.Err)
						pending--
					}
				}
			}
			for b.Loop() {
				if must(ends[0].Poll(done[:])) != 0 {
					b.Fatal("a completion from nowhere")
				}
			}
		})
	}
}
