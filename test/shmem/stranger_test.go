package shmem_test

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
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/shmem"
)

// stranger is an endpoint outside the job that knows the address of one of its PEs.
type stranger struct {
	transport.Endpoint
	target transport.Peer
	memory []byte
	region transport.Region
}

func newStranger(name string, address []byte) *stranger {
	s := &stranger{Endpoint: Must(backend.Open(Must(backend.Parse(name)), backend.Options{})), memory: make([]byte, 256<<10)}
	s.target, s.region = Must(s.Connect(address)), Must(s.Register(s.memory))
	return s
}

// do posts an operation on data, and returns its outcome.
func (s *stranger) do(op transport.Op, data []byte) error {
	op.Peer, op.Local, op.Length = s.target, s.region, uint64(copy(s.memory, data))
	var done [1]transport.Completion
	for start, posted := time.Now(), 0; time.Since(start) < time.Minute; time.Sleep(50 * time.Microsecond) {
		if posted == 0 {
			posted = Must(s.Post([]transport.Op{op}))
		}
		if Must(s.Poll(done[:])) == 1 {
			return done[0].Err
		}
	}
	return shmem.ErrTimeout
}

// strayMessages are what PE 1 of another job would send, and nonsense.
func strayMessages(cookie uint64) (messages [][]byte) {
	const first = math.MaxUint32 - 255
	for _, flags := range []wire.Flags{0, wire.FIN, wire.Reset, wire.Ping} {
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
			cfg := OverFabric(t, Small(), name)
			cfg.Logger = slog.New(slog.DiscardHandler)
			var earlier uint64
			RunJob(t, 1, cfg, func(pe *shmem.PE) { earlier = Core(pe).Engine().EndpointInfo().Cookie })
			RunJob(t, 2, cfg, func(pe *shmem.PE) {
				ctx := t.Context()
				a := Must(shmem.Alloc[uint64](ctx, pe, 2, shmem.Host))
				if pe.Rank() == 0 {
					intrude(pe, name, earlier)
				}
				Check(pe.Barrier(ctx))
				Check(a.P(1-pe.Rank(), 1, 7))
				Check(pe.Barrier(ctx))
				ExpectEqual("the array", a.Local(), []uint64{0, 7})
				Expect(pe.Rank() == 0 || pe.Stats().Dropped == 0, "a PE that met no stranger has dropped messages")
			})
		})
	}
}

// intrude sends to a PE from outside its job, and returns when it has dropped all of that.
func intrude(pe *shmem.PE, name string, cookie uint64) {
	address := Core(pe).Engine().EndpointInfo().Address
	messages := slices.Concat(strayMessages(cookie), strayMessages(0))
	for range 4 { // more than there are receive buffers
		messages = append(messages, messages...)
	}
	s := newStranger(name, address)
	defer func() { Check(s.Close()) }()
	for _, m := range messages {
		Check(s.do(transport.Op{Kind: transport.Send}, m))
	}
	awaitDropped := func(want int) {
		for start := time.Now(); pe.Stats().Dropped < uint64(want); time.Sleep(time.Millisecond) {
			Expect(time.Since(start) < time.Minute, "%d of %d messages were counted", pe.Stats().Dropped, want)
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
		Expect(s.do(op, bytes.Repeat([]byte{6}, 64)) != nil, "operation %d succeeded with a wrong key", kind)
		Check(s.Close())
	}
}

// TestNoiseOnTheFabricPortIsHarmless talks to a PE's TCP port as no libfabric endpoint would.
func TestNoiseOnTheFabricPortIsHarmless(t *testing.T) {
	RunJob(t, 2, OverFabric(t, Small(), "fabric:tcp"), func(pe *shmem.PE) {
		ctx := t.Context()
		a := Must(shmem.Alloc[uint64](ctx, pe, 2, shmem.Host))
		_, sockaddr, _ := bytes.Cut(Core(pe).Engine().EndpointInfo().Address, []byte{0})
		own := fmt.Sprint("127.0.0.1:", binary.BigEndian.Uint16(sockaddr[2:]))
		random := rand.NewChaCha8([32]byte{byte(pe.Rank())})
		for round, length := range slices.Repeat([]int{0, 1, 7, 8, 24, 40, 300, 70000}, 6) {
			conn := Must(net.Dial("tcp", own))
			noise := make([]byte, length)
			if round%3 != 0 {
				_, _ = random.Read(noise)
			}
			_, _ = conn.Write(noise) // the PE may have hung up
			if round%16 < 8 {
				Check(conn.Close())
			} else {
				defer func() { Check(conn.Close()) }()
			}
			Check(a.P(1-pe.Rank(), 1, uint64(round)))
			Check(pe.Barrier(ctx))
			ExpectEqual("the array", a.Local(), []uint64{0, uint64(round)})
			Check(pe.Barrier(ctx))
		}
	})
}
