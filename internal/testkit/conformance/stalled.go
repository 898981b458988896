package conformance

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// RunStalled floods many peers that have stopped polling. A live one must still be served, and
// Abandon must end every operation to the others, whichever side made the connection.
func RunStalled(t *testing.T, open Opener) {
	const stalled, size = 12, 256 << 10
	c := newCluster(t, open, 2+stalled)
	a := c.nodes[0]
	local := c.random(a, min(size, a.Info().MaxSend))
	length := uint64(len(local.data))
	var remote []buffer
	for i, n := range c.nodes {
		remote = append(remote, c.zeros(n, length))
		if i%2 == 1 {
			c.do(n, rma(transport.Read, 0, remote[i], local, length))
		}
	}
	for i := 1; i < len(c.nodes); i++ {
		c.do(a, rma(transport.Write, transport.Peer(i), local, remote[i], length))
	}
	all := c.nodes
	c.nodes = all[:2]
	defer func() { c.nodes = all }()

	pending := 0
	for i := 2; i < len(all); i++ {
		kind := []transport.Kind{transport.Send, transport.Write, transport.Read}[i%3]
		flood := slices.Repeat([]transport.Op{rma(kind, transport.Peer(i), local, remote[i], length)}, 2048)
		n, err := a.Post(flood)
		c.must(err)
		pending += n
	}
	live := func(id uint64) {
		clear(remote[1].data)
		op := rma(transport.Write, 1, local, remote[1], length)
		op.ID = id
		c.post(a, op)
		c.until("the live peer's write", func() bool { return slices.Contains(a.seen, transport.Completion{Kind: op.Kind, ID: id}) })
		c.same("the live peer", remote[1].data, local.data)
		pending++
	}
	live(1)
	if len(a.seen) == pending {
		t.Fatal("nothing is held up")
	}

	for i := 2; i < len(all); i++ {
		a.Endpoint.(transport.Abandoner).Abandon(transport.Peer(i))
	}
	c.until("the abandoned operations", func() bool { return len(a.seen) == pending })
	for _, done := range a.seen {
		if done.Err != nil && !errors.Is(done.Err, errs.ErrPeerLost) {
			t.Fatalf("an abandoned operation gave %v", done.Err)
		}
	}
	live(2)
}

// RunManyPeers connects as many peers as a job can have, whose addresses come from address. It checks
// that count, which counts the endpoint's per-peer resources, does not grow: those are made at first use.
func RunManyPeers(t *testing.T, e transport.Endpoint, address func(i int) []byte, count func() int) {
	before, start := count(), time.Now()
	for i := range 4096 {
		if _, err := e.Connect(address(i)); err != nil {
			t.Fatal(err)
		}
	}
	t.Logf("connected in %v", time.Since(start))
	if after := count(); after != before {
		t.Errorf("%d resources became %d", before, after)
	}
}
