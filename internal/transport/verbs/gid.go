//go:build !noverbs

package verbs

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/warprail/warprail/internal/config"
)

// network is the kind of network that a GID is on. Two endpoints can talk only on the same kind.
type network uint8

const (
	infiniBand network = iota + 1
	roceV1
	roceV2
	efa
)

func (n network) String() string {
	return [...]string{infiniBand: "InfiniBand", roceV1: "RoCE v1", roceV2: "RoCE v2", efa: "EFA"}[n]
}

// gid is an entry of a port's GID table. An empty entry has neither a value nor an error.
type gid struct {
	value   [16]byte
	network network
	err     error // why it cannot be read, which in a container is normal
}

func (g gid) ip() netip.Addr { return netip.AddrFrom16(g.value).Unmap() }

// empty reports whether the entry is unused. InfiniBand shows that as a subnet prefix without a GUID.
func (g gid) empty() bool {
	return g.value == [16]byte{} || g.value == [16]byte{0xfe, 0x80}
}

// score rates a usable entry, higher for better, and gives the reason to show if it is chosen.
func (g gid) score() (int, string) {
	switch ip := g.ip(); {
	case g.network == roceV1:
		return 1, "the port has no RoCE v2 entry, so only its own Ethernet segment is reachable"
	case g.network != roceV2:
		return 5, "the port's first entry"
	case !ip.IsGlobalUnicast():
		return 2, "link-local, as the port has no routable address"
	case ip.Is6():
		return 3, "the first routable IPv6 entry, as there is none for IPv4"
	}
	return 4, "the first routable IPv4 entry"
}

// chooseGID picks an entry of a port's table, and gives the reason.
func chooseGID(table []gid, settings *config.NIC) (index int, reason string, err error) {
	if settings.GIDIndex != config.GIDAuto {
		index = settings.GIDIndex
		switch {
		case index >= len(table):
			err = fmt.Errorf("is outside the table of %d", len(table))
		case table[index].err != nil:
			err = fmt.Errorf("cannot be read: %w", table[index].err)
		case table[index].empty():
			err = errors.New("is empty")
		default:
			return index, "as configured", nil
		}
		return 0, "", fmt.Errorf("GID %d %w; %s names it; set %s to auto, or to an entry that `ibv_devinfo -v` lists",
			index, err, settings.Origin(config.EnvGIDIndex), config.EnvGIDIndex)
	}
	best, unreadable := 0, 0
	for i, g := range table {
		if g.err != nil {
			unreadable++
		} else if score, why := g.score(); !g.empty() && score > best {
			index, best, reason = i, score, why
		}
	}
	if best == 0 {
		return 0, "", fmt.Errorf("its GID table has no usable entry (%d of %d are unreadable); give the NIC's "+
			"interface an IP address in this network namespace", unreadable, len(table))
	}
	return index, reason, nil
}
