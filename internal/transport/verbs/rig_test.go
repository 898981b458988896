//go:build !noverbs

package verbs

import (
	"bytes"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/testkit/verbstest"
	"github.com/warprail/warprail/internal/transport"
)

func TestMain(m *testing.M) {
	m.Run()
	verbstest.Remove()
}

// useStandIn puts the stand-in in the place of rdma-core.
func useStandIn(t *testing.T) {
	path := verbstest.Library(t)
	t.Setenv(LibraryEnv, path)
	t.Setenv(EFALibraryEnv, path)
	t.Setenv(MLX5LibraryEnv, path)
	t.Setenv(config.EnvGIDIndex, "")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectError checks that err matches target, unless that is nil, and has all the words.
func expectError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q is missing from: %v", word, err)
		}
	}
}

// rig is a set of fully connected endpoints. Each knows the i'th as peer i.
type rig struct {
	*testing.T
	nodes []*node
}

type node struct {
	*endpoint
	paused bool
	seen   []transport.Completion
}

type buffer struct {
	transport.Region
	data []byte
}

func newRig(t *testing.T, devices ...string) *rig { return newRigWith(t, Config{}, devices...) }

func newRigWith(t *testing.T, cfg Config, devices ...string) *rig {
	r := &rig{T: t}
	for _, device := range devices {
		cfg.Device = device
		e, err := Open(cfg)
		must(t, err)
		t.Cleanup(func() { must(t, e.Close()) })
		r.nodes = append(r.nodes, &node{endpoint: e.(*endpoint)})
	}
	for _, n := range r.nodes {
		for _, other := range r.nodes {
			_, err := n.Connect(other.Address())
			must(t, err)
		}
	}
	return r
}

func (r *rig) random(n *node, size int) buffer {
	data := make([]byte, size)
	_, _ = rand.Read(data) // never fails
	region, err := n.Register(data)
	must(r.T, err)
	return buffer{region, data}
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	var out [8]transport.Completion
	for start := time.Now(); !done(); {
		if time.Since(start) > 30*time.Second {
			r.Fatalf("gave up waiting for %s", what)
		}
		for _, n := range r.nodes {
			if !n.paused && !n.closed {
				count, err := n.Poll(out[:])
				must(r.T, err)
				n.seen = append(n.seen, out[:count]...)
			}
		}
	}
}

func (r *rig) post(n *node, ops ...transport.Op) {
	r.Helper()
	r.until("room to post", func() bool {
		count, err := n.Post(ops)
		must(r.T, err)
		ops = ops[count:]
		return len(ops) == 0
	})
}

func (r *rig) take(n *node, count int) []transport.Completion {
	r.Helper()
	r.until("completions", func() bool { return len(n.seen) >= count })
	got := n.seen
	n.seen = nil
	if len(got) != count {
		r.Fatalf("got %d completions, want %d: %+v", len(got), count, got)
	}
	return got
}

func (r *rig) do(n *node, op transport.Op) error {
	r.Helper()
	r.post(n, op)
	return r.take(n, 1)[0].Err
}

func (r *rig) same(got, want []byte) {
	r.Helper()
	if !bytes.Equal(got, want) {
		r.Fatalf("the %d bytes differ", len(want))
	}
}

func rma(kind transport.Kind, peer transport.Peer, local, remote buffer) transport.Op {
	return transport.Op{Kind: kind, Peer: peer, Local: local.Region, Remote: remote.Key(), Length: uint64(len(local.data))}
}
