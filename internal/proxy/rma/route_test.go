package rma

import (
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
)

func TestNoRouteAsksTooMuchOfItsMemory(t *testing.T) {
	_, pes := newPair(t, 0)
	for _, peer := range []reach{{}, {direct: true}, {direct: true, flush: true}, {mapped: true}} {
		table := pes[0].routesTo(peer)
		for heap := range heapCount {
			for kind := range memoryKinds {
				for _, r := range []route{table.put[heap][kind], table.get[heap][kind]} {
					fail := func(why string) { t.Errorf("to %+v, heap %d, kind %d: %s: %+v", peer, heap, kind, why, r) }
					inPlace, overFabric := r.bounce == nil, r.method <= byRendezvousGet
					switch {
					case overFabric == peer.mapped:
						fail("a mapped peer, and only that, is reached without the fabric")
					case inPlace && overFabric && (kind == unregistered || kind == stagedDevice):
						fail("the NIC cannot reach the memory")
					case inPlace && peer.mapped && heap == deviceHeap && kind < pinnedHost:
						fail("the GPU cannot reach the memory")
					case !inPlace && peer.mapped && heap == deviceHeap && kind.onDevice():
						fail("a copy between device addresses crosses the bus")
					case !inPlace && r.fragment > uint64(r.bounce.size):
						fail("a fragment outgrows its buffer")
					case r.packs && kind.onDevice():
						fail("the CPU cannot pack device memory")
					}
				}
			}
		}
	}
}

// The driver refuses a copy that spans two allocations, even if one ends where the other begins.
func TestGatherKeepsAllocationsApart(t *testing.T) {
	for region, want := range map[RegionID]int{DeviceHeap: 1, AnyDevice: 2} {
		_, pes := newPair(t, 0)
		p := pes[0].Peer(1)
		for _, offset := range []uint64{0, 256} {
			put := Put{To: ring.DeviceBit + offset, Length: 256, From: Ref{region, 2048 + offset}}
			put.Plan(p)
			put.Admit(p, nil)
		}
		if q := &p.queues[deviceQueue]; q.length() != 1 || max(len(q.tail.localParts), 1) != want {
			t.Errorf("region %d: %d fragments, the last from %v; want one, from %d runs", region, q.length(), q.tail.localParts, want)
		}
	}
}
