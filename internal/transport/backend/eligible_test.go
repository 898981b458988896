package backend

import (
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/transport"
)

func TestListOfNICs(t *testing.T) {
	t.Setenv("NCCL_IB_HCA", "^n0,n5")
	last := func(devices []transport.Info) []string { return []string{devices[len(devices)-1].Device} }
	for _, name := range []string{"verbs", "fabric:verbs"} {
		for want, opt := range map[string]Options{
			"n1,n2":                  {Rails: "2"},
			"n4":                     {Nearest: last},
			"n0":                     {Rails: "n0"},
			"n5":                     {NIC: config.NICChoice{Allowed: "n5"}},
			"allows none of n0, n1,": {NIC: config.NICChoice{Allowed: "mlx5"}},
		} {
			if got := outcome(t, hostWith(name), name, opt); !strings.Contains(got, want) {
				t.Errorf("%s with %+v: got %q, want %q", name, opt, got, want)
			}
		}
	}
	t.Setenv("NCCL_IB_TC", "high")
	if got := outcome(t, hostWith("verbs"), "auto", Options{Address: remote}); !strings.Contains(got, "NCCL_IB_TC") {
		t.Errorf("a bad setting gives %q", got)
	}
}
