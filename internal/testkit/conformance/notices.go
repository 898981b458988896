package conformance

import (
	"time"

	"github.com/warprail/warprail/internal/transport"
)

// MostNotices is how many notices the suite may leave unpolled at an endpoint.
const MostNotices = 6000

// testNoticeIncast has every other node write to one, in batches, more than a completion queue holds by
// default. The target takes no completion at first. Each write must give one notice, after its bytes, and the
// target's receives must outlast them.
func testNoticeIncast(c *cluster) {
	const size, receives = 24, 64
	target, origins := c.nodes[0], c.nodes[1:]
	total := uint64(MostNotices)
	if largest() < 1<<20 {
		total /= 10
	}
	dst, inbox := c.zeros(target, total*size), c.zeros(target, 8*receives)
	for i := range uint64(receives) {
		c.post(target, transport.Op{Kind: transport.Recv, ID: i, Local: inbox.Region, Offset: 8 * i, Length: 8})
	}
	sources, writes := make([]buffer, len(origins)), make([][]transport.Op, len(origins))
	for i, n := range origins {
		sources[i] = c.random(n, total*size)
	}
	for number := range total {
		i := number % uint64(len(origins))
		op := rma(transport.WriteImm, 0, sources[i], dst, size)
		op.Offset, op.RemoteOffset, op.Imm = number*size, number*size, ^uint32(number)
		if number%5 < 2 {
			op.Flags = 0
		}
		writes[i] = append(writes[i], op)
	}
	post := func() {
		for i, n := range origins {
			count, err := n.Post(writes[i])
			c.must(err)
			writes[i] = writes[i][count:]
		}
	}

	all := c.nodes
	c.nodes = origins
	for round, start := 0, time.Now(); round < 400 && time.Since(start) < 200*time.Millisecond; round++ {
		post()
		c.poll()
		if round < 20 { // enough for connections and handshakes
			_, err := target.Poll(nil)
			c.must(err)
		}
	}
	c.nodes = all

	noticed, count := make([]bool, total), uint64(0)
	c.until("the notices", func() bool {
		for _, got := range target.seen {
			number := uint64(^got.Imm)
			if got.Kind != transport.Notice || got.Err != nil || number >= total || noticed[number] {
				c.Fatalf("the target got %+v, which is no new notice", got)
			}
			noticed[number] = true
			count++
			c.same("memory at the notice", dst.data[number*size:][:size], sources[number%uint64(len(origins))].data[number*size:][:size])
		}
		target.seen = target.seen[:0]
		post()
		return count == total
	})
	for _, n := range origins {
		c.take(n, int(total)/len(origins))
	}
	for range receives {
		c.do(origins[0], transport.Op{Kind: transport.Send, Local: sources[0].Region, Length: 8})
	}
	for _, got := range c.take(target, receives) {
		if got.Kind != transport.Recv || got.Length != 8 {
			c.Fatalf("got %+v, want a message", got)
		}
	}
}

// testFirstBatch makes a node's first call a long batch of writes, and nothing follows that would push
// out what the fabric has held back.
func testFirstBatch(c *cluster) {
	a := c.nodes[0]
	local := c.random(a, 64)
	var ops []transport.Op
	for peer, n := range c.nodes[1:] {
		remote := c.zeros(n, 64)
		for _, kind := range []transport.Kind{transport.Write, transport.WriteImm} {
			for range 20 {
				ops = append(ops, rma(kind, transport.Peer(1+peer), local, remote, 64))
			}
		}
		c.post(n, transport.Op{Kind: transport.Recv, Local: remote.Region, Length: 8})
	}
	for len(ops) > 0 {
		var accepted int
		c.until("room to post", func() bool {
			var err error
			accepted, err = a.Post(ops)
			c.must(err)
			return accepted > 0
		})
		c.take(a, accepted)
		ops = ops[accepted:]
	}
}
