package proxy

import (
	"testing"

	"github.com/warprail/warprail/internal/proxy/ring"
)

// The driver refuses a copy that spans two allocations, even if one ends where the other begins.
func TestGatherKeepsAllocationsApart(t *testing.T) {
	for area, want := range map[Area]int{DeviceHeap: 1, AnyDevice: 2} {
		e, _ := target()
		e.limits.transfer, e.limits.pullParts = maxWrite, 64
		p := e.peer(1)
		it := e.newPiece(p, deviceLane, ring.DeviceBit, 512)
		it.local = Place{area, 4096}
		if !e.gather(p, deviceLane, &put{to: ring.DeviceBit + 512, length: 512, from: Place{area, 4096 + 512}}, nil) {
			t.Fatalf("area %d: the second put was not gathered", area)
		}
		if len(it.sources) != want {
			t.Errorf("area %d: the sources are %v, want %d of them", area, it.sources, want)
		}
	}
}
