package rdma_test

import (
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/warprail/warprail/pkg/rdma"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// run posts a batch, and polls until there are count completions.
func run(e *rdma.Endpoint, count int, ops ...rdma.Op) []rdma.Completion {
	done := make([]rdma.Completion, count)
	deadline := time.Now().Add(10 * time.Second)
	for n := 0; n < count; {
		ops = ops[must(e.Post(ops)):]
		n += must(e.Poll(done[n:]))
		if time.Now().After(deadline) {
			log.Fatal("the peer does not answer")
		}
	}
	for _, c := range done {
		check(c.Err)
	}
	return done
}

// One endpoint writes into another's memory and tells it so. They would usually be in two processes.
func Example() {
	writer := must(rdma.Open(rdma.Config{Transport: "fabric:tcp"}))
	target := must(rdma.Open(rdma.Config{Transport: "fabric:tcp"}))
	peer := must(writer.Connect(target.Address()))
	must(target.Connect(writer.Address()))
	inbox := must(target.Alloc(4096))
	key := inbox.Key()

	finished := make(chan error)
	go func() {
		text := must(writer.Register([]byte("hello")))
		run(writer, 1, rdma.Op{Kind: rdma.WriteImm, Flags: rdma.Delivered, Peer: peer, Local: text, Length: 5, Remote: key, Imm: 5})
		finished <- writer.Close()
	}()

	notice := run(target, 1)[0]
	fmt.Printf("%v: %s\n", notice.Kind, inbox.Bytes()[:notice.Imm])
	check(<-finished)
	check(target.Close())
	// Output: Notice: hello
}

// A batch may mix operations, and an endpoint may be its own peer.
func ExampleEndpoint_Post() {
	e := must(rdma.Open(rdma.Config{}))
	self := must(e.Connect(e.Address()))
	src, dst := must(e.Register([]byte("one two"))), must(e.Register([]byte("... ...")))

	run(e, 3,
		rdma.Op{Kind: rdma.Read, Peer: self, Local: dst, Length: 3, Remote: src.Key(), RemoteOffset: 4},
		rdma.Op{Kind: rdma.Recv, Local: dst, Offset: 4, Length: 3},
		rdma.Op{Kind: rdma.Send, Peer: self, Local: src, Length: 3},
	)
	fmt.Printf("%s\n", dst.Bytes())
	check(e.Close())
	// Output: two one
}

// Addresses and keys travel by any means, here JSON.
func ExampleKey() {
	type endpointInfo struct {
		Address []byte
		Key     rdma.Key
	}
	e := must(rdma.Open(rdma.Config{}))
	message := must(json.Marshal(endpointInfo{e.Address(), must(e.Alloc(1 << 20)).Key()}))

	var received endpointInfo
	check(json.Unmarshal(message, &received))
	fmt.Println(received.Key.Len())
	check(e.Close())
	// Output: 1048576
}
