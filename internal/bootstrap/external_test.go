package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
)

// joinAllOver joins a job of three over an all-gather in this process, and returns all that crossed it.
func joinAllOver(t *testing.T, change func(*Options)) (groups []Group, failures []error, crossed []byte) {
	const size = 3
	carriers, groups, failures := InProcess(size), make([]Group, size), make([]error, size)
	together(size, func(rank int) {
		o := Options{Rank: rank, Size: size}
		change(&o)
		groups[rank], failures[rank] = JoinOver(within(t, waitLimit), o, func(ctx context.Context, mine []byte) ([][]byte, error) {
			if len(mine) != externalPart {
				t.Errorf("a part of %d bytes", len(mine))
			}
			parts, err := carriers[rank].AllGather(ctx, mine)
			if rank == 0 {
				crossed = append(crossed, bytes.Join(parts, nil)...)
			}
			return parts, err
		})
	})
	return groups, failures, crossed
}

func TestJoinOver(t *testing.T) {
	for _, token := range []string{"", "the job's secret"} {
		groups, failures, crossed := joinAllOver(t, func(o *Options) { o.Token = token })
		if err := errors.Join(failures...); err != nil {
			t.Fatal(err)
		}
		n := groups[0].(*member).mesh
		if bytes.Contains(crossed, []byte(n.Key)) || (token != "" && bytes.Contains(crossed, []byte(token))) {
			t.Error("a secret crossed the all-gather")
		}
		together(3, func(rank int) {
			g := groups[rank]
			if g.LocalRank() != rank || g.LocalSize() != 3 || g.Address() != loopback || n.Roster.Addresses[rank].Addr() != loopback {
				t.Errorf("rank %d is local rank %d of %d, at %v", rank, g.LocalRank(), g.LocalSize(), g.Address())
			}
			gather(t, g, 0, 10)
		})
		leave(t, groups[0])
		if d := nextDeparture(t, groups[1]); d.Rank != 0 || d.Err != nil {
			t.Errorf("got %+v", d)
		}
		leave(t, groups...)
	}
}

func TestJoinOverFailsOnEveryRank(t *testing.T) {
	_, failures, _ := joinAllOver(t, func(o *Options) { o.Token = []string{"a", "a", ""}[o.Rank] })
	for _, err := range failures {
		wantError(t, err, errs.ErrMismatch, 2, "different tokens")
	}
	_, failures, _ = joinAllOver(t, func(o *Options) { o.Interface = []string{"", "nosuch0", ""}[o.Rank] })
	for _, err := range failures {
		if err == nil || !strings.Contains(err.Error(), `"nosuch0" has no address`) {
			t.Errorf("got %v", err)
		}
	}
}

func TestJoinOverAFaultyAllGather(t *testing.T) {
	for text, result := range map[string]func([]byte) [][]byte{
		"returned 1 parts":      func(mine []byte) [][]byte { return [][]byte{mine} },
		"part at index 0":       func(mine []byte) [][]byte { return [][]byte{nil, mine} },
		"warprail did not give": func(mine []byte) [][]byte { return [][]byte{mine, make([]byte, externalPart)} },
		"rank 1 speaks protocol version 9 (minimum 8), and rank 0 " + protocol.Current.String() + remedy: func(mine []byte) [][]byte {
			return [][]byte{mine, protocol.Frame(protocol.KindRankInfo, []uint64{9, 8}, nil, nil, nil)}
		},
	} {
		_, err := JoinOver(t.Context(), Options{Size: 2}, func(_ context.Context, mine []byte) ([][]byte, error) { return result(mine), nil })
		wantError(t, err, errs.ErrMismatch, noPeer, text)
	}
}

// These addresses are only compared.
func TestChooseRootAddress(t *testing.T) {
	for _, c := range []struct {
		want  string
		hosts []string
	}{
		{"127.0.0.1", []string{"10.0.0.1/24", "10.0.0.1/24"}},
		{"10.0.0.1", []string{"172.17.0.1/16 10.0.0.1/24", "172.17.0.1/16 10.0.1.1/24"}},
		{"10.0.0.1", []string{"192.0.2.1/24 10.0.0.1/24", "10.0.0.2/24", "10.0.0.3/24"}},
		{"10.0.0.1", []string{"10.0.0.1/32 10.9.0.1/32", "10.0.1.1/32"}},
		{"fd00::1", []string{"192.0.2.1/24 fd00::1/64", "fd00::2/64"}},
		{"invalid IP", []string{"", "10.0.0.2/24"}},
	} {
		var infos []rankInfo
		for _, host := range c.hosts {
			var networks []netip.Prefix
			for text := range strings.FieldsSeq(host) {
				networks = append(networks, netip.MustParsePrefix(text))
			}
			infos = append(infos, decodeRankInfo(mustDecode(t, rankInfo{host: hostDigest(host), networks: networks}.frame())))
		}
		if got, err := chooseRootAddress(infos); got.String() != c.want || (err == nil) != got.IsValid() {
			t.Errorf("%q: got %v, %v", c.hosts, got, err)
		}
	}
	longest := protocol.Frame(protocol.KindRankInfo, []uint64{99, 99}, make([]byte, 32), make([]byte, 16), packNetworks(make([]netip.Prefix, 100)))
	if len(longest) > externalPart {
		t.Errorf("a rank's first part can have %d bytes", len(longest))
	}
}

func mustDecode(t *testing.T, frame []byte) protocol.Message {
	msg, err := protocol.Decode(frame)
	if err != nil {
		t.Fatal(err)
	}
	return msg
}
