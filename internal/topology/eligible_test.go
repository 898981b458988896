package topology

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warprail/warprail/internal/config"
)

func TestEligible(t *testing.T) {
	class := fstest.MapFS{}
	for port, link := range map[string][2]string{
		"ib0/ports/1": {"InfiniBand", "400 Gb/sec (4X NDR)"}, "ib1/ports/1": {"InfiniBand", "100 Gb/sec (4X EDR)"},
		"en0/ports/1": {"Ethernet", "100 Gb/sec (4X EDR)"}, "en0/ports/2": {"Ethernet", "100 Gb/sec (4X EDR)"},
	} {
		class[port+"/link_layer"] = &fstest.MapFile{Data: []byte(link[0] + "\n")}
		class[port+"/rate"] = &fstest.MapFile{Data: []byte(link[1] + "\n")}
	}
	for _, c := range []struct{ devices, list, want string }{
		{"en0 en0:2 ib0", "all", "ib0"},
		{"en0 en0:2 ib1", "all", "en0 en0:2"},
		{"en0 ib1", "all", "ib1"},
		{"en0 en0:2 ib0", "^ib", "en0 en0:2"},
		{"en0 en0:2 ib0", "en0:2", "en0:2"},
		{"rdmap1s0-rdm rdmap2s0-rdm", "=rdmap2s0:1", "rdmap2s0-rdm"},
		{"en0", "mlx5", ""},
	} {
		list, err := config.ParseNICList(c.list)
		if got := strings.Join(eligible(class, strings.Fields(c.devices), list), " "); err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
