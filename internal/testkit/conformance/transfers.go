package conformance

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/transport"
)

var suite = []struct {
	name  string
	nodes int
	run   func(*cluster)
}{
	{"Write", 2, func(c *cluster) { testTransfer(c, transport.Write, 1) }},
	{"WriteSelf", 1, func(c *cluster) { testTransfer(c, transport.Write, 0) }},
	{"Read", 2, func(c *cluster) { testTransfer(c, transport.Read, 1) }},
	{"ReadSelf", 1, func(c *cluster) { testTransfer(c, transport.Read, 0) }},
	{"SourceReuse", 2, testSourceReuse},
	{"WriteImm", 2, testWriteImm},
	{"NoticeIncast", 4, testNoticeIncast},
	{"FirstBatch", 3, testFirstBatch},
	{"Send", 2, testSend},
	{"SendWaitsForRecv", 2, testSendWaitsForRecv},
	{"AllToAll", 4, testAllToAll},
	{"LongBatch", 2, testLongBatch},
	{"RecvDepth", 1, testRecvDepth},
	{"ZeroLength", 2, testZeroLength},
	{"FarOffsets", 2, testFarOffsets},
	{"NoAllocation", 2, testNoAllocation},
	{"BadOperations", 2, testBadOperations},
	{"BadKeys", 5, testBadKeys},
	{"BadAddresses", 1, testBadAddresses},
	{"ShortRecv", 2, testShortRecv},
	{"Close", 2, testClose},
	{"CloseInFlight", 2, testCloseInFlight},
	{"ClosedPeer", 3, testClosedPeer},
	{"SendThenClose", 3, testSendThenClose},
}

// testTransfer moves every size between odd offsets, and checks the bytes around them too.
func testTransfer(c *cluster, kind transport.Kind, peer transport.Peer) {
	a, b := c.nodes[0], c.nodes[peer]
	for _, size := range sizes(a.Info().MaxTransfer) {
		local, remote := c.random(a, size+16), c.random(b, size+16)
		wantLocal, wantRemote := slices.Clone(local.data), slices.Clone(remote.data)
		if kind == transport.Write {
			copy(wantRemote[5:], local.data[3:3+size])
		} else {
			copy(wantLocal[3:], remote.data[5:5+size])
		}
		op := rma(kind, peer, local, remote, size)
		op.Offset, op.RemoteOffset, op.ID = 3, 5, ^size
		c.do(a, op)
		c.same("local memory", local.data, wantLocal)
		c.same("remote memory", remote.data, wantRemote)
	}
}

func testSourceReuse(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	for _, size := range sizes(a.Info().MaxTransfer) {
		src, dst := c.random(a, size), c.zeros(b, size)
		want := slices.Clone(src.data)
		op := rma(transport.Write, 1, src, dst, size)
		op.Flags = 0
		c.do(a, op)
		scramble(src.data)
		c.until("the bytes as they were posted", func() bool { return bytes.Equal(dst.data, want) })
	}
}

func testWriteImm(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	received := c.zeros(b, 8)
	c.post(b, transport.Op{Kind: transport.Recv, ID: 7, Local: received.Region, Length: 8})
	for _, flags := range []transport.Flags{0, transport.Delivered} {
		for _, size := range sizes(a.Info().MaxTransfer) {
			src, dst := c.random(a, size), c.zeros(b, size)
			op := rma(transport.WriteImm, 1, src, dst, size)
			op.Flags, op.Imm, op.ID = flags, ^uint32(size), size
			c.post(a, op)
			if got, want := c.take(b, 1)[0], (transport.Completion{Kind: transport.Notice, Imm: op.Imm}); got != want {
				c.Fatalf("the target got %+v, want %+v", got, want)
			}
			c.same("memory at the notice", dst.data, src.data)
			if got := c.take(a, 1)[0]; got.Kind != transport.WriteImm || got.ID != size {
				c.Fatalf("the writer got %+v", got)
			}
		}
	}
	c.do(a, transport.Op{Kind: transport.Send, Peer: 1, Local: c.random(a, 8).Region, Length: 8})
	if got := c.take(b, 1)[0]; got.Kind != transport.Recv || got.ID != 7 {
		c.Fatalf("the receive did not outlast the notices: got %+v", got)
	}
}

func testSend(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	room := min(a.Info().MaxSend, 1<<20)
	received := c.zeros(b, room+1)
	for _, size := range sizes(room) {
		src := c.random(a, size+2)
		want := slices.Clone(received.data)
		copy(want[1:], src.data[2:])
		c.post(b, transport.Op{Kind: transport.Recv, ID: size, Local: received.Region, Offset: 1, Length: room})
		c.do(a, transport.Op{Kind: transport.Send, Peer: 1, Local: src.Region, Offset: 2, Length: size})
		scramble(src.data)
		if got, want := c.take(b, 1)[0], (transport.Completion{Kind: transport.Recv, ID: size, Length: size}); got != want {
			c.Fatalf("got %+v, want %+v", got, want)
		}
		c.same("the buffer", received.data, want)
	}
}

func testSendWaitsForRecv(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	const count = 20
	longest := min(a.Info().MaxSend, 64<<10)
	src, received := c.random(a, count*longest), c.zeros(b, longest)
	unseen := map[string]bool{}
	for i := range uint64(count) {
		length := []uint64{32, longest}[i%2]
		unseen[string(src.data[i*longest:][:length])] = true
		c.post(a, transport.Op{Kind: transport.Send, Peer: 1, Local: src.Region, Offset: i * longest, Length: length})
	}
	c.pollFor(10 * time.Millisecond)
	for range count {
		c.post(b, transport.Op{Kind: transport.Recv, Local: received.Region, Length: longest})
		delete(unseen, string(received.data[:c.take(b, 1)[0].Length]))
	}
	c.take(a, count)
	if len(unseen) > 0 {
		c.Fatalf("%d messages were lost or damaged", len(unseen))
	}
}

// testAllToAll has every node send to every node, itself included, with all connections forming at once.
func testAllToAll(c *cluster) {
	const each = 16
	total := each * len(c.nodes)
	var inboxes []buffer
	var sends [][]transport.Op
	for from, n := range c.nodes {
		received, sent := c.zeros(n, 8*uint64(total)), c.zeros(n, 8*uint64(total))
		var ops []transport.Op
		for i := range uint64(total) {
			c.post(n, transport.Op{Kind: transport.Recv, Local: received.Region, Offset: 8 * i, Length: 8})
			binary.LittleEndian.PutUint64(sent.data[8*i:], i/each<<32|uint64(from*each)+i%each)
			ops = append(ops, transport.Op{Kind: transport.Send, Peer: transport.Peer(i / each), Local: sent.Region, Offset: 8 * i, Length: 8})
		}
		inboxes, sends = append(inboxes, received), append(sends, ops)
	}
	c.until("room to post", func() bool {
		left := 0
		for i, n := range c.nodes {
			count, err := n.Post(sends[i])
			c.must(err)
			sends[i] = sends[i][count:]
			left += len(sends[i])
		}
		return left == 0
	})
	for to, n := range c.nodes {
		c.take(n, 2*total)
		var got []uint64
		for word := range slices.Chunk(inboxes[to].data, 8) {
			got = append(got, binary.LittleEndian.Uint64(word))
		}
		slices.Sort(got)
		for i, word := range got {
			if word != uint64(to<<32|i) {
				c.Fatalf("node %d received %x", to, got)
			}
		}
	}
}

// testLongBatch posts more than any queue holds.
func testLongBatch(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	const count = 3000
	src, dst := c.random(a, 8*count), c.zeros(b, 8*count)
	ops := make([]transport.Op, count)
	for i := range uint64(count) {
		ops[i] = rma(transport.Write, 1, src, dst, 8)
		ops[i].ID, ops[i].Offset, ops[i].RemoteOffset = i, 8*i, 8*i
	}
	c.do(a, ops[0])
	accepted, err := a.Post(ops)
	if err != nil || accepted == count {
		c.Fatalf("Post accepted %d of %d operations with error %v; want a short count", accepted, count, err)
	}
	c.post(a, ops[accepted:]...)
	var seen [count]bool
	for _, done := range c.take(a, count) {
		if seen[done.ID] {
			c.Fatalf("operation %d completed twice", done.ID)
		}
		seen[done.ID] = true
	}
	c.same("the target", dst.data, src.data)
}

func testRecvDepth(c *cluster) {
	a := c.nodes[0]
	ops := slices.Repeat([]transport.Op{{Kind: transport.Recv, Local: c.zeros(a, 8).Region, Length: 8}}, a.Info().RecvDepth)
	c.post(a, ops...)
	if n, err := a.Post(ops); n != 0 || err != nil {
		c.Fatalf("past RecvDepth, Post gave %d, %v; want a short count", n, err)
	}
}

func testZeroLength(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	remote := c.random(b, 8)
	want := slices.Clone(remote.data)
	for _, local := range []transport.Region{c.random(a, 8).Region, nil} {
		c.post(b, transport.Op{Kind: transport.Recv, Local: remote.Region, Length: 8})
		for _, flags := range []transport.Flags{0, transport.Delivered} {
			for _, kind := range []transport.Kind{transport.Write, transport.Read, transport.WriteImm} {
				c.do(a, transport.Op{Kind: kind, Flags: flags, Peer: 1, Imm: 9, Local: local, Remote: remote.Key(), RemoteOffset: 8})
			}
			if got := c.take(b, 1)[0]; got.Kind != transport.Notice || got.Imm != 9 {
				c.Fatalf("got %+v, want a notice", got)
			}
		}
		c.do(a, transport.Op{Kind: transport.Send, Peer: 1, Local: local})
		if got := c.take(b, 1)[0]; got.Kind != transport.Recv || got.Length != 0 {
			c.Fatalf("got %+v, want an empty message", got)
		}
	}
	c.same("the target", remote.data, want)
}

func testFarOffsets(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	if !slices.Contains([]string{"reorder", "fabric:tcp", "fabric:shm"}, a.Info().Transport) {
		c.Skip("a NIC would pin 10 GiB")
	}
	const far = 1<<32 + 12345
	size := min(a.Info().MaxTransfer, 1<<20)
	local, remote := c.zeros(a, 5<<30), c.zeros(b, 5<<30)
	want := local.data[far:][:size]
	scramble(want)
	op := rma(transport.Write, 1, local, remote, size)
	op.Offset, op.RemoteOffset = far, 5<<30-size
	c.do(a, op)
	c.same("written", remote.data[op.RemoteOffset:], want)
	op.Kind, op.Offset = transport.Read, far+size
	c.do(a, op)
	c.same("read", local.data[op.Offset:][:size], want)
}

func testNoAllocation(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	local, remote := c.random(a, 512), c.zeros(b, 512)
	ops := []transport.Op{{Kind: transport.Send, Peer: 1, Local: local.Region, Length: 64}}
	for i, kind := range []transport.Kind{transport.Write, transport.WriteImm, transport.Read} {
		op := rma(kind, 1, local, remote, 64)
		op.Offset, op.RemoteOffset = uint64(64+64*i), uint64(64+64*i)
		ops = append(ops, op)
	}
	recv := []transport.Op{{Kind: transport.Recv, Local: remote.Region, Length: 64}}
	round := func() {
		c.post(b, recv...)
		c.post(a, ops[1:]...)
		c.take(b, 1)
		c.post(a, ops[:1]...)
		c.take(a, len(ops))
		c.take(b, 1)
	}
	for range 20 {
		round()
	}
	if allocations := testing.AllocsPerRun(100, round); allocations != 0 {
		c.Fatalf("a round of every operation allocates %v times", allocations)
	}
}
