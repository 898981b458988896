//go:build !noverbs

package verbs

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
)

func entry(n network, ip string) gid { return gid{value: netip.MustParseAddr(ip).As16(), network: n} }

func TestChooseGID(t *testing.T) {
	v1 := func(ip string) gid { return entry(roceV1, ip) }
	v2 := func(ip string) gid { return entry(roceV2, ip) }
	gap, hidden := gid{}, gid{err: unix.EINVAL}
	usual := []gid{v1("fe80::1"), v2("fe80::1"), v1("192.0.2.1"), v2("192.0.2.1"), gap, hidden}
	for _, c := range []struct {
		name     string
		table    []gid
		override *int
		want     int // -1 for an error
		words    string
	}{
		{"link-local first", usual, nil, 3, "routable IPv4"},
		{"another NIC, with gaps", []gid{v2("fe80::2"), gap, gap, gap, v1("192.0.2.2"), gap, v2("192.0.2.2"), v2("192.0.2.3")}, nil, 6, "routable IPv4"},
		{"a container", []gid{hidden, hidden, hidden, v2("fe80::1"), v2("10.0.0.1")}, nil, 4, "routable IPv4"},
		{"IPv6 before IPv4", []gid{v2("2001:db8::1"), v2("192.0.2.1")}, nil, 1, "routable IPv4"},
		{"IPv6 only", []gid{v1("fe80::1"), v2("fe80::1"), v1("fd00::1"), v2("fd00::1")}, nil, 3, "routable IPv6"},
		{"link-local IPv4", []gid{v2("169.254.0.1"), v2("2001:db8::1")}, nil, 1, "routable IPv6"},
		{"link-local only", usual[:2], nil, 1, "no routable address"},
		{"RoCE v1 only", []gid{gap, v1("192.0.2.1")}, nil, 1, "no RoCE v2"},
		{"InfiniBand", []gid{entry(infiniBand, "fe80::"), entry(infiniBand, "fe80::2:c903:1:1")}, nil, 1, "first entry"},
		{"nothing", []gid{gap, hidden, gap}, nil, -1, "1 of 3 are unreadable"},
		{"no table", nil, nil, -1, "IP address"},
		{"override", usual, new(0), 0, "configured"},
		{"override in a gap", usual, new(4), -1, "GID 4 is empty"},
		{"override unreadable", usual, new(5), -1, "cannot be read"},
		{"override too large", usual, new(6), -1, "table of 6"},
	} {
		settings := config.NIC{GIDIndex: config.GIDAuto}
		if c.override != nil {
			settings.GIDIndex = *c.override
		}
		got, text, err := chooseGID(c.table, &settings)
		if err != nil {
			got, text = -1, err.Error()
		}
		if got != c.want || !strings.Contains(text, c.words) {
			t.Errorf("%s: got %d (%s), want %d (%s)", c.name, got, text, c.want, c.words)
		}
	}
}

func TestMixedIPVersionsAreRefused(t *testing.T) {
	a := address{Network: roceV2, GID: entry(roceV2, "192.0.2.1").value}
	b := address{Network: roceV2, GID: entry(roceV2, "2001:db8::1").value}
	expectError(t, a.reaches(&b), nil, "192.0.2.1", "2001:db8::1", config.EnvGIDIndex)
}

func FuzzParse(f *testing.F) {
	own := address{ID: 1, Network: roceV2, MTU: 5, ReadDepth: 16, MaxMessage: 1 << 30}
	f.Add(encode(addressMagic, own))
	f.Add(encode(helloMagic, hello{From: 1, To: 2, QPN: 3, PSN: max24, Index: 1, Flags: helloWantsReply}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if a, err := parseAddress(data); err == nil {
			if !bytes.Equal(encode(addressMagic, a), data) || a.MaxMessage == 0 || a.Network.String() == "" {
				t.Errorf("accepted %+v", a)
			}
			if err := own.reaches(&a); err == nil && a.Network != own.Network {
				t.Errorf("%s is in reach", a.Network)
			}
		}
		if h, ok := parseHello(data); ok && (!bytes.Equal(encode(helloMagic, h), data) || h.Index > config.MaxQueuePairs) {
			t.Errorf("accepted %+v", h)
		}
	})
}
