package bench

import "testing"

func checkPaged(t *testing.T, initiator, memory, grids string) {
	needFabric(t)
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		o := Options{Transport: transport, Sizes: "13,64K", Count: 21, Grids: grids}
		request{"paged", o, []string{"bandwidth 13 GB/s", "bandwidth 65536 GB/s"}}.check(t, initiator, memory)
	}
}

func TestPaged(t *testing.T) { checkPaged(t, "host", "host", "") }

func TestPagedOnGPU(t *testing.T) {
	needGPU(t)
	checkPaged(t, "host", "device", "")
	checkPaged(t, "kernel", "host", "4x100")
	checkPaged(t, "kernel", "device", "full")
}
