package shmem

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// stranger is an endpoint outside the job that knows the address of one of its PEs.
type stranger struct {
	transport.Endpoint
	target transport.Peer
	memory []byte
	region transport.Region
}

func newStranger(name string, address []byte) *stranger {
	s := &stranger{Endpoint: must(backend.Open(must(backend.Parse(name)), backend.Options{})), memory: make([]byte, 256<<10)}
	s.target, s.region = must(s.Connect(address)), must(s.Register(s.memory))
	return s
}

// do posts an operation on data, and returns its outcome.
func (s *stranger) do(op transport.Op, data []byte) error {
	op.Peer, op.Local, op.Length = s.target, s.region, uint64(copy(s.memory, data))
	var done [1]transport.Completion
	for start, posted := time.Now(), 0; time.Since(start) < time.Minute; time.Sleep(50 * time.Microsecond) {
		if posted == 0 {
			posted = must(s.Post([]transport.Op{op}))
		}
		if must(s.Poll(done[:])) == 1 {
			return done[0].Err
		}
	}
	return ErrTimeout
}

// strayMessages are what PE 1 of another job would send, and nonsense.
func strayMessages(cookie uint64) (messages [][]byte) {
	const first = math.MaxUint32 - 255
	for _, flags := range []wire.Flags{0, wire.Goodbye, wire.Lost, wire.Ping} {
		m := make([]byte, 256)
		header := wire.Header{Cookie: cookie, Source: 1, Flags: flags, Position: first, Acks: [wire.Channels]uint32{first, first, first, first}}
		header.Put(m)
		var p wire.Packer
		p.Reset(m[wire.HeaderSize:])
		p.Value(0, 666, 8)
		messages = append(messages, m[:wire.HeaderSize+p.Len()])
	}
	noise := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return append(messages, noise[:1], noise[:31], noise[:32], noise, make([]byte, 64))
}

func TestStrangersChangeNothing(t *testing.T) {
	for _, name := range []string{"fabric:tcp", "fabric:shm"} {
		t.Run(name, func(t *testing.T) {
			cfg := overFabric(t, small(), name)
			cfg.Logger = slog.New(slog.DiscardHandler)
			var earlier uint64
			run(t, 1, cfg, func(pe *PE) { earlier = pe.engine.Card().Cookie })
			run(t, 2, cfg, func(pe *PE) {
				ctx := t.Context()
				a := must(Alloc[uint64](ctx, pe, 2, Host))
				if pe.Rank() == 0 {
					intrude(pe, name, earlier)
				}
				check(pe.Barrier(ctx))
				check(a.P(1-pe.Rank(), 1, 7))
				check(pe.Barrier(ctx))
				expectEqual("the array", a.Local(), []uint64{0, 7})
				expect(pe.Rank() == 0 || pe.Stats().Dropped == 0, "a PE that met no stranger has dropped messages")
			})
		})
	}
}

// intrude sends to a PE from outside its job, and returns when it has dropped all of that.
func intrude(pe *PE, name string, cookie uint64) {
	address := pe.engine.Card().Address
	messages := slices.Concat(strayMessages(cookie), strayMessages(0))
	for range 4 { // more than there are receive buffers
		messages = append(messages, messages...)
	}
	s := newStranger(name, address)
	defer func() { check(s.Close()) }()
	for _, m := range messages {
		check(s.do(transport.Op{Kind: transport.Send}, m))
	}
	awaitDropped := func(want int) {
		for start := time.Now(); pe.Stats().Dropped < uint64(want); time.Sleep(time.Millisecond) {
			expect(time.Since(start) < time.Minute, "%d of %d messages were counted", pe.Stats().Dropped, want)
		}
	}
	awaitDropped(len(messages))
	if name != "fabric:tcp" { // only the job's own user can open shm's files
		return
	}
	_ = s.do(transport.Op{Kind: transport.Send}, make([]byte, 128<<10)) // the target may end the connection over it
	awaitDropped(len(messages) + 1)
	for _, kind := range []transport.Kind{transport.Write, transport.WriteImm, transport.Read} {
		s := newStranger(name, address)
		op := transport.Op{Kind: kind, Remote: transport.Key{Token: cookie, Length: 1 << 20}}
		if kind != transport.Read {
			op.Flags = transport.Delivered
		}
		expect(s.do(op, bytes.Repeat([]byte{6}, 64)) != nil, "operation %d succeeded with a wrong key", kind)
		check(s.Close())
	}
}

// TestNoiseOnTheFabricPortIsHarmless talks to a PE's TCP port as no libfabric endpoint would.
func TestNoiseOnTheFabricPortIsHarmless(t *testing.T) {
	run(t, 2, overFabric(t, small(), "fabric:tcp"), func(pe *PE) {
		ctx := t.Context()
		a := must(Alloc[uint64](ctx, pe, 2, Host))
		_, sockaddr, _ := bytes.Cut(pe.engine.Card().Address, []byte{0})
		own := fmt.Sprint("127.0.0.1:", binary.BigEndian.Uint16(sockaddr[2:]))
		random := rand.NewChaCha8([32]byte{byte(pe.Rank())})
		for round, length := range slices.Repeat([]int{0, 1, 7, 8, 24, 40, 300, 70000}, 6) {
			conn := must(net.Dial("tcp", own))
			noise := make([]byte, length)
			if round%3 != 0 {
				_, _ = random.Read(noise)
			}
			_, _ = conn.Write(noise) // the PE may have hung up
			if round%16 < 8 {
				check(conn.Close())
			} else {
				defer func() { check(conn.Close()) }()
			}
			check(a.P(1-pe.Rank(), 1, uint64(round)))
			check(pe.Barrier(ctx))
			expectEqual("the array", a.Local(), []uint64{0, uint64(round)})
			check(pe.Barrier(ctx))
		}
	})
}
