package rma

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/testkit/sim"
)

// With a fixed latency, the time that an operation takes counts its crossings of the network. The jitter
// is enough to reorder operations, and too little to add up to a crossing.
const latency, jitter = 10 * time.Millisecond, 100 * time.Microsecond

const (
	bigSegment = 10 << 20
	flagAt     = bigSegment - 4096
	host, gpu  = 0, ring.DeviceBit
)

// onEachFabric runs a test on real sizes, with ordered and unordered fabrics of one rail and of several.
func onEachFabric(t *testing.T, r rig, test func(t *testing.T, world *sim.World, pes [2]*pe)) {
	for _, ordered := range []bool{true, false} {
		for _, rails := range []int{1, 4} {
			t.Run(fmt.Sprintf("ordered=%v,rails=%d,direct=%v,flush=%v", ordered, rails, r.direct, r.flush), func(t *testing.T) {
				r.network.Latency, r.network.Jitter, r.network.Ordered = latency, jitter, ordered
				r.rails, r.sizes, r.segment = rails, DefaultSizes, bigSegment
				world, pes := r.start(t)
				for i, p := range pes {
					_, _ = rand.NewChaCha8([32]byte{1, byte(i)}).Read(p.heap[:flagAt])
					_, _ = rand.NewChaCha8([32]byte{2, byte(i)}).Read(p.gpu.Memory[:flagAt])
				}
				test(t, world, pes)
			})
		}
	}
}

// admitPut admits a put from one of the PE's own heaps, and returns what its signal must follow.
func admitPut(t *testing.T, p *Peer, to, from, length uint64) (afterBits uint64) {
	t.Helper()
	put := Put{To: to, Length: length, From: InHeap(from)}
	afterBits = put.Plan(p)
	if !put.Admit(p, nil) {
		t.Fatalf("a put of %d bytes was not admitted", length)
	}
	return afterBits
}

// crossingsUntil runs the world until done, and returns how many crossings that took.
func crossingsUntil(world *sim.World, done func() bool) int {
	start := world.Now()
	world.Run(20*latency, done)
	return int((world.Now() - start) / latency)
}

// settle completes all that the first PE has issued.
func settle(t *testing.T, world *sim.World, pes [2]*pe) {
	t.Helper()
	epoch := pes[0].Quiets.Begin()
	pes[0].step()
	if !world.Run(time.Second, func() bool { return pes[0].Quiets.Done(epoch) }) {
		t.Fatal("the quiet hangs")
	}
}

func TestASignalOrAFencedFlagArrivesAfterOneCrossing(t *testing.T) {
	for _, r := range []rig{{}, {direct: true}, {direct: true, flush: true}} {
		onEachFabric(t, r, func(t *testing.T, world *sim.World, pes [2]*pe) {
			p, value := pes[0].Peer(1), byte(0)
			for _, length := range []uint64{8, 4 << 10, 14 << 10, 64 << 10, 1 << 20, 4 << 20, 9 << 20} {
				for choice := range uint64(16) {
					from, to, flag, fenced := choice&1*gpu, choice>>1&1*gpu, choice>>2&1*gpu+flagAt, choice>>3 != 0
					want := 1
					switch {
					case r.direct:
					case length > maxPeerBounces*512<<10 && (from == gpu || to == gpu):
						continue // staging takes turns with its buffers
					case to == gpu && (length > 16<<10 || from == gpu && length > nicMessageSize):
						want = 3 // a rendezvous, since the NIC can store only in the target's few buffers
					}
					value++
					source := pes[0].bytesAt(from)[:length]
					for i := 0; i < len(source); i += 509 {
						source[i] = value
					}
					after := admitPut(t, p, to, from, length)
					if fenced {
						pes[0].Fence()
					}
					if fenced && !p.AdmitValue(flag, uint64(value), 8) || !fenced && !p.AdmitSignal(Signal{Word: flag, Value: uint64(value)}, after) {
						t.Fatal("the flag was not admitted")
					}
					pes[0].step()
					took := crossingsUntil(world, func() bool { return pes[1].bytesAt(flag)[0] == value })
					if whole := bytes.HasPrefix(pes[1].bytesAt(to), source); took != want || !whole {
						t.Errorf("%d bytes from %#x to %#x, flag at %#x, fenced %v: %d crossings, want %d; data whole: %v", length, from, to, flag, fenced, took, want, whole)
					}
					settle(t, world, pes)
				}
			}
		})
	}
}

func TestAFailedWriteCancelsItsSignal(t *testing.T) {
	var posts int
	fails := func(origin, _ int) bool {
		posts++
		return posts == 1 && origin == 0
	}
	onEachFabric(t, rig{network: sim.Network{Fails: fails}}, func(t *testing.T, world *sim.World, pes [2]*pe) {
		posts = 0
		p := pes[0].Peer(1)
		p.AdmitSignal(Signal{Word: flagAt, Value: 1}, admitPut(t, p, host, host, 1<<20))
		pes[0].step()
		sent := p.Counters.Sent
		if world.Run(20*latency, func() bool { return pes[1].heap[flagAt] != 0 }) || p.Err() == nil || sent != 1 {
			t.Errorf("the flag is %d, the error %v, and %d messages had left", pes[1].heap[flagAt], p.Err(), sent)
		}
	})
}

// A target that does not poll gives no credit. Writes still complete, and their signals still follow them.
func TestWritesGoOnWithoutCredit(t *testing.T) {
	const writes, length = 600, 512
	onEachFabric(t, rig{direct: true}, func(t *testing.T, world *sim.World, pes [2]*pe) {
		p := pes[0].Peer(1)
		pes[1].paused = true
		for i := range uint64(writes) {
			admitPut(t, p, gpu+2*length*i, gpu, length)
		}
		settle(t, world, pes)
		if counted := p.conn.Writer.Count(); counted > uint64(DefaultSizes.Writes) {
			t.Errorf("%d notices await the target", counted)
		}
		p.AdmitSignal(Signal{Word: flagAt, Value: 1}, admitPut(t, p, host, host, 1<<20))
		pes[1].paused = false
		pes[0].step()
		world.Run(time.Second, func() bool { return pes[1].heap[flagAt] == 1 })
		if pes[1].heap[flagAt] != 1 || !bytes.HasPrefix(pes[1].heap, pes[0].heap[:1<<20]) {
			t.Error("the signal has not come, or not after its data")
		}
		if !world.Run(time.Second, p.conn.Writer.HasCredit) {
			t.Error("the credit has not come back")
		}
	})
}

func TestAShortGetNeedsNothingOfItsTarget(t *testing.T) {
	onEachFabric(t, rig{direct: true}, func(t *testing.T, world *sim.World, pes [2]*pe) {
		pes[1].paused = true
		for _, from := range []uint64{host + 8, gpu + 8} {
			var c Completion
			word := make([]byte, 8)
			get := Get{From: from, Length: 8, Data: word}
			get.Plan(pes[0].Peer(1))
			get.Admit(pes[0].Peer(1), &c)
			pes[0].step()
			if took := crossingsUntil(world, func() bool { return !c.Pending() }); took != 2 || !bytes.HasPrefix(pes[1].bytesAt(from), word) {
				t.Errorf("a get from %#x took %d crossings, and gave %x", from, took, word)
			}
		}
	})
}

// traffic counts what the first PE posts on each rail while it completes the work that admit issues.
func traffic(t *testing.T, r rig, admit func(pes [2]*pe, p *Peer)) (operations []uint64, pes [2]*pe) {
	r.network.Latency, r.sizes, r.segment = latency, DefaultSizes, bigSegment
	world, pes := r.start(t)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pes[0].gpu.Memory[:flagAt])
	_, _ = rand.NewChaCha8([32]byte{1}).Read(pes[1].gpu.Memory[:flagAt])
	admit(pes, pes[0].Peer(1))
	pes[0].step()
	rails, _ := pes[0].Traffic()
	for _, rail := range rails {
		operations = append(operations, rail.Operations)
	}
	settle(t, world, pes)
	return operations, pes
}

func TestAdjacentDirectPutsAndTheirSignalsMerge(t *testing.T) {
	const puts, length = 32, 14 << 10
	operations, pes := traffic(t, rig{direct: true}, func(_ [2]*pe, p *Peer) {
		for i := range uint64(puts) {
			p.AdmitSignal(Signal{Word: gpu + flagAt, Value: 1, Add: true}, admitPut(t, p, gpu+i*length, gpu+i*length, length))
		}
	})
	if operations[0] != 2 || pes[1].gpu.Memory[flagAt] != puts || !bytes.HasPrefix(pes[1].gpu.Memory, pes[0].gpu.Memory[:puts*length]) {
		t.Errorf("%d operations, want a write and a message; the signal is %d", operations[0], pes[1].gpu.Memory[flagAt])
	}
}

func TestShortPutsTakeTheRailsInTurn(t *testing.T) {
	for name, from := range map[string]uint64{"writes": gpu, "messages": host} {
		operations, _ := traffic(t, rig{direct: true, rails: 4}, func(pes [2]*pe, p *Peer) {
			for i := range uint64(8) {
				admitPut(t, p, gpu+128*i, from, 64)
				pes[0].step()
			}
		})
		if fmt.Sprint(operations) != "[2 2 2 2]" {
			t.Errorf("the rails carried %v %s", operations, name)
		}
	}
}

func TestStagedPutsWithSignalsShareAFragment(t *testing.T) {
	const puts, length = 32, 14 << 10
	_, pes := traffic(t, rig{}, func(_ [2]*pe, p *Peer) {
		for i := range uint64(puts) {
			p.AdmitSignal(Signal{Word: gpu + flagAt, Value: 1, Add: true}, admitPut(t, p, gpu+2*i*length, gpu, length))
		}
	})
	if requests := pes[0].Peer(1).queues[deviceQueue].issued; requests != 2 || pes[1].gpu.Memory[flagAt] != puts {
		t.Errorf("%d work requests, want a fragment and a message; the signal is %d", requests, pes[1].gpu.Memory[flagAt])
	}
}

func TestStagedGetsShareAFragmentButSpareAnAbandonedDestination(t *testing.T) {
	const gets, length, abandoned = 8, 14 << 10, 3
	var before []byte
	_, pes := traffic(t, rig{}, func(pes [2]*pe, p *Peer) {
		before = bytes.Clone(pes[0].gpu.Memory[:gets*length])
		for i := range uint64(gets) {
			get := Get{From: gpu + 2*i*length, Length: length, To: Ref{DeviceHeap, i * length}}
			get.Plan(p)
			get.Admit(p, &Completion{Abandoned: i == abandoned})
		}
	})
	for i := range gets {
		want := pes[1].gpu.Memory[2*i*length:][:length]
		if i == abandoned {
			want = before[i*length:][:length]
		}
		if !bytes.HasPrefix(pes[0].gpu.Memory[i*length:], want) {
			t.Errorf("get %d has left the wrong bytes", i)
		}
	}
	if requests := pes[0].Peer(1).queues[deviceReadQueue].issued; requests != 1 {
		t.Errorf("%d work requests", requests)
	}
}

// A target that closes on seeing a signal may have its FIN arrive before the completion of the signal's write.
func TestAnAcknowledgedSignalConfirmsItsWrites(t *testing.T) {
	for _, unsignalled := range []bool{false, true} {
		onEachFabric(t, rig{}, func(t *testing.T, world *sim.World, pes [2]*pe) {
			p := pes[0].Peer(1)
			p.AdmitSignal(Signal{Word: flagAt, Value: 1}, admitPut(t, p, host, host, 1<<20))
			pes[0].step()
			world.Run(20*latency, func() bool { return pes[1].heap[flagAt] == 1 })
			if unsignalled {
				admitPut(t, p, host, host, 1<<20)
			}
			fin := pes[1].Peer(0).conn.Header(wire.Host, wire.FIN)
			check(t, p.acknowledged(&fin))
			p.On(channel.Close, ErrPeerClosed)
			if p.LostWork() != unsignalled {
				t.Errorf("lost work: %v; a put came after the signal: %v", p.LostWork(), unsignalled)
			}
		})
	}
}

// A strided get is planned once, and admitted for each element.
func TestAStridedGetTakesOneRoundTrip(t *testing.T) {
	const elements = 200
	onEachFabric(t, rig{}, func(t *testing.T, world *sim.World, pes [2]*pe) {
		var c Completion
		p, got, get := pes[0].Peer(1), make([]byte, 8*elements), Get{Length: 8}
		get.Plan(p)
		for i := range uint64(elements) {
			get.From, get.Length, get.Data = 8*i, 8, got[8*i:]
			get.Admit(p, &c)
		}
		pes[0].step()
		if took := crossingsUntil(world, func() bool { return !c.Pending() }); took != 2 || !bytes.HasPrefix(pes[1].heap, got) {
			t.Errorf("it took %d crossings; data whole: %v", took, bytes.HasPrefix(pes[1].heap, got))
		}
	})
}
