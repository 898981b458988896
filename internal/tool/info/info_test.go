package info

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

func TestNICs(t *testing.T) {
	got := nics(fstest.MapFS{
		"mlx5_0/ports/1/state":      {Data: []byte("4: ACTIVE\n")},
		"mlx5_0/ports/1/link_layer": {Data: []byte("InfiniBand\n")},
		"mlx5_0/ports/1/rate":       {Data: []byte("400 Gb/sec (4X NDR)\n")},
		"rxe0/ports/2/state":        {Data: []byte("1: DOWN\n")},
	})
	describe(got, []transport.Info{{Device: "mlx5_0", Provider: "GID 3"}, {Device: "rxe0", Provider: "GID 1"}, {Device: "rxe0:3", Provider: "GID 2"}})
	want := []NIC{{"mlx5_0", "1", "active", "InfiniBand", "400 Gb/sec (4X NDR)", "GID 3"}, {"rxe0", "2", "down", "unknown", "unknown", ""}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestText(t *testing.T) {
	text := Report{
		Driver: Library{Available: true, Version: "13.0"},
		NVRTC:  Library{Reason: "first\nsecond"},
		GPUs:   []GPU{{1, "Card", 3 << 29, 132, "9.0", "0000:3b:00.0", Placement{ProxyCPU: -1, ProxyReason: "no room"}}},
		NICs:   []NIC{{"mlx5_0", "1", "active", "InfiniBand", "400 Gb/sec", "RC on InfiniBand, GID 0"}},
		Transports: []backend.Status{
			{Transport: "fabric:tcp", Available: true, Provider: "net", Libfabric: "1.17", Devices: []string{"lo"}},
			{Transport: "fabric:efa", Reason: "no device"},
			{Transport: "ipc", Available: true},
			{Transport: "verbs", Available: true, Provider: "RC", Devices: []string{"mlx5_0"}},
		},
		TopologyReason: "no library",
		Collectives:    collectives, Reductions: reductions(),
	}.String()
	for _, want := range []string{
		"CUDA driver 13.0", "NVRTC unavailable: first; second", "GPU 1 Card, 1.5 GiB, 132 SMs", "mlx5_0 port 1, active",
		"fabric:tcp provider net of libfabric 1.17, on lo", "fabric:efa unavailable: no device", "ipc loads and stores",
		"400 Gb/sec; RC on InfiniBand, GID 0", "verbs on mlx5_0", "hwloc unavailable: no library", "GPU 1 proxy not pinned: no room",
		"operations barrier, sync, broadcast", "sum, average of int8,", "complex64, complex128 reductions product, min, max of int8,",
		"uint64, float16, bfloat16, float32, float64 reductions and, or, xor of int8,", "uint32, uint64 Topology",
	} {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("%q is missing from\n%s", want, text)
		}
	}
}
