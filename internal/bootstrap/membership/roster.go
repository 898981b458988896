package membership

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// Roster is what every member knows of the mesh from the start. Rank 0 makes it at the rendezvous.
type Roster struct {
	Addresses []netip.AddrPort // by rank: where it listens
	order     []int            // the hub order: the ranks, in the order in which they become hubs
	position  []int            // by rank: its index in order
}

// NewRoster draws a random hub order in which the hosts take turns, so that the failure of one host
// seldom takes all hubs. Both arguments are by rank.
func NewRoster(addresses []netip.AddrPort, hostIDs []string) Roster {
	order, turn, seen := rand.Perm(len(addresses)), make([]int, len(addresses)), make(map[string]int)
	for _, rank := range order {
		turn[rank] = seen[hostIDs[rank]]
		seen[hostIDs[rank]]++
	}
	slices.SortStableFunc(order, func(a, b int) int { return turn[a] - turn[b] })
	r := Roster{addresses, order, make([]int, len(addresses))}
	for i, rank := range order {
		r.position[rank] = i
	}
	return r
}

// Frame encodes the roster.
func (r Roster) Frame() []byte {
	order, addresses := make([]uint64, len(r.order)), make([][]byte, len(r.order))
	for i, rank := range r.order {
		order[i], addresses[i] = uint64(rank), protocol.EncodeAddress(r.Addresses[i])
	}
	return protocol.Frame(protocol.KindRoster, order, addresses...)
}

// DecodeRoster reads the roster of a job of size ranks, and checks that its order is a permutation.
func DecodeRoster(msg protocol.Message, size int) (Roster, error) {
	if len(msg.Nums) < size || len(msg.Blobs) < size {
		return Roster{}, msg.Unexpected()
	}
	r := Roster{make([]netip.AddrPort, size), make([]int, size), slices.Repeat([]int{-1}, size)}
	for i, rank := range msg.Nums[:size] {
		at, ok := protocol.DecodeAddress(msg.Blobs[i])
		if !ok || rank >= uint64(size) || r.position[rank] >= 0 {
			return Roster{}, msg.Unexpected()
		}
		r.Addresses[i], r.order[i], r.position[rank] = at, int(rank), i
	}
	return r, nil
}
