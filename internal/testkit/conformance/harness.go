// Package conformance is the test suite that every transport.Endpoint must pass.
package conformance

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/transport"
)

// Opener opens endpoints that can reach each other.
type Opener func() (transport.Endpoint, error)

// Run runs the suite. Each test calls network once, and opens its endpoints with the result.
func Run(t *testing.T, network func() Opener) {
	for _, test := range suite {
		t.Run(test.name, func(t *testing.T) { test.run(newCluster(t, network(), test.nodes)) })
	}
}

// cluster is a set of fully connected endpoints, all driven by the test's goroutine.
// Every node knows node i as peer i.
type cluster struct {
	*testing.T
	nodes   []*node
	timeout time.Duration // how long to wait for something that must happen
}

type node struct {
	transport.Endpoint
	closed bool
	seen   []transport.Completion // polled, and not yet taken by the test
	batch  [16]transport.Completion
}

// buffer is registered memory.
type buffer struct {
	transport.Region
	data []byte
}

func newCluster(t *testing.T, open Opener, size int) *cluster {
	c := &cluster{T: t, timeout: 20 * time.Second}
	for range size {
		endpoint, err := open()
		c.must(err)
		n := &node{Endpoint: endpoint}
		c.nodes = append(c.nodes, n)
		t.Cleanup(func() { c.close(n) })
	}
	for _, n := range c.nodes {
		for i, other := range c.nodes {
			peer, err := n.Connect(other.Address())
			c.must(err)
			if int(peer) != i {
				t.Fatalf("connection %d was numbered %d", i, peer)
			}
		}
	}
	return c
}

func (c *cluster) must(err error) {
	if err != nil {
		c.Helper()
		c.Fatal(err)
	}
}

func (c *cluster) close(n *node) {
	n.closed = true
	c.must(n.Close())
}

// zeros registers fresh memory outside the Go heap.
func (c *cluster) zeros(n *node, size uint64) buffer {
	data, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	c.must(err)
	c.Cleanup(func() {
		for _, n := range c.nodes {
			c.close(n)
		}
		c.must(unix.Munmap(data))
	})
	region, err := n.Register(data)
	c.must(err)
	return buffer{region, data}
}

func (c *cluster) random(n *node, size uint64) buffer {
	b := c.zeros(n, size)
	scramble(b.data)
	return b
}

var noise = rand.NewChaCha8([32]byte{})

func scramble(data []byte) { _, _ = noise.Read(data) } // never fails

// poll advances every open endpoint once.
func (c *cluster) poll() {
	for _, n := range c.nodes {
		if !n.closed {
			count, err := n.Poll(n.batch[:])
			c.must(err)
			n.seen = append(n.seen, n.batch[:count]...)
		}
	}
}

func (c *cluster) until(what string, done func() bool) {
	for start := time.Now(); !done(); c.poll() {
		if time.Since(start) > c.timeout {
			c.Fatalf("gave up waiting for %s", what)
		}
	}
}

// pollFor polls for a while, before a check that something has not happened.
func (c *cluster) pollFor(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
		c.poll()
	}
}

func (c *cluster) post(n *node, ops ...transport.Op) {
	c.until("room to post", func() bool {
		count, err := n.Post(ops)
		c.must(err)
		ops = ops[count:]
		return len(ops) == 0
	})
}

// take waits for exactly count completions, all successful. They are valid until the next poll.
func (c *cluster) take(n *node, count int) []transport.Completion {
	c.until("completions", func() bool { return len(n.seen) >= count })
	got := n.seen
	n.seen = n.seen[:0]
	if len(got) != count {
		c.Fatalf("got %d completions, want %d: %+v", len(got), count, got)
	}
	for i := range got {
		c.must(got[i].Err)
	}
	return got
}

// do runs one operation to its completion.
func (c *cluster) do(n *node, op transport.Op) {
	c.post(n, op)
	if got, want := c.take(n, 1)[0], (transport.Completion{Kind: op.Kind, ID: op.ID}); got != want {
		c.Fatalf("got completion %+v, want %+v", got, want)
	}
}

func (c *cluster) same(what string, got, want []byte) {
	if !bytes.Equal(got, want) {
		c.Helper()
		c.Fatalf("%s: %d bytes differ from the %d expected", what, len(got), len(want))
	}
}

// rma describes a transfer between the starts of two buffers. A write asks for delivery.
func rma(kind transport.Kind, peer transport.Peer, local, remote buffer, length uint64) transport.Op {
	return transport.Op{Kind: kind, Flags: transport.Delivered, Peer: peer, Local: local.Region, Remote: remote.Key(), Length: length}
}

// largest bounds a test's transfers. Under -short it suits a slow emulated NIC, and is still enough
// for every rail policy to split.
func largest() uint64 {
	if testing.Short() {
		return 256<<10 + 3
	}
	return 1 << 20
}

// sizes lists lengths on both sides of where providers change protocol, up to a limit.
func sizes(limit uint64) []uint64 {
	var list []uint64
	limit = min(limit, largest())
	for _, size := range []uint64{1, 8, 32, 64, 65, 128, 129, 1000, 4096, 4097, 16<<10 + 1, 64 << 10, 256<<10 + 3, 1 << 20} {
		if size >= limit {
			return append(list, limit)
		}
		list = append(list, size)
	}
	return list
}
