package conformance

import (
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// testBadOperations puts each bad operation second in a batch: the first runs, and nothing else.
func testBadOperations(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	local, remote, closed := c.random(a, 64), c.random(b, 64), c.random(a, 64)
	c.must(closed.Close())
	c.must(closed.Close())
	wantLocal, wantRemote := slices.Clone(local.data), slices.Clone(remote.data)
	good := rma(transport.Write, 1, c.random(a, 8), c.zeros(b, 8), 8)

	for _, bad := range []struct {
		name  string
		spoil func(*transport.Op)
		want  error // nil stands for any
	}{
		{"past the remote end", func(op *transport.Op) { op.RemoteOffset = 1 }, errs.ErrOutOfRange},
		{"past the local end", func(op *transport.Op) { op.Offset = 1 }, errs.ErrOutOfRange},
		{"read past the end", func(op *transport.Op) { op.Kind, op.RemoteOffset = transport.Read, 1 }, errs.ErrOutOfRange},
		{"send past the end", func(op *transport.Op) { op.Kind, op.Length = transport.Send, 65 }, errs.ErrOutOfRange},
		{"receive past the end", func(op *transport.Op) { op.Kind, op.Length = transport.Recv, 65 }, errs.ErrOutOfRange},
		{"remote offset wraps", func(op *transport.Op) { op.RemoteOffset = math.MaxUint64 - 7 }, errs.ErrOutOfRange},
		{"local offset wraps", func(op *transport.Op) { op.Offset = math.MaxUint64 - 7 }, errs.ErrOutOfRange},
		{"no region", func(op *transport.Op) { op.Local = nil }, errs.ErrOutOfRange},
		{"no key", func(op *transport.Op) { op.Remote = transport.Key{} }, errs.ErrOutOfRange},
		{"unknown peer", func(op *transport.Op) { op.Peer = 2 }, errs.ErrOutOfRange},
		{"closed region", func(op *transport.Op) { op.Local = closed.Region }, errs.ErrClosed},
		{"foreign region", func(op *transport.Op) { op.Local = remote.Region }, nil},
		{"no kind", func(op *transport.Op) { op.Kind = 0 }, errs.ErrNotSupported},
		{"a notice", func(op *transport.Op) { op.Kind = transport.Notice }, errs.ErrNotSupported},
	} {
		whole := rma(transport.Write, 1, local, remote, 64)
		ops := []transport.Op{good, whole, whole}
		bad.spoil(&ops[1])
		var err error
		c.until("the refusal", func() bool {
			var n int
			n, err = a.Post(ops)
			ops = ops[n:]
			return err != nil || len(ops) == 0
		})
		if len(ops) != 2 || bad.want != nil && !errors.Is(err, bad.want) {
			c.Fatalf("%s: Post left %d operations with error %v; want 2 and %v", bad.name, len(ops), err, bad.want)
		}
		c.take(a, 1)
	}
	c.pollFor(5 * time.Millisecond)
	c.take(a, 0)
	c.same("local memory", local.data, wantLocal)
	c.same("remote memory", remote.data, wantRemote)
	if _, err := a.Register(nil); err == nil {
		c.Fatal("Register accepted empty memory")
	}
}

// testBadKeys covers what only the target can refuse. Fabrics differ in what they tell the
// initiator, and may drop the connection, so each attempt comes from a node of its own.
func testBadKeys(c *cluster) {
	target := c.nodes[0]
	memory := c.random(target, 8192)
	c.must(memory.Close())
	part, err := target.Register(memory.data[:64])
	c.must(err)
	want := slices.Clone(memory.data)

	wrong, stretched := part.Key(), part.Key()
	wrong.Token ^= 0x5a5a
	for i := range wrong.Further.Rails {
		wrong.Further.Rails[i].Token ^= 0x5a5a
	}
	stretched.Length++
	for i, key := range []transport.Key{wrong, stretched, memory.Key(), stretched} {
		n := c.nodes[1+i]
		op := rma(transport.Write, 0, c.random(n, key.Length), memory, key.Length)
		op.Remote = key
		if i == 3 {
			op.Flags = 0
		}
		c.post(n, op)
	}
	c.pollFor(50 * time.Millisecond)
	c.same("the target", memory.data, want)
}

func testBadAddresses(c *cluster) {
	a := c.nodes[0]
	own := a.Address()
	for _, address := range [][]byte{nil, []byte("127.0.0.1:1"), own[:len(own)-1], own[1:], append(slices.Clone(own), 1)} {
		if _, err := a.Connect(address); err == nil {
			c.Fatalf("Connect accepted %q", address)
		}
	}
	if peer, err := a.Connect(own); peer != 1 || err != nil {
		c.Fatalf("after the refusals, Connect gave %d, %v", peer, err)
	}
	src, dst := c.random(a, 8), c.zeros(a, 8)
	c.do(a, rma(transport.Write, 1, src, dst, 8))
	c.same("written", dst.data, src.data)
}

func testShortRecv(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	received := c.zeros(b, 64)
	c.post(b, transport.Op{Kind: transport.Recv, ID: 3, Local: received.Region, Length: 8})
	c.post(a, transport.Op{Kind: transport.Send, Peer: 1, Local: c.random(a, 64).Region, Length: 64})
	c.until("the receive to fail", func() bool { return len(b.seen) > 0 })
	if got := b.seen[0]; got.ID != 3 || got.Err == nil {
		c.Fatalf("got %+v, want an error", got)
	}
	c.same("memory past the buffer", received.data[8:], make([]byte, 56))
}

func testClose(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	local := c.zeros(a, 8)
	op := rma(transport.Write, 1, local, c.zeros(b, 8), 8)
	c.close(a)
	c.close(a)
	c.must(local.Close())
	_, post := a.Post([]transport.Op{op})
	_, poll := a.Poll(a.batch[:])
	_, connect := a.Connect(b.Address())
	_, register := a.Register(local.data)
	for _, err := range []error{post, poll, connect, register} {
		if !errors.Is(err, errs.ErrClosed) {
			c.Errorf("after Close, got %v", err)
		}
	}
}

// testCloseInFlight closes with every operation pending both ways, and then takes the memory away.
func testCloseInFlight(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	size := min(a.Info().MaxTransfer, a.Info().MaxSend, largest())
	memory := []buffer{c.zeros(a, size), c.zeros(b, size)}
	for i, n := range c.nodes {
		c.do(n, rma(transport.Write, transport.Peer(1-i), memory[i], memory[1-i], 8))
	}
	for range 8 {
		for i, n := range c.nodes {
			for _, kind := range []transport.Kind{transport.Recv, transport.Write, transport.Read, transport.WriteImm, transport.Send} {
				_, err := n.Post([]transport.Op{rma(kind, transport.Peer(1-i), memory[i], memory[1-i], size)})
				c.must(err)
			}
		}
	}
	c.close(a)
	c.must(unix.Mprotect(memory[0].data, unix.PROT_NONE))
	c.pollFor(20 * time.Millisecond)
	c.close(b)
}

// testClosedPeer keeps posting to a peer that has left, and expects another to be served meanwhile.
func testClosedPeer(c *cluster) {
	a, b, gone := c.nodes[0], c.nodes[1], c.nodes[2]
	size := min(a.Info().MaxTransfer, 16<<10)
	src, dst, lost := c.random(a, size), c.zeros(b, size), c.zeros(gone, size)
	doomed := slices.Repeat([]transport.Op{rma(transport.Write, 2, src, lost, size)}, 300)
	c.do(a, doomed[0])
	c.close(gone)
	clear(lost.data)

	for round := range uint64(20) {
		if _, err := a.Post(doomed); err != nil && !errors.Is(err, errs.ErrPeerLost) {
			c.Fatalf("posting to a closed peer: %v", err)
		}
		clear(dst.data)
		op := rma(transport.Write, 1, src, dst, size)
		op.ID = 1 + round
		c.post(a, op)
		c.until("the live peer's write", func() bool {
			return slices.Contains(a.seen, transport.Completion{Kind: transport.Write, ID: op.ID})
		})
		c.same("the live peer", dst.data, src.data)
	}
	for _, done := range a.seen {
		if done.ID == 0 && done.Err == nil {
			c.Fatal("a write to the closed peer was reported as delivered")
		}
	}
	c.same("the closed peer", lost.data, make([]byte, size))
}

// testSendThenClose has a peer send and close while a node is not polling. The node's next call makes a
// connection, so it may learn of the close before it has seen the message.
func testSendThenClose(c *cluster) {
	a, newPeer, gone := c.nodes[0], c.nodes[1], c.nodes[2]
	words, src, dst := c.random(gone, 8), c.random(a, 8), c.zeros(newPeer, 8)
	c.do(gone, rma(transport.Write, 0, words, c.zeros(a, 8), 8))
	c.post(a, transport.Op{Kind: transport.Recv, Local: c.zeros(a, 8).Region, Length: 8})
	c.post(gone, transport.Op{Kind: transport.Send, Local: words.Region, Length: 8})
	c.close(gone)
	time.Sleep(20 * time.Millisecond)

	op := rma(transport.Write, 1, src, dst, 8)
	op.ID = 1
	c.post(a, op)
	c.until("the write", func() bool {
		return slices.Contains(a.seen, transport.Completion{Kind: transport.Write, ID: op.ID})
	})
	c.same("written", dst.data, src.data)
}
