package info

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warprail/warprail/internal/backend"
)

func TestNICs(t *testing.T) {
	got := nics(fstest.MapFS{
		"mlx5_0/ports/1/state":      {Data: []byte("4: ACTIVE\n")},
		"mlx5_0/ports/1/link_layer": {Data: []byte("InfiniBand\n")},
		"mlx5_0/ports/1/rate":       {Data: []byte("400 Gb/sec (4X NDR)\n")},
		"rxe0/ports/2/state":        {Data: []byte("1: DOWN\n")},
	})
	want := []NIC{{"mlx5_0", "1", "active", "InfiniBand", "400 Gb/sec (4X NDR)"}, {"rxe0", "2", "down", "unknown", "unknown"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestText(t *testing.T) {
	text := Report{
		Driver: Library{Available: true, Version: "13.0"},
		NVRTC:  Library{Reason: "first\nsecond"},
		GPUs:   []GPU{{1, "Card", 3 << 29, 132, "9.0", "0000:3b:00.0"}},
		NICs:   []NIC{{"mlx5_0", "1", "active", "InfiniBand", "400 Gb/sec"}},
		Transports: []backend.Status{
			{Transport: "fabric:tcp", Available: true, Provider: "net", Libfabric: "1.17", Devices: []string{"lo"}},
			{Transport: "fabric:efa", Reason: "no device"},
		},
	}.String()
	for _, want := range []string{
		"CUDA driver 13.0", "NVRTC unavailable: first; second", "GPU 1 Card, 1.5 GiB, 132 SMs", "mlx5_0 port 1, active",
		"fabric:tcp provider net of libfabric 1.17, on lo", "fabric:efa unavailable: no device",
	} {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("%q is missing from\n%s", want, text)
		}
	}
}
