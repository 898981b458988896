package rails

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

func TestPoliciesPlaceBytes(t *testing.T) {
	const k = 1 << 10
	for _, test := range []struct {
		policy      string
		size, times int
		want        [4]uint64
	}{
		{"single", 1024 * k, 2, [4]uint64{2048 * k}},
		{"round-robin", 8, 5, [4]uint64{16, 8, 8, 8}},
		{"round-robin", 1024 * k, 2, [4]uint64{1024 * k, 1024 * k}},
		{"split", 8 * k, 2, [4]uint64{16 * k}},
		{"split", 16 * k, 1, [4]uint64{4 * k, 4 * k, 4 * k, 4 * k}},
		{"auto", 64 * k, 3, [4]uint64{64 * k, 64 * k, 64 * k}},
		{"auto", 128 * k, 2, [4]uint64{64 * k, 64 * k, 64 * k, 64 * k}},
		{"auto", 1024 * k, 1, [4]uint64{256 * k, 256 * k, 256 * k, 256 * k}},
	} {
		bothKinds(t, func(t *testing.T, n *networks) {
			r := newRig(t, test.policy, n.open, 4, 4)
			op, src, dst := r.write(0, 1, test.size)
			for range test.times {
				r.do(0, op)
			}
			r.close()
			got := [4]uint64{n.taps[0].bytes, n.taps[1].bytes, n.taps[2].bytes, n.taps[3].bytes}
			if got != test.want || !bytes.Equal(dst, src) {
				t.Errorf("%+v: the rails carried %v, or the wrong bytes", test, got)
			}
		})
	}
}

func TestOnlyNICsTakeShortTransfersInTurn(t *testing.T) {
	bothKinds(t, func(t *testing.T, n *networks) {
		r := newRig(t, "auto", n.open, 2, 2)
		op, _, _ := r.write(0, 1, 64)
		r.do(0, op)
		r.do(0, op)
		r.close()
		if second := n.taps[1].bytes; (second == 64) != n.hardware {
			t.Errorf("the second rail carried %d bytes", second)
		}
	})
}

func TestAnyRailWritesGiveANoticeForEachFragment(t *testing.T) {
	bothKinds(t, func(t *testing.T, n *networks) {
		r := newRig(t, "split", n.open, 4, 3)
		op, src, dst := r.write(0, 1, 1<<20)
		op.Kind, op.Flags, op.Imm = transport.WriteImm, transport.AnyRail, 0x70
		r.post(0, op)
		for range 3 {
			if got := r.next(1); got != (transport.Completion{Kind: transport.Notice, Imm: 0x72}) {
				t.Fatalf("the target got %+v", got)
			}
		}
		if !bytes.Equal(dst, src) || r.next(0).Err != nil {
			t.Error("the bytes are wrong after the last notice, or the write has failed")
		}
	})
}

func TestAnyRailSendsFindReceivesUnderAnyPolicy(t *testing.T) {
	n := &networks{hardware: true}
	r := newRig(t, "auto", n.open, 4, 4)
	r.nodes[1].(*endpoint).policy, _ = parsePolicy("single", r.nodes[1].Info())
	from, _ := r.register(0, 64)
	to, _ := r.register(1, 64)
	receive := transport.Op{Kind: transport.Recv, Flags: transport.AnyRail, Local: to, Length: 64}
	for range transport.MaxRails {
		r.post(1, receive)
	}
	for range 2 * transport.MaxRails {
		r.do(0, transport.Op{Kind: transport.Send, Flags: transport.AnyRail, Peer: 1, Local: from, Length: 8})
		if got := r.next(1); got != (transport.Completion{Kind: transport.Recv, Length: 8}) {
			t.Fatalf("the target got %+v", got)
		}
		r.post(1, receive)
	}
	for rail, tap := range n.taps[:transport.MaxRails] {
		if tap.bytes != 16 {
			t.Errorf("rail %d carried %d bytes", rail, tap.bytes)
		}
	}
}

func TestPiecesMeetOnLines(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := policies[rapid.SampledFrom([]string{"split", "auto"}).Draw(t, "policy")]
		start := rapid.Uint64Range(0, 1<<47).Draw(t, "start")
		op := transport.Op{
			Kind:         transport.Write,
			Length:       rapid.Uint64Range(1, math.MaxInt64).Draw(t, "length"),
			RemoteOffset: rapid.Uint64Range(0, 1<<40).Draw(t, "offset"),
		}
		op.Remote.Further.Skew = start % line
		to := peer{rails: rapid.IntRange(1, transport.MaxRails).Draw(t, "rails")}
		_, count := p.plan(&op, &to)
		if count > to.rails || boundary(&op, 0, count) != 0 || boundary(&op, count, count) != op.Length {
			t.Fatalf("%d fragments do not cover the transfer", count)
		}
		for i := range count {
			from, end := boundary(&op, i, count), boundary(&op, i+1, count)
			if end <= from || i > 0 && (start+op.RemoteOffset+from)%line != 0 {
				t.Fatalf("fragment %d of %d is from %d to %d", i, count, from, end)
			}
		}
	})
}

func TestKeyTellsTheAlignment(t *testing.T) {
	r := newRig(t, "split", (&networks{}).open, 2)
	_, page := r.register(0, 4096)
	region, err := r.nodes[0].Register(page[67:])
	r.must(err)
	if skew := region.Key().Further.Skew; skew != 3 {
		t.Errorf("the skew is %d", skew)
	}
}

func TestNoticeWaitsForEveryRail(t *testing.T) {
	bothKinds(t, func(t *testing.T, n *networks) {
		r := newRig(t, "split", n.open, 4, 4)
		op, src, dst := r.write(0, 1, 1<<20)
		op.Kind, op.Flags, op.Imm, op.ID = transport.WriteImm, 0, 7, math.MaxUint64
		for _, slow := range n.rails {
			clear(dst)
			slow.Hold(1)
			r.post(0, op)
			r.pollFor(5 * time.Millisecond)
			if len(r.seen[0])+len(r.seen[1]) > 0 {
				t.Fatalf("with a rail held, the ends saw %+v", r.seen)
			}
			slow.Resume(1)
			if got := r.next(1); got != (transport.Completion{Kind: transport.Notice, Imm: 7}) || !bytes.Equal(dst, src) {
				t.Fatalf("the target got %+v, or the wrong bytes", got)
			}
			if got := r.next(0); got != (transport.Completion{Kind: transport.WriteImm, ID: op.ID}) {
				t.Fatalf("the writer got %+v", got)
			}
		}
	})
}

func TestCutLinkNamesTheRailAndThePeer(t *testing.T) {
	for rail, want := range []string{"rail 0 (nic0), peer 2", "rail 1 (nic1), peer 2"} {
		bothKinds(t, func(t *testing.T, n *networks) {
			r := newRig(t, "split", n.open, 2, 2, 2)
			doomed, _, _ := r.write(0, 2, 1<<16)
			fine, _, _ := r.write(0, 1, 1<<16)
			n.rails[rail].Fail(2)
			small := doomed
			doomed.Kind, small.Length = transport.WriteImm, 8
			for _, op := range []transport.Op{doomed, small}[:2-rail] {
				r.post(0, op)
				if err := r.next(0).Err; !errors.Is(err, errs.ErrPeerLost) || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want %q", err, want)
				}
			}
			r.do(0, fine)
			r.pollFor(time.Millisecond)
			if len(r.seen[0])+len(r.seen[2]) > 0 {
				t.Errorf("a failed write also gave %+v", r.seen)
			}
		})
	}
}

// A rail may refuse a dead peer's operations for ever, as TCP does.
func TestRefusedPeerHoldsUpNothing(t *testing.T) {
	bothKinds(t, func(t *testing.T, n *networks) {
		r := newRig(t, "split", n.open, 2, 2, 2)
		stuck, _, _ := r.write(0, 2, 16<<10)
		fine, src, dst := r.write(0, 1, 16<<10)
		n.taps[1].refuses = func(op *transport.Op) bool { return op.Kind != transport.Recv && op.Peer == 2 }
		n.rails[0].Hold(2)
		posted, err := r.nodes[0].Post(slices.Repeat([]transport.Op{stuck}, 2*depth))
		if posted == 0 || posted >= depth || err != nil {
			t.Fatalf("Post gave %d, %v", posted, err)
		}
		r.do(0, fine)
		if !bytes.Equal(dst, src) {
			t.Fatal("the live peer has the wrong bytes")
		}
		n.rails[0].Fail(2)
		for range posted {
			if err := r.next(0).Err; !errors.Is(err, errs.ErrPeerLost) {
				t.Fatalf("got %v", err)
			}
		}
	})
}

func TestBrokenRailFailsPoll(t *testing.T) {
	bothKinds(t, func(t *testing.T, n *networks) {
		r := newRig(t, "auto", n.open, 3)
		n.taps[2].broken = errs.ErrTimeout
		var err error
		for start := time.Now(); err == nil && time.Since(start) < 10*time.Second; {
			_, err = r.nodes[0].Poll(nil)
		}
		if !errors.Is(err, errs.ErrTimeout) || !strings.Contains(err.Error(), "rail 2 (nic2)") {
			t.Errorf("got %v", err)
		}
	})
}

func TestPeersUseTheRailsThatTheyShare(t *testing.T) {
	bothKinds(t, func(t *testing.T, n *networks) {
		r := newRig(t, "split", n.open, 4, 1, 2, 3)
		for from := range r.nodes {
			for to := range r.nodes {
				op, src, dst := r.write(from, to, 100_003)
				r.do(from, op)
				if !bytes.Equal(dst, src) {
					t.Errorf("node %d wrote the wrong bytes to node %d", from, to)
				}
			}
		}
	})
}

// gpuRail registers device memory, or refuses to.
type gpuRail struct {
	transport.Endpoint
	refusal error
	open    *int
}

type gpuRegion struct{ open *int }

func (g gpuRail) RegisterDevice(transport.DeviceMemory) (transport.Region, error) {
	if g.refusal != nil {
		return nil, g.refusal
	}
	*g.open++
	return gpuRegion{g.open}, nil
}

func (r gpuRegion) Key() transport.Key { return transport.Key{Token: uint64(*r.open)} }

func (r gpuRegion) Close() error {
	*r.open--
	return nil
}

func TestDeviceMemoryIsOnAllRailsOrNone(t *testing.T) {
	var n networks
	open := 0
	register := func(last func(transport.Endpoint) transport.Endpoint) (transport.Region, error) {
		r := newRig(t, "auto", func(rail int) transport.Endpoint {
			if rail == 2 {
				return last(n.open(rail))
			}
			return gpuRail{n.open(rail), nil, &open}
		}, 3)
		return r.nodes[0].(transport.DeviceRegistrar).RegisterDevice(transport.DeviceMemory{Length: 1})
	}
	for _, last := range []func(transport.Endpoint) transport.Endpoint{
		func(e transport.Endpoint) transport.Endpoint { return e },
		func(e transport.Endpoint) transport.Endpoint { return gpuRail{e, errs.ErrNotSupported, &open} },
	} {
		if _, err := register(last); !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), "rail 2 (nic2)") || open != 0 {
			t.Fatalf("got %v, and left %d regions", err, open)
		}
	}
	region, err := register(func(e transport.Endpoint) transport.Endpoint { return gpuRail{e, nil, &open} })
	if err != nil {
		t.Fatal(err)
	}
	if key := region.Key(); key.Token != 1 || key.Further.Rails[0].Token != 2 || key.Further.Rails[1].Token != 3 {
		t.Errorf("the key is %+v", key)
	}
	if err := region.Close(); err != nil || open != 0 {
		t.Errorf("Close gave %v, and left %d regions", err, open)
	}
}

func FuzzAddress(f *testing.F) {
	f.Add([]byte("x on 2 rails\x00\x01\x00\x00\x00a\x00\x00\x00\x00"))
	f.Add([]byte("x on 9 rails\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, address []byte) {
		rails, err := parseAddress("x", address)
		if err == nil && (len(rails) == 0 || len(bytes.Join(rails, nil)) > len(address)) {
			t.Fatalf("%q gave %q", address, rails)
		}
	})
}
