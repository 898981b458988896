package rails

import (
	"crypto/rand"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/reorder"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// rig is some fully connected endpoints, which the test's goroutine drives.
type rig struct {
	testing.TB
	nodes   []transport.Endpoint
	seen    [][]transport.Completion // by node
	timeout time.Duration
}

// newRig opens a node for each count of rails.
func newRig(t testing.TB, policy string, open func(rail int) transport.Endpoint, counts ...int) *rig {
	r := &rig{TB: t, timeout: 20 * time.Second, seen: make([][]transport.Completion, len(counts))}
	for _, count := range counts {
		var all []transport.Endpoint
		for i := range count {
			all = append(all, open(i))
		}
		e := all[0]
		if count > 1 {
			var err error
			e, err = Join(all, policy)
			r.must(err)
		}
		r.nodes = append(r.nodes, e)
	}
	t.Cleanup(r.close)
	for _, e := range r.nodes {
		for _, other := range r.nodes {
			_, err := Connect(e, other.Address())
			r.must(err)
		}
	}
	return r
}

func (r *rig) close() {
	for _, e := range r.nodes {
		r.must(e.Close())
	}
}

func (r *rig) must(err error) {
	if err != nil {
		r.Helper()
		r.Fatal(err)
	}
}

func (r *rig) register(node, size int) (transport.Region, []byte) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	r.must(err)
	r.Cleanup(func() {
		r.close()
		r.must(unix.Munmap(memory))
	})
	_, _ = rand.Read(memory) // never fails
	region, err := r.nodes[node].Register(memory)
	r.must(err)
	return region, memory
}

// write describes a delivered write of random bytes from one node to another.
func (r *rig) write(from, to, size int) (op transport.Op, src, dst []byte) {
	local, src := r.register(from, size)
	remote, dst := r.register(to, size)
	return transport.Op{
		Kind: transport.Write, Flags: transport.Delivered, Peer: transport.Peer(to),
		Local: local, Length: uint64(size), Remote: remote.Key(),
	}, src, dst
}

func (r *rig) poll(node int) {
	var out [16]transport.Completion
	n, err := r.nodes[node].Poll(out[:])
	r.must(err)
	r.seen[node] = append(r.seen[node], out[:n]...)
}

func (r *rig) until(what string, done func() bool) {
	for start := time.Now(); !done(); {
		if time.Since(start) > r.timeout {
			r.Fatalf("gave up waiting for %s", what)
		}
		for node := range r.nodes {
			r.poll(node)
		}
	}
}

func (r *rig) pollFor(d time.Duration) {
	start := time.Now()
	r.until("the clock", func() bool { return time.Since(start) > d })
}

func (r *rig) post(node int, op transport.Op) {
	r.until("room to post", func() bool {
		n, err := r.nodes[node].Post([]transport.Op{op})
		r.must(err)
		return n == 1
	})
}

func (r *rig) next(node int) (c transport.Completion) {
	r.until("a completion", func() bool { return len(r.seen[node]) > 0 })
	c, r.seen[node] = r.seen[node][0], r.seen[node][1:]
	return c
}

func (r *rig) do(node int, op transport.Op) {
	r.post(node, op)
	r.must(r.next(node).Err)
}

// networks has a test network for each rail, and counts the bytes posted to each.
type networks struct {
	hardware bool
	rails    [transport.MaxRails]*reorder.Network
	taps     []*tap // in order of opening
}

func (n *networks) open(rail int) transport.Endpoint {
	if n.rails[rail] == nil {
		n.rails[rail] = reorder.New(reorder.Options{Seed: uint64(rail), MaxDelay: 20 * time.Microsecond})
	}
	t := &tap{Endpoint: n.rails[rail].Open()}
	t.info = t.Endpoint.Info()
	t.info.Device, t.info.Software = "nic"+string(rune('0'+rail)), !n.hardware
	n.taps = append(n.taps, t)
	return t
}

// tap is a rail that a test can watch and break.
type tap struct {
	transport.Endpoint
	info    transport.Info
	bytes   uint64
	refuses func(*transport.Op) bool
	broken  error
}

func (t *tap) Info() transport.Info { return t.info }

func (t *tap) Post(ops []transport.Op) (int, error) {
	for i := range ops {
		if t.refuses != nil && t.refuses(&ops[i]) {
			return i, nil
		}
		if n, err := t.Endpoint.Post(ops[i : i+1]); n == 0 {
			return i, err
		}
		t.bytes += ops[i].Length
	}
	return len(ops), nil
}

func (t *tap) Poll(out []transport.Completion) (int, error) {
	if t.broken != nil {
		return 0, t.broken
	}
	return t.Endpoint.Poll(out)
}

// bothKinds runs a test with workers, and without.
func bothKinds(t *testing.T, test func(t *testing.T, n *networks)) {
	t.Run("software", func(t *testing.T) { test(t, &networks{}) })
	t.Run("hardware", func(t *testing.T) { test(t, &networks{hardware: true}) })
}

func provider(t testing.TB, name string) func(int) transport.Endpoint {
	return func(int) transport.Endpoint {
		e, err := fabric.Open(fabric.Config{Provider: name})
		testenv.Need(t, "fabric", err)
		return e
	}
}
