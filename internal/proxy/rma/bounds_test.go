package rma

import (
	"testing"
	"unsafe"

	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/testkit/sim"
)

// heldBytes is what the layer's work requests take of the Go heap.
func (l *Layer) heldBytes() (bytes int) {
	for _, r := range l.requests.all {
		bytes += int(unsafe.Sizeof(*r)) + 8*cap(r.completions) + int(unsafe.Sizeof(apply.Part{}))*(cap(r.localParts)+cap(r.remoteParts))
		if r.isMessage() {
			bytes += cap(r.data)
		}
	}
	return bytes
}

func TestMergedPutsTakeNoMemoryEach(t *testing.T) {
	_, pes := rig{sizes: DefaultSizes, segment: 1 << 20, direct: true}.start(t)
	for i := range uint64(1 << 16) {
		admitPut(t, pes[0].Peer(1), gpu+8*i, gpu+8*i, 8)
	}
	if held := pes[0].heldBytes(); held > 4096 {
		t.Errorf("one write holds %d bytes", held)
	}
}

func TestTheSpillKeepsToItsLimit(t *testing.T) {
	for name, admit := range map[string]func(p *Peer, i uint64) bool{
		"gathered puts": func(p *Peer, i uint64) bool {
			put := Put{To: gpu + i%128*16, Length: 8, From: InHeap(gpu)}
			put.Plan(p)
			return put.Admit(p, nil)
		},
		"short messages": func(p *Peer, _ uint64) bool { return p.queues[deferredQueue].newMessage(&counts{}) != nil },
	} {
		_, pes := newPair(t, 0)
		p, puts := pes[0].Peer(1), uint64(0)
		fill := func() (held int) {
			for admit(p, puts) {
				puts++
			}
			return pes[0].heldBytes()
		}
		share := fill()
		p.NoRoom(1)
		p.NoRoom(1 + stallAfter)
		if spilled, limit := fill()-share, pes[0].spillLimit(); spilled < limit/4 || spilled > limit {
			t.Errorf("%s: %d bytes have spilled, of %d at most", name, spilled, limit)
		}
	}
}

// The origin is never polled, so none of its sends completes, as when their target has stopped reading.
func TestShortStagedPutsLeaveMessageBuffersForOtherPeers(t *testing.T) {
	sizes := testSizes
	sizes.Window, sizes.Depth = 1<<20, 16
	world, pes := rig{network: sim.Network{Latency: latency}, sizes: sizes, segment: heapSize}.start(t)
	pes[0].paused, pes[1].paused = true, true
	pool := &pes[0].buffers.messages[wire.Device]
	for range 2 * pool.count {
		admitPut(t, pes[0].Peer(1), gpu, gpu, 8)
		pes[0].Flush()
		world.Run(latency, func() bool { return pes[0].Collect() })
		pes[0].Flush()
	}
	if free := len(pool.free); free < pool.reserve || free == pool.count {
		t.Errorf("%d of %d buffers are free", free, pool.count)
	}
}
