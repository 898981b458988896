package rma

import (
	"bytes"
	"encoding/binary"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/testkit/sim"
)

// flood admits fenced words and puts for a paused peer, as the ring's decoder would, until they have
// found no room for a second. It returns how many rounds had room before the peer counted as stalled,
// and in all.
func flood(t *testing.T) (world *sim.World, pes [2]*pe, share, all uint64) {
	world, pes = rig{network: sim.Network{Latency: time.Microsecond}, sizes: testSizes, segment: heapSize}.start(t)
	pes[1].paused = true
	p := pes[0].Peer(1)
	copy(pes[0].heap, bytes.Repeat([]byte{7}, heapSize))
	for blocked := world.Now(); world.Now()-blocked < time.Second; {
		put := Put{To: gpu + 512, Length: 512, From: InHeap(host)}
		put.Plan(p)
		pes[0].Fence()
		if !p.AdmitValue(host, all+1, 8) {
			p.NoRoom(world.Now())
			world.Run(time.Millisecond, func() bool { return false })
			continue
		}
		all, blocked = all+1, world.Now()
		if !p.stall.stalled {
			share = all
		}
		if all%64 == 0 {
			put.Admit(p, nil)
		}
	}
	return world, pes, share, all
}

func TestAStalledPeersWorkSpillsAndArrivesInOrder(t *testing.T) {
	world, pes, share, all := flood(t)
	if limit := pes[0].spillLimit(); all < 2*share || pes[0].spilled > limit {
		t.Errorf("%d rounds had room, %d of them before the stall; %d bytes have spilled, of %d at most", all, share, pes[0].spilled, limit)
	}
	pes[1].paused = false
	epoch, last := pes[0].Quiets.Begin(), uint64(0)
	world.Run(time.Minute, func() bool {
		word := binary.LittleEndian.Uint64(pes[1].heap)
		if word < last {
			t.Fatalf("word %d came after word %d", word, last)
		}
		last = word
		return pes[0].Quiets.Done(epoch)
	})
	if last != all || pes[1].gpu.Memory[512] != 7 || pes[0].spilled != 0 {
		t.Errorf("word %d of %d has come, and %d bytes are still spilled", last, all, pes[0].spilled)
	}
}

func TestALostPeersSpillIsFreed(t *testing.T) {
	_, pes, _, _ := flood(t)
	pes[0].Peer(1).On(channel.Fail, ErrReset)
	if pes[0].spilled != 0 || !pes[0].Idle() {
		t.Errorf("%d bytes are still spilled", pes[0].spilled)
	}
}
